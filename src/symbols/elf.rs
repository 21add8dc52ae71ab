//! The sections and symbols of an ELF file, for objects and their debug files alike.
//!
//! A damaged part reads as a missing one.

use std::ops::{Deref, Range};

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::ET_EXEC;
use goblin::elf::note::NT_GNU_BUILD_ID;
use goblin::elf::program_header::{PT_INTERP, PT_LOAD, PT_TLS};
use goblin::elf::section_header::{SHF_COMPRESSED, SHN_UNDEF, SHT_DYNSYM, SHT_NOBITS, SHT_NOTE, SHT_SYMTAB};
use goblin::elf::{Header, ProgramHeader, SectionHeader, Symtab, dynamic, sym};

use emumassif_syscalls::PAGE_SIZE;

use super::compression;

pub type SectionReader = gimli::EndianSlice<'static, gimli::LittleEndian>;

pub(super) const LAYOUT: Ctx = Ctx { container: Container::Big, le: Endian::Little };

pub struct ElfFile {
    bytes: &'static [u8],
    /// This is `e_type`.
    kind: u16,
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: &'static [u8],
}

/// A function or a variable that a symbol table defines.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// It is global or weak.
    pub is_exported: bool,
    /// It is an ifunc's resolver, rather than the function that it is named for.
    pub is_resolver: bool,
    /// The string table from the name on, since finding the name's end is usually wasted.
    name_onwards: &'static [u8],
}

/// How long a variable lasts that is no function's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Static,
    ThreadLocal,
}

impl Symbol {
    pub fn name(&self) -> &'static [u8] {
        until_nul(self.name_onwards)
    }

    /// For `parse.cold` or `parse.cold.1`, this gives `parse`.
    pub fn function_of_cold_part(&self) -> Option<&'static [u8]> {
        let name = self.name();
        let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let unnumbered = name[..name.len() - digits].strip_suffix(b".").unwrap_or(name);
        unnumbered.strip_suffix(b".cold")
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, std::ffi::CStr::to_bytes)
}

fn parse_header(bytes: &[u8]) -> Option<Header> {
    let header = goblin::elf::Elf::parse_header(bytes).ok()?;
    (header.container().ok()? == Container::Big).then_some(header)
}

fn parse_sections(bytes: &[u8], header: &Header) -> Vec<SectionHeader> {
    SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), LAYOUT).unwrap_or_default()
}

fn contents<'a>(bytes: &'a [u8], section: &SectionHeader) -> &'a [u8] {
    let size = if section.sh_type == SHT_NOBITS { 0 } else { section.sh_size as usize };
    bytes.get(section.sh_offset as usize..).and_then(|rest| rest.get(..size)).unwrap_or_default()
}

/// A note has three words, which are its owner's size, its own size and its type, and then its owner.
fn build_id_in_note(note: &[u8]) -> Option<&[u8]> {
    let (header, rest) = note.split_at_checked(3 * size_of::<u32>())?;
    let &[_, size, kind] = header.as_chunks().0 else { return None };
    let id = rest.strip_prefix(b"GNU\0")?.get(..u32::from_le_bytes(size) as usize)?;
    (u32::from_le_bytes(kind) == NT_GNU_BUILD_ID && id.len() > 1).then_some(id)
}

fn find_build_id<'a>(bytes: &'a [u8], sections: &[SectionHeader]) -> Option<&'a [u8]> {
    let mut notes = sections.iter().filter(|section| section.sh_type == SHT_NOTE);
    notes.find_map(|section| build_id_in_note(contents(bytes, section)))
}

/// The build id of a file that need not be kept.
pub(super) fn build_id_of(bytes: &[u8]) -> Option<&[u8]> {
    find_build_id(bytes, &parse_sections(bytes, &parse_header(bytes)?))
}

