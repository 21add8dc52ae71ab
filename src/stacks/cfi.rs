//! Boils an object's call frame information down to one [`Rule`] per address. `Frames` asks once for each.

use std::cell::OnceCell;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Operation, OperationIter,
    ParsedEhFrameHdr, RegisterRule, UnwindContext, UnwindOffset, UnwindSection, X86_64,
};

use super::epilogue;
use super::unwind::{BP_UNCHANGED, Rule, WORD};
use crate::symbols::{ElfFile, GoFrame, Object, RangeIndex, SectionReader};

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
        Self { object, bases, eh_frame, header, debug_frame: OnceCell::new() }
    }

    /// The rule from the first source that covers a linked address.
    pub fn rule_at(&self, address: u64) -> Option<Rule> {
        self.go_rule(address)
            .or_else(|| self.eh_frame_rule(address))
            .or_else(|| self.debug_frame_rule(address))
            .or_else(|| epilogue::rule(self.object, address))
    }

    fn go_rule(&self, address: u64) -> Option<Rule> {
        Some(match self.object.go_tables()?.frame_at(address)? {
            GoFrame::Outermost => Rule::Outermost,
            GoFrame::Bytes(size) => Rule::FromSp { cfa: size.saturating_add(WORD), saved_bp: BP_UNCHANGED },
        })
    }

    fn eh_frame_rule(&self, address: u64) -> Option<Rule> {
        let section = &self.eh_frame.section;
        let fde = match self.header.as_ref().and_then(ParsedEhFrameHdr::table) {
            Some(index) => {
                index.fde_for_address(section, &self.bases, address, EhFrame::cie_from_offset).ok()
            }
            None => self.eh_frame.fde_at(&self.bases, address),
        };
        self.eh_frame.rule(&fde?, &self.bases, address)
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
