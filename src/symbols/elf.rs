//! The sections and symbols of an ELF file, for objects and their debug files alike.
//!
//! A damaged part reads as a missing one.

use std::io::Read;
use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::compression_header::{self, CompressionHeader};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::section_header::{SHF_COMPRESSED, SHN_UNDEF, SHT_DYNSYM, SHT_NOBITS, SHT_SYMTAB};
use goblin::elf::{ProgramHeader, SectionHeader, Symtab, dynamic, sym};

use emumassif_syscalls::PAGE_SIZE;

pub type SectionReader = gimli::EndianSlice<'static, gimli::LittleEndian>;

const LAYOUT: Ctx = Ctx { container: Container::Big, le: Endian::Little };
const ELFCOMPRESS_ZSTD: u32 = 2;
/// A compressed section's header may lie about its size, and no debug information shrinks more than this.
const GREATEST_COMPRESSION: u64 = 1000;
/// A build id follows its note's three-word header and its owner, "GNU".
const BUILD_ID_OFFSET: usize = 16;

pub struct ElfFile {
    bytes: &'static [u8],
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: &'static [u8],
}

/// A function that a symbol table defines.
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

impl Symbol {
    pub fn name(&self) -> &'static [u8] {
        until_nul(self.name_onwards)
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, std::ffi::CStr::to_bytes)
}

impl ElfFile {
    pub(super) fn parse(file: memmap2::Mmap) -> Option<Self> {
        let header = goblin::elf::Elf::parse_header(&file).ok()?;
        if header.container().ok()? != Container::Big {
            return None;
        }
        let bytes: &'static [u8] = Box::leak(Box::new(file));
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), LAYOUT)
            .unwrap_or_default();
        let sections = SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), LAYOUT)
            .unwrap_or_default();
        let mut elf = Self { bytes, segments, sections, section_names: &[] };
        elf.section_names = elf.contents_at(header.e_shstrndx.into());
        Some(elf)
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
        let size = if section.sh_type == SHT_NOBITS { 0 } else { section.sh_size as usize };
        self.bytes.get(section.sh_offset as usize..).and_then(|rest| rest.get(..size)).unwrap_or_default()
    }

    fn contents_at(&self, index: usize) -> &'static [u8] {
        self.sections.get(index).map_or(&[], |section| self.contents(section))
    }

    fn header(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| {
            let own_name = self.section_names.get(section.sh_name..).map(until_nul);
            section.sh_type != SHT_NOBITS && own_name == Some(name.as_bytes())
        })
    }

    pub(super) fn has_section(&self, name: &str) -> bool {
        self.header(name).is_some()
    }

    pub fn section_address(&self, name: &str) -> Option<u64> {
        self.header(name).map(|section| section.sh_addr)
    }

    /// A section's bytes, or none. A compressed one is inflated anew by each call.
    pub fn section(&self, name: &str) -> &'static [u8] {
        match self.header(name) {
            Some(section) if section.sh_flags & u64::from(SHF_COMPRESSED) != 0 => {
                inflate(self.contents(section)).unwrap_or_default()
            }
            Some(section) => self.contents(section),
            None => &[],
        }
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
        self.section(".note.gnu.build-id").get(BUILD_ID_OFFSET..).filter(|id| id.len() > 1)
    }

    pub fn soname(&self) -> Option<&'static [u8]> {
        let section = self.header(".dynamic")?;
        let (words, _) = self.contents(section).as_chunks::<8>();
        let (entries, _) = words.as_chunks::<2>();
        let &[_, offset] = entries.iter().find(|[tag, _]| u64::from_le_bytes(*tag) == dynamic::DT_SONAME)?;
        let names = self.contents_at(section.sh_link as usize);
        names.get(u64::from_le_bytes(offset) as usize..).map(until_nul)
    }

    /// The functions in both symbol tables.
    pub fn functions(&self) -> impl Iterator<Item = Symbol> {
        let tables =
            self.sections.iter().filter(|section| matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM));
        tables.flat_map(|table| self.functions_in(table))
    }

    fn functions_in(&self, table: &SectionHeader) -> impl Iterator<Item = Symbol> + use<> {
        let entries = self.contents(table);
        let names = self.contents_at(table.sh_link as usize);
        let count = entries.len() / sym::sym64::SIZEOF_SYM;
        let symbols = Symtab::parse(entries, 0, count, LAYOUT).unwrap_or_default();
        symbols.iter().filter(is_defined_function).map(|entry| Symbol {
            address: entry.st_value,
            size: entry.st_size,
            is_exported: entry.st_bind() != sym::STB_LOCAL,
            is_resolver: entry.st_type() == sym::STT_GNU_IFUNC,
            name_onwards: names.get(entry.st_name..).unwrap_or_default(),
        })
    }
}

fn is_defined_function(entry: &sym::Sym) -> bool {
    entry.st_shndx != SHN_UNDEF as usize && matches!(entry.st_type(), sym::STT_FUNC | sym::STT_GNU_IFUNC)
}

fn inflate(section: &[u8]) -> Option<&'static [u8]> {
    let header = CompressionHeader::parse(section, 0, LAYOUT).ok()?;
    let packed = section.get(CompressionHeader::size(LAYOUT)..)?;
    let decoder: Box<dyn Read> = match header.ch_type {
        compression_header::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        ELFCOMPRESS_ZSTD => Box::new(ruzstd::decoding::StreamingDecoder::new(packed).ok()?),
        _ => return None,
    };
    if header.ch_size / GREATEST_COMPRESSION > packed.len() as u64 {
        return None;
    }
    let mut bytes = Vec::with_capacity(header.ch_size as usize);
    decoder.take(header.ch_size).read_to_end(&mut bytes).ok()?;
    Some(bytes.leak())
}
