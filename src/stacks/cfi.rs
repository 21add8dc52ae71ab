//! Boils an object's call frame information down to one [`Rule`] per address. `Frames` asks once for each.

use std::cell::OnceCell;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Operation, OperationIter,
    ParsedEhFrameHdr, Register, RegisterRule, UnwindContext, UnwindOffset, UnwindSection, X86_64,
};
use rustc_hash::FxHashMap;

use super::prologue::FunctionRules;
use super::unwind::{BP_UNCHANGED, Rule, WORD};
use crate::symbols::{ElfFile, Object, RangeIndex, SectionReader};

const PLT_ENTRY_SIZE: u64 = 16;
/// This far into an entry of the procedure linkage table, it has pushed one word.
const PLT_AFTER_PUSH: u64 = 11;

/// A frame description entry, which covers one function.
type Fde = gimli::FrameDescriptionEntry<SectionReader>;

pub struct Cfi {
    object: &'static Object,
    bases: BaseAddresses,
    eh_frame: FrameSection<EhFrame<SectionReader>>,
    /// The linker's sorted index of `eh_frame`.
    header: Option<ParsedEhFrameHdr<SectionReader>>,
    debug_frame: OnceCell<FrameSection<DebugFrame<SectionReader>>>,
    /// The functions that no table covers, by the addresses of their symbols.
    read_functions: FxHashMap<u64, FunctionRules>,
}

impl Cfi {
    pub fn new(object: &'static Object, elf: &ElfFile) -> Self {
        let address = |section| elf.section_address(section).unwrap_or(0);
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_text(address(".text"));
        let header = EhFrameHdr::from(elf.reader(".eh_frame_hdr")).parse(&bases, WORD as u8).ok();
        let eh_frame = FrameSection::new(EhFrame::from(elf.reader(".eh_frame")));
        Self {
            object,
            bases,
            eh_frame,
            header,
            debug_frame: OnceCell::new(),
            read_functions: FxHashMap::default(),
        }
    }

    /// The rule from the first source that covers a linked address.
    pub fn rule_at(&mut self, address: u64) -> Option<Rule> {
        Rule::in_go(self.object, address)
            .or_else(|| self.eh_frame_rule(address))
            .or_else(|| self.debug_frame_rule(address))
            .or_else(|| self.rule_from_code(address))
    }

    fn rule_from_code(&mut self, address: u64) -> Option<Rule> {
        let elf = self.object.elf()?;
        let symbol = self.object.symbol_at(address)?;
        let rules = self.read_functions.entry(symbol.address);
        rules.or_insert_with(|| FunctionRules::read(elf, &self.object.parts_of(symbol))).at(address)
    }

    /// The registers that the function at a linked address has pushed, each with its offset from the CFA.
    pub fn saved_registers(&self, address: u64) -> Option<Vec<(Register, i64)>> {
        let mut context = UnwindContext::new();
        let fde = self.eh_frame_entry(address)?;
        let row =
            fde.unwind_info_for_address(&self.eh_frame.section, &self.bases, &mut context, address).ok()?;
        let pushed = row.registers().filter_map(|(register, rule)| match rule {
            RegisterRule::Offset(offset) => Some((*register, *offset)),
            _ => None,
        });
        Some(pushed.collect())
    }

    fn eh_frame_rule(&self, address: u64) -> Option<Rule> {
        self.eh_frame.rule(&self.eh_frame_entry(address)?, &self.bases, address)
    }

    fn eh_frame_entry(&self, address: u64) -> Option<Fde> {
        let section = &self.eh_frame.section;
        match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(index) => {
                index.fde_for_address(section, &self.bases, address, EhFrame::cie_from_offset).ok()
            }
            None => self.eh_frame.fde_at(&self.bases, address),
        }
    }

    fn debug_frame_rule(&self, address: u64) -> Option<Rule> {
        let debug_frame = self.debug_frame.get_or_init(|| {
            let reader = match self.object.file_with(".debug_frame") {
                Some((elf, _)) => elf.reader(".debug_frame"),
                None => SectionReader::default(),
            };
            FrameSection::new(DebugFrame::from(reader))
        });
        let fde = debug_frame.fde_at(&self.bases, address)?;
        debug_frame.rule(&fde, &self.bases, address)
    }
}

/// `.eh_frame` or `.debug_frame`.
struct FrameSection<S> {
    section: S,
    /// Offsets of the entries by address, for when the linker made no index.
    index: OnceCell<RangeIndex<usize>>,
}

