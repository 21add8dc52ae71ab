//! Split DWARF. The object keeps its lines and a skeleton of each unit, and `DwarfUnit` gets the rest from
//! here: from a package (`.dwp`) of all units, or from the `.dwo` file that the compiler wrote for that unit.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gimli::{DebugInfo, DwarfPackage, DwoId, SectionId, Unit, UnitRef};

use super::unit::DwarfUnit;
use super::{DwarfSections, read_sections, text, until_error};
use crate::symbols::SectionReader;
use crate::symbols::debug_file::{self, DebugSearch};

pub struct SplitFiles {
    /// The host's path to the object.
    object: PathBuf,
    search: Rc<DebugSearch>,
    packages: OnceCell<Vec<DwarfPackage<SectionReader>>>,
    has_warned: Cell<bool>,
}

impl SplitFiles {
    pub(in crate::symbols) fn new(object: PathBuf, search: Rc<DebugSearch>) -> Self {
        Self { object, search, packages: OnceCell::new(), has_warned: Cell::new(false) }
    }

    pub(super) fn unit(&self, skeleton: UnitRef<SectionReader>, id: DwoId) -> Option<DwarfUnit> {
        for package in self.packages.get_or_init(|| self.open_packages()) {
            if let Ok(Some(sections)) = package.find_cu(id, skeleton.dwarf) {
                let unit = find_unit(&sections, id)?;
                return Some(join(sections, unit, skeleton));
            }
        }
        let name = PathBuf::from(text(skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?));
        let as_compiled = Path::new(&skeleton.comp_dir.map(text).unwrap_or_default()).join(&name);
        let mut paths = Vec::from_iter(self.search.as_compiled(&as_compiled));
        // The build's directory may have been moved since.
        paths.extend(self.object.parent().map(|beside| beside.join(&name)));
        paths.extend(name.file_name().map(|name| self.object.with_file_name(name)));
        let read = |path| read_dwo(self.search.near_object(path), skeleton, id);
        let unit =
            paths.into_iter().find_map(read).or_else(|| self.search.listed_with_name(&name).find_map(read));
        if unit.is_none() && !self.has_warned.replace(true) {
            self.search.warn(format!(
                "{} needs {}, which is missing or from another build, so inlined calls are not shown; \
                 give the directory of its .dwo files or its .dwp with --debug-dir",
                self.object.display(),
                as_compiled.display()
            ));
        }
        unit
    }

    /// Opens each file that has the object's name with `.dwp` added, beside it or below a `--debug-dir`.
    fn open_packages(&self) -> Vec<DwarfPackage<SectionReader>> {
        let beside = self.object.with_added_extension("dwp");
        let mut paths = vec![self.search.near_object(beside.clone())];
        paths.extend(self.search.listed_with_name(&beside));
        let load = |path| {
            let file = open(path)?;
            // The package's index is checked against every section, so none can be left out.
            let section = |id: SectionId| {
                Ok::<_, gimli::Error>(id.dwo_name().map(|name| file.elf.reader(name)).unwrap_or_default())
            };
            DwarfPackage::load(section, SectionReader::default()).ok()
        };
        paths.into_iter().filter_map(load).collect()
    }
}

fn read_dwo(path: PathBuf, skeleton: UnitRef<SectionReader>, id: DwoId) -> Option<DwarfUnit> {
    let file = open(path)?;
    let mut sections = read_sections(&file.elf, SectionId::dwo_name);
    sections.make_dwo(skeleton.dwarf);
    // With `-fdebug-types-section`, GCC gives each type a section of the same name as the unit's.
    for entries in file.elf.sections_named(".debug_info.dwo") {
        sections.debug_info = DebugInfo::new(entries, gimli::LittleEndian);
        if let Some(unit) = find_unit(&sections, id) {
            return Some(join(sections, unit, skeleton));
        }
    }
    None
}

fn find_unit(sections: &DwarfSections, id: DwoId) -> Option<Unit<SectionReader>> {
    let mut headers = sections.units();
    let mut units = until_error(|| headers.next()).filter_map(|header| sections.unit(header).ok());
    units.find(|unit| unit.dwo_id == Some(id))
}

/// Gives a split unit the addresses and the line table that stayed with its skeleton.
fn join(
    mut sections: DwarfSections,
    mut unit: Unit<SectionReader>,
    skeleton: UnitRef<SectionReader>,
) -> DwarfUnit {
    unit.copy_relocated_attributes(&skeleton);
    unit.line_program.clone_from(&skeleton.line_program);
    unit.comp_dir = skeleton.comp_dir;
    sections.debug_line_str = skeleton.dwarf.debug_line_str;
    DwarfUnit::new(Rc::new(sections), unit)
}

fn open(path: PathBuf) -> Option<debug_file::DebugFile> {
    debug_file::recorded(("split file", path.clone().into_os_string()), || debug_file::open(path))
}
