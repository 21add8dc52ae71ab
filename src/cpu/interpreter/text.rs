//! SSE 4.2's string comparisons.

use std::array::from_fn;

use iced_x86::Instruction;

use super::lanes::Vector;
use super::operands::{Operand, Operands};
use super::{Action, CARRY, OVERFLOW, SIGN, ZERO, action, flag_if};

pub fn action_for(name: &str, instruction: &Instruction) -> Option<Action> {
    let (has_lengths, gives_index) = match name.trim_end_matches("64") {
        "pcmpestri" => (true, true),
        "pcmpestrm" => (true, false),
        "pcmpistri" => (false, true),
        "pcmpistrm" => (false, false),
        _ => return None,
    };
    let (mut operands, has_long_lengths) = (Operands::of(instruction), name.ends_with("64"));
    operands.target = Operand { number: 0, ..operands.target };
    let control = operands.immediate;
    let count = if control & 1 == 0 { 16 } else { 8 };
    action(move |run| {
        let given = [run.engine.registers().rax, run.engine.registers().rdx];
        let inputs = operands.read(run)?;
        let strings = [&inputs.a, &inputs.b].map(|vector| characters(vector, control));
        let [pattern, text] = from_fn(|side| {
            let length = match (has_lengths, has_long_lengths) {
                (false, _) => strings[side].iter().take_while(|&&character| character != 0).count(),
                (true, false) => (given[side] as i32).unsigned_abs() as usize,
                (true, true) => (given[side] as i64).unsigned_abs() as usize,
            };
            &strings[side][..length.min(count)]
        });
        let found = matches(pattern, text, count, control);
        let wants_other = control & 0x40 != 0;
        if gives_index {
            let index = if wants_other {
                found.checked_ilog2()
            } else {
                (found != 0).then(|| found.trailing_zeros())
            };
            run.engine.registers().rcx = index.map_or(count as u64, u64::from);
        } else if wants_other {
            operands.write(
                run,
                Vector::build(|byte| flag_if(0xff, found >> (byte * count / 16) & 1 == 1) as u8),
            )?;
        } else {
            operands.write(run, Vector::of(found))?;
        }
        let ends = flag_if(ZERO, text.len() < count) | flag_if(SIGN, pattern.len() < count);
        run.engine.set_flags(ends | flag_if(CARRY, found != 0) | flag_if(OVERFLOW, found & 1 == 1));
        Ok(())
    })
}

fn characters(vector: &Vector, control: u8) -> [i32; 16] {
    match control & 3 {
        0 => from_fn(|i| vector.at::<u8>(i).into()),
        1 => from_fn(|i| vector.at::<u16>(i).into()),
        2 => from_fn(|i| vector.at::<i8>(i).into()),
        _ => from_fn(|i| vector.at::<i16>(i).into()),
    }
}

/// A bit for each of the `count` positions in the text.
fn matches(pattern: &[i32], text: &[i32], count: usize, control: u8) -> u32 {
    let is_match = |at: usize| match control >> 2 & 3 {
        0 => text.get(at).is_some_and(|character| pattern.contains(character)),
        1 => text.get(at).is_some_and(|character| {
            pattern.as_chunks().0.iter().any(|[first, last]| (first..=last).contains(&character))
        }),
        2 => pattern.get(at) == text.get(at),
        // A match may run off the end of the register, but not off the end of the text.
        _ => pattern.iter().zip(at..count).all(|(wanted, at)| text.get(at) == Some(wanted)),
    };
    let inverted = match control >> 4 & 3 {
        1 => count,
        3 => text.len(),
        _ => 0,
    };
    (0..count).map(|at| u32::from(is_match(at)) << at).sum::<u32>() ^ ((1 << inverted) - 1)
}