impl<S: UnwindSection<SectionReader, Offset: UnwindOffset<usize>>> FrameSection<S> {
    fn new(section: S) -> Self {
        Self { section, index: OnceCell::new() }
    }

    fn fde_at(&self, bases: &BaseAddresses, address: u64) -> Option<Fde> {
        let index = self.index.get_or_init(|| self.index_entries(bases));
        let &offset = index.containing(address).next()?;
        self.section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()
    }

    fn index_entries(&self, bases: &BaseAddresses) -> RangeIndex<usize> {
        let mut entries = self.section.entries(bases);
        let mut ranges = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(fde) = partial.parse(S::cie_from_offset)
            {
                ranges.push((fde.initial_address()..fde.end_address(), fde.offset()));
            }
        }
        RangeIndex::new(ranges)
    }

    /// Returns `None` where the rule needs a register that we do not track.
    fn rule(&self, fde: &Fde, bases: &BaseAddresses, address: u64) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(&self.section, bases, &mut context, address).ok()?;
        if row.register(X86_64::RA) != Some(RegisterRule::Offset((-WORD).into())) {
            return Some(Rule::Outermost);
        }
        let saved_bp = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok()?,
            _ => BP_UNCHANGED,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                let cfa = offset.try_into().ok()?;
                match register {
                    X86_64::RSP => Some(Rule::FromSp { cfa, saved_bp }),
                    X86_64::RBP => Some(Rule::FromBp { cfa, saved_bp }),
                    X86_64::R11 => Some(Rule::FromR11 { cfa, saved_bp }),
                    _ => None,
                }
            }
            CfaRule::Expression(expression) => {
                let operations = expression.get(&self.section).ok()?.operations(fde.cie().encoding());
                rule_of_expression(operations, address, saved_bp)
            }
        }
    }
}

/// Recognises the two expressions for a CFA that toolchains write, by their first two operations.
fn rule_of_expression(
    mut operations: OperationIter<SectionReader>,
    address: u64,
    saved_bp: i16,
) -> Option<Rule> {
    let first = operations.next().ok()??;
    let second = operations.next().ok()??;
    match (first, second) {
        (Operation::RegisterOffset { register: X86_64::RBP, offset, .. }, Operation::Deref { .. }) => {
            Some(Rule::Realigned { slot: offset.try_into().ok()? })
        }
        // Only the procedure linkage table's expression reads the instruction pointer.
        (_, Operation::RegisterOffset { register: X86_64::RA, .. }) => {
            let has_pushed = address % PLT_ENTRY_SIZE >= PLT_AFTER_PUSH;
            Some(Rule::FromSp { cfa: if has_pushed { 2 * WORD } else { WORD }, saved_bp })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use emumassif_syscalls::{Addr, MappedFile};
    use iced_x86::{Decoder, DecoderOptions, Mnemonic};

    use super::*;
    use crate::symbols::{DebugPlaces, Objects};

    /// The compiler's tables are the judge, at every call in the C library.
    #[test]
    fn reading_the_code_agrees_with_the_tables() {
        let file = Rc::new(MappedFile::open(b"/usr/lib/x86_64-linux-gnu/libc.so.6").unwrap());
        let mut objects = Objects::new(DebugPlaces::default());
        let object = objects.module(file, 0x8_0000, Addr(0x8_0000)).unwrap().object;
        let elf = object.elf().unwrap();
        let mut cfi = Cfi::new(object, elf);

        let mut calls = std::collections::BTreeSet::new();
        for symbol in object.all_functions() {
            let code = elf.bytes_at(symbol.address).get(..symbol.size as usize).unwrap_or_default();
            for instruction in Decoder::with_ip(64, code, symbol.address, DecoderOptions::NONE) {
                if instruction.mnemonic() == Mnemonic::Call {
                    calls.insert(instruction.next_ip() - 1);
                }
            }
        }
        let mut agreed = 0;
        let mut wrong = Vec::new();
        for &address in &calls {
            match (cfi.eh_frame_rule(address), cfi.rule_from_code(address)) {
                (stated, read) if stated == read => agreed += 1,
                // In a function with a frame pointer, either register leads to the caller.
                (Some(Rule::FromBp { saved_bp: stated, .. }), Some(Rule::FromSp { saved_bp: read, .. }))
                    if stated == read =>
                {
                    agreed += 1
                }
                (Some(stated), Some(read)) if stated != Rule::Outermost => {
                    wrong.push((address, stated, read))
                }
                _ => {}
            }
        }
        assert_eq!(wrong, []);
        assert!(calls.len() > 10_000 && agreed > calls.len() * 98 / 100, "{agreed} of {}", calls.len());
    }
}
