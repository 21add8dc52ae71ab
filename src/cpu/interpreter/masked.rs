//! Loads, stores and gathers that touch only the lanes whose mask has its top bit set, for [`super::plan`].

use emumassif_syscalls::{Access, Addr};
use iced_x86::Instruction;

use super::lanes::{Lane, Vector};
use super::operands::{MemoryOperand, Operand, OperandKind};
use super::{AnyOperation, operation};

pub fn operation_for(name: &str, instruction: &Instruction) -> Option<AnyOperation> {
    match name {
        "maskmovdqu" => {
            let source = Operand::of(instruction, 1);
            let mask = Operand::of(instruction, 2);
            store::<u8>(MemoryOperand::at_rdi(instruction), mask, source)
        }
        "maskmovps" | "pmaskmovd" => load_or_store::<u32>(instruction),
        "maskmovpd" | "pmaskmovq" => load_or_store::<u64>(instruction),
        "gatherdps" | "pgatherdd" => gather::<i32, u32>(instruction),
        "gatherdpd" | "pgatherdq" => gather::<i32, u64>(instruction),
        "gatherqps" | "pgatherqd" => gather::<i64, u32>(instruction),
        "gatherqpd" | "pgatherqq" => gather::<i64, u64>(instruction),
        _ => None,
    }
}

/// The lanes that a mask selects among its first `width` bytes.
fn chosen<T: Lane>(mask: Vector, width: usize) -> impl Iterator<Item = usize> + Clone + use<T> {
    let signs = mask.signs::<T>(width);
    (0..width / T::SIZE).filter(move |lane| signs >> lane & 1 == 1)
}

fn lane_address<T: Lane>(start: Addr, lane: usize) -> Addr {
    start + (lane * T::SIZE) as u64
}

fn load_or_store<T: Lane>(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let mask = Operand::of(instruction, 1);
    let source = Operand::of(instruction, 2);
    let memory = MemoryOperand::of(instruction);
    if target.kind == OperandKind::Memory {
        store::<T>(memory, mask, source)
    } else {
        load::<T>(target, mask, memory)
    }
}

fn load<T: Lane>(target: Operand, mask: Operand, memory: MemoryOperand) -> Option<AnyOperation> {
    operation(move |run| {
        let start = memory.address(run)?;
        let mut result = Vector::default();
        for lane in chosen::<T>(run.engine.ymm(mask.number), mask.size.into()) {
            result = result.with(lane, run.load::<T>(lane_address::<T>(start, lane))?);
        }
        run.engine.set_ymm(target.number, result);
        Ok(())
    })
}

fn store<T: Lane>(memory: MemoryOperand, mask: Operand, source: Operand) -> Option<AnyOperation> {
    operation(move |run| {
        let start = memory.address(run)?;
        let values = run.engine.ymm(source.number);
        let lanes = chosen::<T>(run.engine.ymm(mask.number), mask.size.into());
        // Any fault must come before the first lane is stored.
        for lane in lanes.clone() {
            run.reach(lane_address::<T>(start, lane), T::SIZE, Access::Write)?;
        }
        for lane in lanes {
            run.store(lane_address::<T>(start, lane), values.at::<T>(lane))?;
        }
        Ok(())
    })
}

fn gather<Index: Lane + Into<i64>, T: Lane>(instruction: &Instruction) -> Option<AnyOperation> {
    let target = Operand::of(instruction, 0);
    let mask = Operand::of(instruction, 2);
    let memory = MemoryOperand::of(instruction);
    let index_register = memory.index;
    let index_count = instruction.memory_index().size() / Index::SIZE;
    // The target is cleared beyond the lanes for which there is an index.
    let width = usize::from(target.size).min(index_count * T::SIZE);
    operation(move |run| {
        let indices = run.engine.ymm(index_register);
        let before = run.engine.ymm(target.number);
        let mut result = Vector::build(|word| if word < width / 8 { before.0[word] } else { 0 });
        for lane in chosen::<T>(run.engine.ymm(mask.number), width) {
            let index: i64 = indices.at::<Index>(lane).into();
            let address = memory.address_with_index(run, index as u64);
            result = result.with(lane, run.load::<T>(address)?);
        }
        run.engine.set_ymm(target.number, result);
        run.engine.set_ymm(mask.number, Vector::default());
        Ok(())
    })
}
