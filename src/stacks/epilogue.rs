//! Unwinds code that has no call frame information, such as musl's, by reading on to its `ret`.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, Register};

use super::unwind::Rule;
use crate::cpu::StackEffect;
use crate::symbols::Object;

const MOST_INSTRUCTIONS: usize = 400;

/// The rule at `address`, which is the start of an instruction or the last byte of a call.
pub(super) fn rule(object: &Object, address: u64) -> Option<Rule> {
    let (elf, function) = (object.elf()?, object.symbol_at(address)?);
    let inside = function.address..function.address.saturating_add(function.size);
    let decoder_at = |at| Decoder::with_ip(64, elf.bytes_at(at), at, DecoderOptions::NONE);
    let start = decoder_at(inside.start).into_iter().map(|next| next.ip()).find(|&next| next >= address)?;

    // Each path has the stack pointer's offset so far, and that of the slot that RBP was popped from.
    let (mut paths, mut steps) = (vec![(start, 0_i64, None)], 0..MOST_INSTRUCTIONS);
    while let Some((start, mut offset, mut bp_slot)) = paths.pop() {
        // A path that runs off the function's end has passed a call that never returns.
        for (instruction, _) in
            decoder_at(start).into_iter().take_while(|next| inside.contains(&next.ip())).zip(&mut steps)
        {
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch
                    if inside.contains(&target) =>
                {
                    let is_conditional = instruction.flow_control() == FlowControl::ConditionalBranch;
                    // Going round a loop again would find nothing new.
                    paths.extend(
                        (target > instruction.ip() || !is_conditional).then_some((target, offset, bp_slot)),
                    );
                    if !is_conditional {
                        break;
                    }
                }
                // A jump out of the function is a tail call.
                FlowControl::Return | FlowControl::UnconditionalBranch => {
                    let cfa = offset + 8;
                    return Some(Rule::FromSp {
                        cfa: cfa.try_into().ok()?,
                        saved_bp: bp_slot.map_or(0, |slot| slot - cfa).try_into().ok()?,
                    });
                }
                FlowControl::Call | FlowControl::IndirectCall | FlowControl::ConditionalBranch => {}
                FlowControl::Next => {
                    let StackEffect::Adds(bytes) = StackEffect::of(&instruction) else { return None };
                    if (instruction.mnemonic(), instruction.op0_register()) == (Mnemonic::Pop, Register::RBP)
                        && offset >= 0
                    {
                        bp_slot = Some(offset);
                    }
                    offset += bytes;
                }
                _ => break,
            }
        }
    }
    None
}
