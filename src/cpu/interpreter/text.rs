//! SSE 4.2's four string comparisons, for [`super::plan`].
//!
//! Each looks for a pattern, its first operand, in a text, its second. The names for the fields of the immediate
//! are those of Intel's manual (volume 2, section 4.1).

use std::array::from_fn;

use iced_x86::Instruction;

use super::eflags::{CARRY, OVERFLOW, SIGN, ZERO, flag_if};
use super::lanes::Vector;
use super::operands::VectorOperands;
use super::{AnyOperation, operation};

/// Bits 1:0 of the immediate give the format of the characters.
const FORMAT: u8 = 0b11;
const UNSIGNED_BYTES: u8 = 0b00;
const UNSIGNED_WORDS: u8 = 0b01;
const SIGNED_BYTES: u8 = 0b10;
const SIGNED_WORDS: u8 = 0b11;

/// Bits 3:2 give the aggregation, which is what counts as a match. The fourth is "equal ordered".
const AGGREGATION: u8 = 0b11 << 2;
const EQUAL_ANY: u8 = 0b00 << 2;
const RANGES: u8 = 0b01 << 2;
const EQUAL_EACH: u8 = 0b10 << 2;

/// Bits 5:4 give the polarity. The other two values invert nothing.
const POLARITY: u8 = 0b11 << 4;
const NEGATIVE: u8 = 0b01 << 4;
const MASKED_NEGATIVE: u8 = 0b11 << 4;

/// Bit 6 selects the output, and has one meaning for an index and another for a mask.
const MOST_SIGNIFICANT_INDEX: u8 = 1 << 6;
const EXPANDED_MASK: u8 = 1 << 6;

const XMM_BYTES: usize = 16;

/// Where the lengths of the two strings come from.
#[derive(Clone, Copy)]
enum Lengths {
    UpToNul,
    InEaxAndEdx,
    InRaxAndRdx,
}

impl Lengths {
    fn of(self, characters: &[i32], register: u64) -> usize {
        match self {
            Self::UpToNul => characters.iter().take_while(|&&character| character != 0).count(),
            Self::InEaxAndEdx => (register as i32).unsigned_abs() as usize,
            Self::InRaxAndRdx => (register as i64).unsigned_abs() as usize,
        }
    }
}

pub fn operation_for(name: &str, instruction: &Instruction) -> Option<AnyOperation> {
    let lengths = match name {
        "pcmpistri" | "pcmpistrm" => Lengths::UpToNul,
        "pcmpestri" | "pcmpestrm" => Lengths::InEaxAndEdx,
        "pcmpestri64" | "pcmpestrm64" => Lengths::InRaxAndRdx,
        _ => return None,
    };
    let gives_index = name.contains("stri");
    let mut operands = VectorOperands::of(instruction);
    // A mask always goes to XMM0.
    operands.target.number = 0;
    let control = operands.immediate;
    let has_words = matches!(control & FORMAT, UNSIGNED_WORDS | SIGNED_WORDS);
    let capacity = if has_words { XMM_BYTES / 2 } else { XMM_BYTES };
    operation(move |run| {
        let inputs = operands.read(run)?;
        let regs = run.engine.registers();
        let pattern = characters(&inputs.a, control);
        let pattern = &pattern[..lengths.of(&pattern, regs.rax).min(capacity)];
        let text = characters(&inputs.b, control);
        let text = &text[..lengths.of(&text, regs.rdx).min(capacity)];

        let found = matches(pattern, text, capacity, control);
        if gives_index {
            regs.rcx = as_index(found, capacity, control);
        } else {
            operands.write(run, as_mask(found, capacity, control))?;
        }
        let flags = flag_if(CARRY, found != 0)
            | flag_if(ZERO, text.len() < capacity)
            | flag_if(SIGN, pattern.len() < capacity)
            | flag_if(OVERFLOW, found & 1 == 1);
        run.engine.set_flags(flags);
        Ok(())
    })
}

/// Of words, only the first eight are the register's.
fn characters(vector: &Vector, control: u8) -> [i32; XMM_BYTES] {
    match control & FORMAT {
        UNSIGNED_BYTES => from_fn(|i| vector.at::<u8>(i).into()),
        UNSIGNED_WORDS => from_fn(|i| vector.at::<u16>(i).into()),
        SIGNED_BYTES => from_fn(|i| vector.at::<i8>(i).into()),
        _ => from_fn(|i| vector.at::<i16>(i).into()),
    }
}

/// Gives a bit for each of the `capacity` positions in the text's register.
fn matches(pattern: &[i32], text: &[i32], capacity: usize, control: u8) -> u32 {
    let is_in_a_range = |character: &i32| {
        let (ranges, _unpaired) = pattern.as_chunks();
        ranges.iter().any(|[first, last]| (first..=last).contains(&character))
    };
    let is_match = |position: usize| match control & AGGREGATION {
        EQUAL_ANY => text.get(position).is_some_and(|character| pattern.contains(character)),
        RANGES => text.get(position).is_some_and(is_in_a_range),
        EQUAL_EACH => pattern.get(position) == text.get(position),
        // In "equal ordered", a match may run off the end of the register, but not off the end of the text.
        _ => pattern.iter().zip(position..capacity).all(|(wanted, at)| text.get(at) == Some(wanted)),
    };
    let mut found = 0;
    for position in 0..capacity {
        found |= u32::from(is_match(position)) << position;
    }
    let inverted_positions = match control & POLARITY {
        NEGATIVE => capacity,
        MASKED_NEGATIVE => text.len(),
        _ => 0,
    };
    found ^ ((1 << inverted_positions) - 1)
}

fn as_index(found: u32, capacity: usize, control: u8) -> u64 {
    if found == 0 {
        capacity as u64
    } else if control & MOST_SIGNIFICANT_INDEX != 0 {
        found.ilog2().into()
    } else {
        found.trailing_zeros().into()
    }
}

fn as_mask(found: u32, capacity: usize, control: u8) -> Vector {
    if control & EXPANDED_MASK == 0 {
        return Vector::of(found);
    }
    Vector::build(|byte| {
        let position = byte * capacity / XMM_BYTES;
        if found >> position & 1 == 1 { u8::MAX } else { 0 }
    })
}
