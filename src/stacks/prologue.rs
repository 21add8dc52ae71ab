//! Unwinds code that has no call frame information, such as musl's. `Cfi` tries this last.
//!
//! It follows the stack pointer along every path from the function's entry. The code does not say which
//! calls never return, or where a jump table leads, so those steps are taken last and only where they fit.

use std::collections::VecDeque;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use rustc_hash::FxHashSet;

use super::layout::FrameLayout;
use super::unwind::Rule;
use crate::symbols::ElfFile;

/// The rules for all of one function.
pub(super) struct FunctionRules {
    /// Each instruction's addresses, and the layout before it. They are sorted.
    layouts: Vec<(Range<u64>, FrameLayout)>,
}

impl FunctionRules {
    /// The first of the function's `parts` starts with its entry.
    pub fn read(elf: &ElfFile, parts: &[Range<u64>]) -> Self {
        let mut code = Vec::new();
        for part in parts {
            let decoder = Decoder::with_ip(64, elf.bytes_at(part.start), part.start, DecoderOptions::NONE);
            code.extend(decoder.into_iter().take_while(|instruction| part.contains(&instruction.ip())));
        }
        code.sort_by_key(Instruction::ip);

        let mut walk = CodeWalk::new(&code);
        if let Some(entry) = parts.first().and_then(|part| walk.index_of(part.start)) {
            walk.spread_from(entry, FrameLayout::AT_ENTRY);
            walk.enter_jump_tables();
        }
        let reached = code
            .iter()
            .zip(walk.layouts)
            .filter_map(|(instruction, layout)| Some((instruction.ip()..instruction.next_ip(), layout?)));
        Self { layouts: reached.collect() }
    }

    /// The rule at `address`, which is the start of an instruction or the last byte of a call.
    pub fn at(&self, address: u64) -> Option<Rule> {
        let index = self.layouts.partition_point(|(addresses, _)| addresses.end <= address);
        let (addresses, layout) = self.layouts.get(index)?;
        if address == addresses.start {
            layout.rule()
        } else if addresses.contains(&address) {
            layout.during_call().rule()
        } else {
            None
        }
    }
}

/// The search through one function. Instructions are named by their index in `code`.
struct CodeWalk<'a> {
    code: &'a [Instruction],
    /// The layout before each instruction that has been reached.
    layouts: Vec<Option<FrameLayout>>,
    jump_targets: FxHashSet<u64>,
    /// The different layouts at jumps through a register or a table.
    at_indirect_jumps: Vec<FrameLayout>,
    effects: InstructionInfoFactory,
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

impl<'a> CodeWalk<'a> {
    fn new(code: &'a [Instruction]) -> Self {
        Self {
            code,
            layouts: vec![None; code.len()],
            jump_targets: code.iter().map(Instruction::near_branch_target).collect(),
            at_indirect_jumps: Vec::new(),
            effects: InstructionInfoFactory::new(),
        }
    }

    fn index_of(&self, address: u64) -> Option<usize> {
        self.code.binary_search_by_key(&address, Instruction::ip).ok()
    }

    /// The instruction that follows in memory, unless a part of the function ends here.
    fn after(&self, index: usize) -> Option<usize> {
        let next = self.code.get(index + 1)?;
        (next.ip() == self.code[index].next_ip()).then_some(index + 1)
    }

    /// Follows every path from an instruction.
    fn spread_from(&mut self, start: usize, layout: FrameLayout) {
        let mut certain = vec![(start, layout)];
        // A call may never return, and then the code after it has the layout of the jumps that lead there.
        let mut doubtful = VecDeque::new();
        while let Some((index, arriving)) = certain.pop().or_else(|| doubtful.pop_front()) {
            let Some(before) = self.arrive(index, arriving) else { continue };
            let instruction = &self.code[index];
            let layout = before.after(instruction, &mut self.effects);
            let next = self.after(index).map(|next| (next, layout));
            let target = self.index_of(instruction.near_branch_target()).map(|target| (target, layout));
            match instruction.flow_control() {
                FlowControl::Next | FlowControl::Interrupt | FlowControl::XbeginXabortXend => {
                    certain.extend(next)
                }
                FlowControl::ConditionalBranch => certain.extend([target, next].into_iter().flatten()),
                FlowControl::UnconditionalBranch => certain.extend(target),
                FlowControl::Call | FlowControl::IndirectCall => match next {
                    Some((next, _)) if !self.fits(next, layout) => {}
                    Some((next, _)) if self.starts_a_block(next) => doubtful.push_back((next, layout)),
                    _ => certain.extend(next),
                },
                FlowControl::IndirectBranch if !self.at_indirect_jumps.contains(&layout) => {
                    self.at_indirect_jumps.push(layout);
                }
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => {}
            }
        }
    }

    /// Notes one more way to an instruction. Returns its layout if that has changed.
    fn arrive(&mut self, index: usize, arriving: FrameLayout) -> Option<FrameLayout> {
        let known = self.layouts[index];
        let layout = match known {
            Some(known) => known.join(arriving)?,
            None => arriving,
        };
        self.layouts[index] = Some(layout);
        (known != Some(layout)).then_some(layout)
    }

    /// Whether a jump leads to this instruction, or to the end of the padding that starts with it.
    fn starts_a_block(&self, index: usize) -> bool {
        let first = self.code[index..].iter().find(|instruction| !is_padding(instruction));
        first.is_some_and(|instruction| self.jump_targets.contains(&instruction.ip()))
    }

    /// Whether the code from `index` to its first call or jump could run with this layout.
    fn fits(&mut self, mut index: usize, mut layout: FrameLayout) -> bool {
        loop {
            if let Some(known) = self.layouts[index] {
                return known.join(layout).is_some();
            }
            let instruction = &self.code[index];
            match instruction.flow_control() {
                FlowControl::Return => return layout.may_return(),
                FlowControl::UnconditionalBranch => {
                    let target = self.index_of(instruction.near_branch_target());
                    let known = target.and_then(|target| self.layouts[target]);
                    return known.is_none_or(|known| known.join(layout).is_some());
                }
                FlowControl::Next | FlowControl::ConditionalBranch => {}
                _ => return true,
            }
            layout = layout.after(instruction, &mut self.effects);
            let Some(next) = self.after(index) else { return true };
            index = next;
        }
    }

    /// Takes code that nothing has led to for a case of a jump table.
    fn enter_jump_tables(&mut self) {
        for index in 0..self.code.len() {
            if self.layouts[index].is_some() || is_padding(&self.code[index]) {
                continue;
            }
            // The largest frame is tried first, since an indirect jump with no frame may be a tail call.
            let mut candidates = self.at_indirect_jumps.clone();
            candidates.sort_by_key(|layout| layout.sp);
            if let Some(layout) = candidates.into_iter().find(|&layout| self.fits(index, layout)) {
                self.spread_from(index, layout);
            }
        }
    }
}
