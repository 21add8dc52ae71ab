//! One debugging information entry, from which we can follow references into any unit or file.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, DwarfFileType, UnitOffset};

use super::lines::NumberedLine;
use super::unit::DwarfUnit;
use super::{Dwarf, text, until_error};
use crate::symbols::{SectionReader, SourceLine};

/// A limit on chains of references between entries, which a damaged file may make circular.
const MOST_HOPS: usize = 8;

#[derive(Clone)]
pub(super) struct DebugEntry<'a> {
    dwarf: &'a Dwarf,
    pub unit: &'a DwarfUnit,
    entry: DebuggingInformationEntry<SectionReader>,
}

impl<'a> DebugEntry<'a> {
    pub fn at(dwarf: &'a Dwarf, unit: &'a DwarfUnit, offset: UnitOffset) -> Option<Self> {
        Some(Self { dwarf, unit, entry: unit.raw().entry(offset).ok()? })
    }

    /// Another entry of the same unit.
    pub fn neighbour(&self, offset: UnitOffset) -> Option<Self> {
        Self::at(self.dwarf, self.unit, offset)
    }

    pub fn offset(&self) -> UnitOffset {
        self.entry.offset()
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag()
    }

    pub fn is(&self, flag: DwAt) -> bool {
        self.entry.attr_value(flag) == Some(AttributeValue::Flag(true))
    }

    pub fn value(&self, name: DwAt) -> Option<AttributeValue<SectionReader>> {
        self.entry.attr_value(name)
    }

    /// Whether its code includes `address`. An entry that states no addresses gives `None`.
    pub fn covers(&self, address: u64) -> Option<bool> {
        let mut ranges = self.unit.raw().die_ranges(&self.entry).ok()?;
        let mut ranges = until_error(|| ranges.next()).peekable();
        ranges.peek()?;
        Some(ranges.any(|range| (range.begin..range.end).contains(&address)))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    pub fn string(&self, name: DwAt) -> Option<String> {
        self.unit.raw().attr_string(self.entry.attr_value(name)?).ok().map(text)
    }

    pub fn source_line(&self, file: DwAt, line: DwAt) -> Option<SourceLine> {
        self.unit.source_line(NumberedLine { file: self.number(file)?, line: self.number(line)? })
    }

    pub fn declaring_file(&self) -> Option<String> {
        let file = self.number(gimli::DW_AT_decl_file)?;
        Some(self.unit.source_line(NumberedLine { file, line: 0 })?.path())
    }

    pub fn follow(&self, name: DwAt) -> Option<Self> {
        let target = self.referred_to(name)?;
        Some(if name == gimli::DW_AT_type { target.definition() } else { target })
    }

    /// This entry, or the one in a unit of types that it stands in for.
    pub fn definition(self) -> Self {
        self.referred_to(gimli::DW_AT_signature).unwrap_or(self)
    }

    fn referred_to(&self, name: DwAt) -> Option<Self> {
        let raw = self.unit.raw();
        let (dwarf, offset) = match self.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return self.neighbour(offset),
            // A split unit's offsets are into its own file, of which we know no other unit.
            AttributeValue::DebugInfoRef(offset) if raw.dwarf.file_type == DwarfFileType::Dwo => {
                return self.neighbour(offset.to_unit_offset(&raw.header)?);
            }
            AttributeValue::DebugTypesRef(signature) => {
                let &(index, offset) = self.dwarf.by_signature.get(&signature)?;
                return Self::at(self.dwarf, self.dwarf.unit(index)?, offset);
            }
            AttributeValue::DebugInfoRef(offset) => (self.dwarf, offset),
            AttributeValue::DebugInfoRefSup(offset) => (self.dwarf.supplement.as_deref()?, offset),
            _ => return None,
        };
        let unit = dwarf.unit(dwarf.unit_holding(offset)?)?;
        Self::at(dwarf, unit, offset.to_unit_offset(&unit.raw().header)?)
    }

    /// This entry and those that it takes its other attributes from, ending with its declaration.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<'a> {
        let origin = |entry: &Self| {
            entry.follow(gimli::DW_AT_abstract_origin).or_else(|| entry.follow(gimli::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), origin).take(MOST_HOPS)
    }

    pub fn declaration(&self) -> Self {
        self.lineage().last().unwrap_or_else(|| self.clone())
    }

    pub fn name(&self) -> Option<String> {
        let own = self.lineage().find_map(|entry| entry.string(gimli::DW_AT_name));
        own.or_else(|| self.referred_to(gimli::DW_AT_signature)?.string(gimli::DW_AT_name))
    }

    /// The type of a variable, which its declaration may be the one to state.
    pub fn declared_type(&self) -> Option<Self> {
        self.lineage().find_map(|entry| entry.follow(gimli::DW_AT_type))
    }

    /// The namespace, type or function in which it is declared.
    pub fn scope(&self) -> Option<Self> {
        let declaration = self.declaration();
        declaration.neighbour(declaration.unit.scopes().around(declaration.offset())?)
    }

    pub fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let raw = self.unit.raw();
        let Ok(mut tree) = raw.entries_tree(Some(self.offset())) else { return children };
        let Ok(root) = tree.root() else { return children };
        let mut nodes = root.children();
        while let Ok(Some(node)) = nodes.next() {
            children.push(Self { dwarf: self.dwarf, unit: self.unit, entry: node.entry().clone() });
        }
        children
    }
}
