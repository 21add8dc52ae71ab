//! The sections and symbols of an ELF file. A damaged part reads as a missing one.

use std::io::Read;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::compression_header::{self, CompressionHeader};
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::section_header::{SHF_COMPRESSED, SHN_UNDEF, SHT_DYNSYM, SHT_NOBITS, SHT_SYMTAB};
use goblin::elf::{ProgramHeader, SectionHeader, Symtab, dynamic, sym};

use emumassif_syscalls::PAGE_SIZE;

pub type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

const LAYOUT: Ctx = Ctx { container: Container::Big, le: Endian::Little };
const COMPRESSED_WITH_ZSTD: u32 = 2;

pub struct Elf {
    bytes: &'static [u8],
    segments: Vec<ProgramHeader>,
    sections: Vec<SectionHeader>,
    section_names: &'static [u8],
}

/// A function that a symbol table defines.
pub struct Symbol {
    pub address: u64,
    pub size: u64,
    /// Global or weak.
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
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, std::ffi::CStr::to_bytes)
}

impl Elf {
    pub(super) fn parse(file: memmap2::Mmap) -> Option<Self> {
        let header = goblin::elf::Elf::parse_header(&file)
            .ok()
            .filter(|header| header.container().ok() == Some(Container::Big))?;
        let bytes: &'static [u8] = Box::leak(Box::new(file));
        let segments = ProgramHeader::parse(bytes, header.e_phoff as usize, header.e_phnum.into(), LAYOUT)
            .unwrap_or_default();
        let sections = SectionHeader::parse(bytes, header.e_shoff as usize, header.e_shnum.into(), LAYOUT)
            .unwrap_or_default();
        let elf = Self { bytes, segments, sections, section_names: &[] };
        Some(Self { section_names: elf.contents_at(header.e_shstrndx.into()), ..elf })
    }

    /// The linked address of the executable page at this offset in the file.
    pub(super) fn address_of_code(&self, offset: u64) -> Option<u64> {
        let holds = |load: &&ProgramHeader| {
            (load.p_offset / PAGE_SIZE * PAGE_SIZE..load.p_offset.saturating_add(load.p_filesz))
                .contains(&offset)
        };
        let load =
            self.segments.iter().filter(|load| load.p_type == PT_LOAD && load.is_executable()).find(holds)?;
        Some(load.p_vaddr.wrapping_sub(load.p_offset).wrapping_add(offset))
    }

    /// The file's bytes from a linked address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'static [u8] {
        let within = |load: &ProgramHeader| {
            self.bytes
                .get(load.p_offset as usize..)?
                .get(address.checked_sub(load.p_vaddr)? as usize..load.p_filesz as usize)
        };
        self.segments.iter().filter(|load| load.p_type == PT_LOAD).find_map(within).unwrap_or_default()
    }

    fn contents(&self, section: &SectionHeader) -> &'static [u8] {
        let size = if section.sh_type == SHT_NOBITS { 0 } else { section.sh_size as usize };
        self.bytes.get(section.sh_offset as usize..).and_then(|rest| rest.get(..size)).unwrap_or_default()
    }

    fn contents_at(&self, index: usize) -> &'static [u8] {
        self.sections.get(index).map_or(&[], |section| self.contents(section))
    }

    fn header(&self, name: &str) -> Option<&SectionHeader> {
        let is_named = |section: &&SectionHeader| {
            self.section_names.get(section.sh_name..).map(until_nul) == Some(name.as_bytes())
        };
        self.sections.iter().filter(|section| section.sh_type != SHT_NOBITS).find(is_named)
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

    pub fn reader(&self, name: &str) -> Reader {
        Reader::new(self.section(name), gimli::LittleEndian)
    }

    pub(super) fn checksum(&self) -> u32 {
        let mut crc = flate2::Crc::new();
        crc.update(self.bytes);
        crc.sum()
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        // After the note's three-word header and its owner, "GNU".
        self.section(".note.gnu.build-id").get(16..).filter(|id| id.len() > 1)
    }

    pub fn soname(&self) -> Option<&'static [u8]> {
        let section = self.header(".dynamic")?;
        let words = self
            .contents(section)
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word))
            .collect::<Vec<_>>();
        let &[_, offset] = words.as_chunks().0.iter().find(|[tag, _]| *tag == dynamic::DT_SONAME)?;
        self.contents_at(section.sh_link as usize).get(offset as usize..).map(until_nul)
    }

    /// The functions in both symbol tables.
    pub fn functions(&self) -> impl Iterator<Item = Symbol> {
        let tables =
            self.sections.iter().filter(|section| matches!(section.sh_type, SHT_SYMTAB | SHT_DYNSYM));
        tables.flat_map(|table| {
            let (entries, names) = (self.contents(table), self.contents_at(table.sh_link as usize));
            let table =
                Symtab::parse(entries, 0, entries.len() / sym::sym64::SIZEOF_SYM, LAYOUT).unwrap_or_default();
            let defined = table.iter().filter(|entry| entry.st_shndx != SHN_UNDEF as usize);
            defined.filter(|entry| matches!(entry.st_type(), sym::STT_FUNC | sym::STT_GNU_IFUNC)).map(
                |entry| Symbol {
                    address: entry.st_value,
                    size: entry.st_size,
                    is_exported: entry.st_bind() != sym::STB_LOCAL,
                    is_resolver: entry.st_type() == sym::STT_GNU_IFUNC,
                    name_onwards: names.get(entry.st_name..).unwrap_or_default(),
                },
            )
        })
    }
}

fn inflate(section: &[u8]) -> Option<&'static [u8]> {
    let header = CompressionHeader::parse(section, 0, LAYOUT).ok()?;
    let packed = section.get(CompressionHeader::size(LAYOUT)..)?;
    let decoder: Box<dyn Read> = match header.ch_type {
        compression_header::ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        COMPRESSED_WITH_ZSTD => Box::new(ruzstd::decoding::StreamingDecoder::new(packed).ok()?),
        _ => return None,
    };
    // The header's size may be a lie, and no debug information shrinks a thousandfold.
    let size = Some(header.ch_size).filter(|&size| size / 1000 <= packed.len() as u64)?;
    let mut bytes = Vec::with_capacity(size as usize);
    decoder.take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes.leak())
}
