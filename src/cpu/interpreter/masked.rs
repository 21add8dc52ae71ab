//! Loads, stores and gathers that touch only the lanes whose mask has its top bit set.

use emumassif_syscalls::Access;
use iced_x86::Instruction;

use super::lanes::{Lane, Vector};
use super::operands::{Address, Kind, Operand};
use super::{Action, action};

pub fn action_for(name: &str, instruction: &Instruction) -> Option<Action> {
    match name {
        "maskmovdqu" => store::<u8>(
            Address::at_rdi(instruction),
            Operand::of(instruction, 2),
            Operand::of(instruction, 1),
        ),
        "maskmovps" | "pmaskmovd" => load_or_store::<u32>(instruction),
        "maskmovpd" | "pmaskmovq" => load_or_store::<u64>(instruction),
        "gatherdps" | "pgatherdd" => gather::<i32, u32>(instruction),
        "gatherdpd" | "pgatherdq" => gather::<i32, u64>(instruction),
        "gatherqps" | "pgatherqd" => gather::<i64, u32>(instruction),
        "gatherqpd" | "pgatherqq" => gather::<i64, u64>(instruction),
        _ => None,
    }
}

fn chosen<T: Lane>(mask: Vector, width: usize) -> impl Iterator<Item = usize> + Clone + use<T> {
    let signs = mask.signs::<T>(width);
    (0..width / T::SIZE).filter(move |lane| signs >> lane & 1 == 1)
}

fn load_or_store<T: Lane>(instruction: &Instruction) -> Option<Action> {
    let ([first, mask, last], address) =
        ([0, 1, 2].map(|at| Operand::of(instruction, at)), Address::of(instruction));
    if first.kind == Kind::Memory {
        return store::<T>(address, mask, last);
    }
    action(move |run| {
        let (start, mut result) = (address.find(run)?, Vector::default());
        for lane in chosen::<T>(run.engine.ymm(mask.number), mask.size.into()) {
            result = result.with(lane, run.load::<T>(start + (lane * T::SIZE) as u64)?);
        }
        run.engine.set_ymm(first.number, result);
        Ok(())
    })
}

fn store<T: Lane>(address: Address, mask: Operand, source: Operand) -> Option<Action> {
    action(move |run| {
        let (start, values) = (address.find(run)?, run.engine.ymm(source.number));
        let mut lanes = chosen::<T>(run.engine.ymm(mask.number), mask.size.into())
            .map(|lane| (start + (lane * T::SIZE) as u64, values.at::<T>(lane)));
        lanes.clone().try_for_each(|(address, _)| run.reach(address, T::SIZE, Access::Write))?;
        lanes.try_for_each(|(address, value)| run.store(address, value))
    })
}

fn gather<Index: Lane + Into<i64>, T: Lane>(instruction: &Instruction) -> Option<Action> {
    let ([target, mask], address) = ([0, 2].map(|at| Operand::of(instruction, at)), Address::of(instruction));
    let width = usize::from(target.size).min(instruction.memory_index().size() / Index::SIZE * T::SIZE);
    let indices = address.index?;
    action(move |run| {
        let (indices, before) = (run.engine.ymm(indices), run.engine.ymm(target.number));
        let mut result = Vector::build(|word| if word < width / 8 { before.0[word] } else { 0 });
        for lane in chosen::<T>(run.engine.ymm(mask.number), width) {
            let from = address.with_index(run, indices.at::<Index>(lane).into() as u64);
            result = result.with(lane, run.load::<T>(from)?);
        }
        run.engine.set_ymm(target.number, result);
        run.engine.set_ymm(mask.number, Vector::default());
        Ok(())
    })
}
