//! Adds tracing to the instructions that have more to report than the engine's stores: those that we run ourselves,
//! and calls, returns and jumps. The planner calls [`traced`] while there is a filter.

use emumassif_syscalls::Addr;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};

use super::operands::MemoryOperand;
use super::{AnyOperation, operation};
use crate::cpu::blocks::StepTraits;
use crate::cpu::tracing::{Trace, words_under};

/// A larger store saves the CPU's state, and holds no variable.
const WIDEST_STORE: usize = 32;
/// One that is not aligned reaches into a fifth word.
const MOST_WORDS: usize = 5;

/// The operation to use in place of the one that was `planned`.
pub fn traced(
    instruction: &Instruction,
    planned: Option<AnyOperation>,
    traits: StepTraits,
) -> Option<AnyOperation> {
    let mut tracing = match planned {
        None => announcement(instruction)?,
        Some(inner) if !traits.contains(StepTraits::ENGINE_RUNS_IT) && stores(instruction) => {
            with_report(instruction, inner)?
        }
        other => return other,
    };
    tracing.boxed.address = Addr(instruction.ip());
    tracing.boxed.next = Addr(instruction.next_ip());
    Some(tracing)
}

fn announcement(instruction: &Instruction) -> Option<AnyOperation> {
    let trace = match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Call, _) => Trace::Call,
        (Mnemonic::Ret, _) => Trace::Return,
        (Mnemonic::Jmp, FlowControl::UnconditionalBranch) => Trace::Jump,
        _ => return None,
    };
    let address = Addr(instruction.ip());
    let target = Addr(instruction.near_branch_target());
    operation(move |run| {
        run.trace_transfer(trace, address, target);
        Ok(())
    })
}

fn stores(instruction: &Instruction) -> bool {
    let Some(operand) = instruction.op_kinds().position(|kind| kind == OpKind::Memory) else { return false };
    let access = InstructionInfoFactory::new().info(instruction).op_access(operand as u32);
    (1..=WIDEST_STORE).contains(&instruction.memory_size().size())
        && matches!(
            access,
            OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite
        )
}

fn with_report(instruction: &Instruction, inner: AnyOperation) -> Option<AnyOperation> {
    let operand = MemoryOperand::of(instruction);
    let size = instruction.memory_size().size() as u64;
    let address = Addr(instruction.ip());
    operation(move |run| {
        let start = operand.address(run)?;
        let mut old_values = [Addr::NULL; MOST_WORDS];
        for (place, old_value) in words_under(start, size).zip(&mut old_values) {
            *old_value = run.word_at(place);
        }
        (inner.boxed.body)(run)?;
        for (place, old_value) in words_under(start, size).zip(old_values) {
            run.trace_word(place, old_value, address);
        }
        Ok(())
    })
}
