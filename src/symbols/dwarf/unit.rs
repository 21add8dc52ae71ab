//! One compilation unit, and the indexes that `Dwarf` has needed of it so far.

use std::cell::{OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, DwLang, Unit, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;

use super::lines::{self, NumberedLine};
use super::scopes::Scopes;
use super::{DeclaredFunction, DwarfSections, SplitFiles, text};
use crate::symbols::{RangeIndex, SectionReader, SourceLine};

pub(super) struct DwarfUnit {
    sections: Rc<DwarfSections>,
    unit: Unit<SectionReader>,
    lines: OnceCell<RangeIndex<NumberedLine>>,
    first_lines: OnceCell<FxHashMap<u64, NumberedLine>>,
    scopes: OnceCell<Scopes>,
    /// The unit that holds the entries, if this one is only a skeleton.
    split: OnceCell<Option<Box<DwarfUnit>>>,
    /// One function may be inlined in thousands of places, and is described once.
    pub described: RefCell<FxHashMap<UnitOffset, DeclaredFunction>>,
}

impl DwarfUnit {
    pub fn new(sections: Rc<DwarfSections>, unit: Unit<SectionReader>) -> Self {
        Self {
            sections,
            unit,
            lines: OnceCell::new(),
            first_lines: OnceCell::new(),
            scopes: OnceCell::new(),
            split: OnceCell::new(),
            described: RefCell::default(),
        }
    }

    pub fn raw(&self) -> UnitRef<'_, SectionReader> {
        self.unit.unit_ref(&self.sections)
    }

    /// This unit, or the one that was split off from it.
    pub fn with_entries(&self, split_files: &SplitFiles) -> Option<&Self> {
        let Some(id) = self.unit.dwo_id else { return Some(self) };
        self.split.get_or_init(|| split_files.unit(self.raw(), id).map(Box::new)).as_deref()
    }

    pub fn scopes(&self) -> &Scopes {
        self.scopes.get_or_init(|| Scopes::read(self.raw()))
    }

    pub fn language(&self) -> Option<DwLang> {
        let root = self.unit.entry(self.unit.header.root_offset()).ok()?;
        match root.attr_value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        let lines = self.lines.get_or_init(|| RangeIndex::new(lines::rows(&self.unit)));
        self.source_line(*lines.containing(address).next()?)
    }

    /// The first of the rows that start at `address`. It is the last of them that [`Self::line_at`] gives.
    pub fn first_line_at(&self, address: u64) -> Option<SourceLine> {
        let first_lines = self.first_lines.get_or_init(|| {
            // A later insertion replaces an earlier one.
            lines::rows(&self.unit).into_iter().rev().map(|(range, line)| (range.start, line)).collect()
        });
        self.source_line(*first_lines.get(&address)?)
    }

    pub fn source_line(&self, position: NumberedLine) -> Option<SourceLine> {
        let header = self.unit.line_program.as_ref()?.header();
        let file = header.file(position.file)?;
        let string = |value| self.raw().attr_string(value).ok().map(text);
        let mut directory = PathBuf::from(self.unit.comp_dir.map(text).unwrap_or_default());
        // Directory 0 is the compilation directory itself.
        if file.directory_index() != 0 {
            directory.extend(file.directory(header).and_then(string));
        }
        let directory = directory.display().to_string();
        Some(SourceLine { file: string(file.path_name())?, directory, line: position.line })
    }
}
