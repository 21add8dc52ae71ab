//! Unwinds code that has no call frame information, such as musl's, by reading on to its `ret`.
//! `Cfi` tries this last.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use super::unwind::{BP_UNCHANGED, Rule, WORD};
use crate::cpu::StackEffect;
use crate::symbols::Object;

const MOST_INSTRUCTIONS: usize = 400;

/// One way through the rest of a function. Offsets are from the stack pointer at its start.
#[derive(Clone, Copy)]
struct CodePath {
    start: u64,
    sp_offset: i64,
    /// The offset of the slot that RBP was popped from.
    bp_slot: Option<i64>,
}

impl CodePath {
    /// Follows an instruction that does not jump. Returns `None` if its effect on RSP is unknown.
    fn pass(&mut self, instruction: &Instruction) -> Option<()> {
        let StackEffect::Adds(bytes) = StackEffect::of(instruction) else { return None };
        let pops_bp = instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() == Register::RBP;
        if pops_bp && self.sp_offset >= 0 {
            self.bp_slot = Some(self.sp_offset);
        }
        self.sp_offset += bytes;
        Some(())
    }

    /// The rule at the path's start, given that it has reached the function's exit.
    fn rule(self) -> Option<Rule> {
        let cfa = self.sp_offset + i64::from(WORD);
        let saved_bp = match self.bp_slot {
            Some(slot) => (slot - cfa).try_into().ok()?,
            None => BP_UNCHANGED,
        };
        Some(Rule::FromSp { cfa: cfa.try_into().ok()?, saved_bp })
    }
}

/// The rule at `address`, which is the start of an instruction or the last byte of a call.
pub(super) fn rule(object: &Object, address: u64) -> Option<Rule> {
    let elf = object.elf()?;
    let inside = object.symbol_at(address)?.range();
    let code_from = |at| Decoder::with_ip(64, elf.bytes_at(at), at, DecoderOptions::NONE).into_iter();
    let start = code_from(inside.start).find(|instruction| instruction.ip() >= address)?.ip();

    let mut paths = vec![CodePath { start, sp_offset: 0, bp_slot: None }];
    let mut steps_left = MOST_INSTRUCTIONS;
    while let Some(mut path) = paths.pop() {
        for instruction in code_from(path.start) {
            // A path that runs off the function's end has passed a call that never returns.
            if !inside.contains(&instruction.ip()) {
                break;
            }
            steps_left = steps_left.checked_sub(1)?;
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch if inside.contains(&target) => {
                    paths.push(CodePath { start: target, ..path });
                    break;
                }
                // Only forward branches are followed, since going round a loop again finds nothing new.
                FlowControl::ConditionalBranch if inside.contains(&target) && target > instruction.ip() => {
                    paths.push(CodePath { start: target, ..path });
                }
                // A jump out of the function is a tail call.
                FlowControl::Return | FlowControl::UnconditionalBranch => return path.rule(),
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch => {}
                FlowControl::Next => path.pass(&instruction)?,
                _ => break,
            }
        }
    }
    None
}
