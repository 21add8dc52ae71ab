//! Boils an object's call frame information down to one [`Rule`] per address.

use std::cell::OnceCell;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Operation, ParsedEhFrameHdr,
    RegisterRule, UnwindContext, UnwindOffset, UnwindSection, X86_64,
};

use super::epilogue;
use super::unwind::Rule;
use crate::symbols::{Elf, Object, RangeIndex, Reader};

pub struct Cfi {
    object: &'static Object,
    bases: BaseAddresses,
    eh_frame: Table<EhFrame<Reader>>,
    /// The linker's sorted index of `eh_frame`.
    header: Option<ParsedEhFrameHdr<Reader>>,
    debug_frame: OnceCell<Table<DebugFrame<Reader>>>,
}

struct Table<S> {
    section: S,
    /// Offsets of the entries by address, for when the linker made no index.
    index: OnceCell<RangeIndex<usize>>,
}

impl Cfi {
    pub fn new(object: &'static Object, elf: &Elf) -> Self {
        let address = |section| elf.section_address(section).unwrap_or(0);
        let bases = BaseAddresses::default()
            .set_eh_frame(address(".eh_frame"))
            .set_eh_frame_hdr(address(".eh_frame_hdr"))
            .set_text(address(".text"));
        let header = EhFrameHdr::from(elf.reader(".eh_frame_hdr")).parse(&bases, 8).ok();
        let eh_frame = Table { section: EhFrame::from(elf.reader(".eh_frame")), index: OnceCell::new() };
        Self { object, bases, eh_frame, header, debug_frame: OnceCell::new() }
    }

    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        if let Some(frame) = self.object.go_tables().and_then(|tables| tables.frame_at(address)) {
            return Some(
                frame.map_or(Rule::Outermost, |size| Rule::FromSp {
                    cfa: size.saturating_add(8),
                    saved_bp: 0,
                }),
            );
        }
        self.described_rule(address).or_else(|| epilogue::rule(self.object, address))
    }

    fn described_rule(&self, address: u64) -> Option<Rule> {
        let eh_frame = &self.eh_frame.section;
        let entry = match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(table) => {
                table.fde_for_address(eh_frame, &self.bases, address, EhFrame::cie_from_offset).ok()
            }
            None => self.eh_frame.entry_at(&self.bases, address),
        };
        entry.and_then(|entry| self.eh_frame.rule(&entry, &self.bases, address)).or_else(|| {
            let table = self.debug_frame.get_or_init(|| {
                let reader = self.object.holder_of(".debug_frame").map(|(elf, _)| elf.reader(".debug_frame"));
                Table { section: DebugFrame::from(reader.unwrap_or_default()), index: OnceCell::new() }
            });
            table.rule(&table.entry_at(&self.bases, address)?, &self.bases, address)
        })
    }
}

type Entry = gimli::FrameDescriptionEntry<Reader>;

impl<S: UnwindSection<Reader, Offset: UnwindOffset<usize>>> Table<S> {
    fn entry_at(&self, bases: &BaseAddresses, address: u64) -> Option<Entry> {
        let index = self.index.get_or_init(|| {
            let (mut entries, mut ranges) = (self.section.entries(bases), Vec::new());
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(entry) = partial.parse(S::cie_from_offset)
                {
                    ranges.push((entry.initial_address()..entry.end_address(), entry.offset()));
                }
            }
            RangeIndex::new(ranges)
        });
        let (_, &offset) = index.containing(address).next()?;
        self.section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()
    }

    /// `None` for what needs more than RSP and RBP.
    fn rule(&self, entry: &Entry, bases: &BaseAddresses, address: u64) -> Option<Rule> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, bases, &mut context, address).ok()?;
        if row.register(X86_64::RA) != Some(RegisterRule::Offset(-8)) {
            return Some(Rule::Outermost);
        }
        let saved_bp = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok()?,
            _ => 0,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => {
                Some(Rule::FromSp { cfa: offset.try_into().ok()?, saved_bp })
            }
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => {
                Some(Rule::FromBp { cfa: offset.try_into().ok()?, saved_bp })
            }
            CfaRule::RegisterAndOffset { .. } => None,
            CfaRule::Expression(expression) => {
                let mut operations = expression.get(&self.section).ok()?.operations(entry.cie().encoding());
                match (operations.next().ok()??, operations.next().ok()??) {
                    (
                        Operation::RegisterOffset { register: X86_64::RBP, offset, .. },
                        Operation::Deref { .. },
                    ) => Some(Rule::Realigned { slot: offset.try_into().ok()? }),
                    // A PLT entry, which has pushed one word once it is 11 bytes in.
                    (_, Operation::RegisterOffset { register: X86_64::RA, .. }) => {
                        Some(Rule::FromSp { cfa: if address % 16 < 11 { 8 } else { 16 }, saved_bp })
                    }
                    _ => None,
                }
            }
        }
    }
}