impl ElfFile {
    /// If the file is ELF, it is kept for the rest of the run.
    pub(super) fn parse(file: impl Deref<Target = [u8]> + 'static) -> Option<Self> {
        let header = parse_header(&file)?;
        let bytes: &'static [u8] = Box::leak(Box::new(file));
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), LAYOUT)
            .unwrap_or_default();
        let sections = parse_sections(bytes, &header);
        let mut elf = Self { bytes, kind: header.e_type, segments, sections, section_names: &[] };
        elf.section_names = elf.contents_at(header.e_shstrndx.into());
        Some(elf)
    }

    pub fn bytes(&self) -> &'static [u8] {
        self.bytes
    }

    fn loaded_segments(&self) -> impl Iterator<Item = &ProgramHeader> {
        self.segments.iter().filter(|segment| segment.p_type == PT_LOAD)
    }

    /// The linked address of the executable page at this offset in the file.
    pub(super) fn address_of_code(&self, offset: u64) -> Option<u64> {
        let segment = self.loaded_segments().find(|segment| {
            let first_page = segment.p_offset / PAGE_SIZE * PAGE_SIZE;
            let end = segment.p_offset.saturating_add(segment.p_filesz);
            segment.is_executable() && (first_page..end).contains(&offset)
        })?;
        Some(segment.p_vaddr.wrapping_sub(segment.p_offset).wrapping_add(offset))
    }

    /// The file's bytes from a linked address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'static [u8] {
        let within = |segment: &ProgramHeader| {
            let start = address.checked_sub(segment.p_vaddr)? as usize;
            self.bytes.get(segment.p_offset as usize..)?.get(start..segment.p_filesz as usize)
        };
        self.loaded_segments().find_map(within).unwrap_or_default()
    }

    fn contents(&self, section: &SectionHeader) -> &'static [u8] {
        contents(self.bytes, section)
    }

    fn contents_at(&self, index: usize) -> &'static [u8] {
        self.sections.get(index).map_or(&[], |section| self.contents(section))
    }

    fn headers<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a SectionHeader> {
        self.sections.iter().filter(move |section| {
            let own_name = self.section_names.get(section.sh_name..).map(until_nul);
            section.sh_type != SHT_NOBITS && own_name == Some(name.as_bytes())
        })
    }

    fn header(&self, name: &str) -> Option<&SectionHeader> {
        self.headers(name).next()
    }

    /// Finds `.zdebug_info` for `.debug_info`, as compressed sections were once named.
    fn zdebug_header(&self, name: &str) -> Option<&SectionHeader> {
        self.header(&format!(".zdebug_{}", name.strip_prefix(".debug_")?))
    }

    pub(super) fn has_section(&self, name: &str) -> bool {
        self.header(name).is_some() || self.zdebug_header(name).is_some()
    }

    pub fn section_address(&self, name: &str) -> Option<u64> {
        self.header(name).map(|section| section.sh_addr)
    }

    /// A section's bytes, or none. A compressed one is unpacked anew by each call.
    pub fn section(&self, name: &str) -> &'static [u8] {
        self.sections_named(name).next().unwrap_or_default()
    }

    /// The bytes of each section of one name. Only a file that was never linked may have several.
    pub(super) fn sections_named(&self, name: &str) -> impl Iterator<Item = &'static [u8]> {
        let current = self.headers(name).map(|section| {
            let bytes = self.contents(section);
            if section.sh_flags & u64::from(SHF_COMPRESSED) == 0 {
                return bytes;
            }
            compression::unpack_section(bytes).unwrap_or_default().leak()
        });
        let old = self.zdebug_header(name).into_iter().map(|section| -> &'static [u8] {
            compression::unpack_zdebug(self.contents(section)).unwrap_or_default().leak()
        });
        current.chain(old)
    }

    /// The file of symbols that Fedora and its kin pack into each stripped object.
    pub(super) fn embedded_symbols(&self) -> Option<Self> {
        Self::parse(compression::unpack_xz(self.contents(self.header(".gnu_debugdata")?))?)
    }

    pub(super) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Whether it has debug information for a whole program or library, rather than for one source file.
    pub(super) fn is_linked_with_debug_information(&self) -> bool {
        !self.segments.is_empty() && self.has_section(".debug_info")
    }

    /// Whether it is an executable rather than a library.
    pub(super) fn is_program(&self) -> bool {
        let is_pie =
            self.dynamic_value(dynamic::DT_FLAGS_1).is_some_and(|flags| flags & dynamic::DF_1_PIE != 0);
        // Older linkers do not set that flag. The C library has an interpreter too, but also a soname.
        let has_interpreter = self.segments.iter().any(|segment| segment.p_type == PT_INTERP);
        self.kind == ET_EXEC || is_pie || (has_interpreter && self.soname().is_none())
    }

    pub fn reader(&self, name: &str) -> SectionReader {
        SectionReader::new(self.section(name), gimli::LittleEndian)
    }

    pub(super) fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes);
        crc.sum()
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        find_build_id(self.bytes, &self.sections)
    }

    fn dynamic_value(&self, wanted: u64) -> Option<u64> {
        let (words, _) = self.contents(self.header(".dynamic")?).as_chunks::<8>();
        let (entries, _) = words.as_chunks::<2>();
        let &[_, value] = entries.iter().find(|[tag, _]| u64::from_le_bytes(*tag) == wanted)?;
        Some(u64::from_le_bytes(value))
    }

    pub fn soname(&self) -> Option<&'static [u8]> {
        let names = self.contents_at(self.header(".dynamic")?.sh_link as usize);
        names.get(self.dynamic_value(dynamic::DT_SONAME)? as usize..).map(until_nul)
    }

    /// The linked address of the function or variable that either symbol table defines under `name`.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let of_type = |wanted| self.sections.iter().find(|section| section.sh_type == wanted);
        let tables = [of_type(SHT_DYNSYM), of_type(SHT_SYMTAB)];
        tables.into_iter().flatten().find_map(|table| {
            let entries = self.contents(table);
            let names = self.contents_at(table.sh_link as usize);
            let symbols = Symtab::parse(entries, 0, entries.len() / sym::sym64::SIZEOF_SYM, LAYOUT).ok()?;
            let has_name = |entry: &sym::Sym| {
                let rest =
                    names.get(entry.st_name..).and_then(|onwards| onwards.strip_prefix(name.as_bytes()));
                rest.is_some_and(|rest| rest.starts_with(&[0]))
            };
            let entry =
                symbols.iter().find(|entry| entry.st_shndx != SHN_UNDEF as usize && has_name(entry))?;
            Some(entry.st_value)
        })
    }

    /// The linked addresses from its first segment to the end of its last.
    pub fn extent(&self) -> Range<u64> {
        let start = self.loaded_segments().map(|segment| segment.p_vaddr).min().unwrap_or(0);
        let ends = self.loaded_segments().map(|segment| segment.p_vaddr.saturating_add(segment.p_memsz));
        start..ends.max().unwrap_or(0)
    }

    /// The size of its thread-local variables, if it has any.
    pub fn thread_local_bytes(&self) -> Option<u64> {
        let segment = self.segments.iter().find(|segment| segment.p_type == PT_TLS)?;
        (segment.p_memsz > 0).then_some(segment.p_memsz)
    }

    /// The functions in both symbol tables.
    pub fn functions(&self) -> impl Iterator<Item = Symbol> {
        self.symbols(&[sym::STT_FUNC, sym::STT_GNU_IFUNC])
    }

    /// The variables of one kind. A thread-local one's address is its offset among the object's own.
    pub(super) fn variables(&self, storage: Storage) -> impl Iterator<Item = Symbol> {
        self.symbols(match storage {
            Storage::Static => &[sym::STT_OBJECT],
            Storage::ThreadLocal => &[sym::STT_TLS],
        })
    }

    fn symbols(&self, types: &'static [u8]) -> impl Iterator<Item = Symbol> {
        let tables =
            self.sections.iter().filter(|section| matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM));
        tables.flat_map(move |table| self.symbols_in(table, types))
    }

    fn symbols_in(
        &self,
        table: &SectionHeader,
        types: &'static [u8],
    ) -> impl Iterator<Item = Symbol> + use<> {
        let entries = self.contents(table);
        let names = self.contents_at(table.sh_link as usize);
        let count = entries.len() / sym::sym64::SIZEOF_SYM;
        let symbols = Symtab::parse(entries, 0, count, LAYOUT).unwrap_or_default();
        let is_wanted =
            move |entry: &sym::Sym| entry.st_shndx != SHN_UNDEF as usize && types.contains(&entry.st_type());
        symbols.iter().filter(is_wanted).map(|entry| Symbol {
            address: entry.st_value,
            size: entry.st_size,
            is_exported: entry.st_bind() != sym::STB_LOCAL,
            is_resolver: entry.st_type() == sym::STT_GNU_IFUNC,
            name_onwards: names.get(entry.st_name..).unwrap_or_default(),
        })
    }
}
