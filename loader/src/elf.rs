//! ELF executables. Like Linux, we read the file header and what the program headers point to, and no sections.
//!
//! `Executable::parse` calls this.

use std::ops::Range;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{self, Header};
use goblin::elf::program_header::{self as ph, ProgramHeader};

use crate::{Error, PAGE_SIZE};

const HEADER_SIZE: u64 = 64;
const ADDRESS_LIMIT: u64 = 1 << 47;

/// Addresses are as linked; a position-independent file has a bias added to each.
#[derive(Debug, PartialEq)]
pub struct Elf {
    pub position_independent: bool,
    pub entry: u64,
    /// There is at least one.
    pub segments: Vec<Segment>,
    /// What the bias must be a multiple of.
    pub alignment: u64,
    pub interpreter: Option<Vec<u8>>,
    pub program_headers: u64,
    pub program_header_count: u16,
    pub executable_stack: bool,
    /// The x86-64 level that its notes require, from 1 to 4, or 0 if they do not say.
    pub isa_level: u32,
}

/// Whole pages to map. The first `file_bytes` come from the file, and the rest are zero.
#[derive(Debug, PartialEq)]
pub struct Segment {
    pub pages: Range<u64>,
    pub file_offset: u64,
    pub file_bytes: u64,
    /// Whether the page in which the file's bytes end must be cleared from there on.
    pub has_bss: bool,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
}

impl Elf {
    pub const PROGRAM_HEADER_SIZE: u64 = 56;

    pub(crate) fn parse(file: &[u8]) -> Result<Self, Error> {
        let header = parse_header(file)?;
        require(file, header.e_phoff, u64::from(header.e_phnum) * Self::PROGRAM_HEADER_SIZE)?;
        let layout = Ctx::new(Container::Big, Endian::Little);
        let headers = ProgramHeader::parse(file, header.e_phoff as usize, header.e_phnum.into(), layout)
            .map_err(|_| Error::Damaged("unreadable program headers"))?;
        let of_type = |kind| headers.iter().filter(move |entry| entry.p_type == kind);
        let loads = || of_type(ph::PT_LOAD).filter(|load| load.p_memsz > 0);

        let segments = loads().map(|load| Segment::new(file, load)).collect::<Result<Vec<_>, _>>()?;
        if segments.is_empty() {
            return Err(Error::Damaged("nothing to load"));
        }
        // The program headers' address is that of the segment which maps them, or 0 if none does.
        let mut program_headers = 0;
        for load in loads() {
            if let Some(offset) = header.e_phoff.checked_sub(load.p_offset)
                && offset < load.p_filesz
            {
                program_headers = load.p_vaddr + offset;
                break;
            }
        }
        let interpreter = match of_type(ph::PT_INTERP).next() {
            Some(entry) => Some(interpreter_path(file, entry)?),
            None => None,
        };
        let alignments = loads().map(|load| load.p_align).filter(|align| align.is_power_of_two());
        Ok(Self {
            position_independent: header.e_type == header::ET_DYN,
            entry: header.e_entry,
            segments,
            alignment: alignments.fold(PAGE_SIZE, u64::max),
            interpreter,
            program_headers,
            program_header_count: header.e_phnum,
            executable_stack: of_type(ph::PT_GNU_STACK).any(ProgramHeader::is_executable),
            isa_level: of_type(ph::PT_NOTE).filter_map(|notes| isa_level(file, notes)).max().unwrap_or(0),
        })
    }

    /// The pages from the lowest segment to the highest.
    pub fn extent(&self) -> Range<u64> {
        let start = self.segments.iter().map(|segment| segment.pages.start).min();
        let end = self.segments.iter().map(|segment| segment.pages.end).max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }
}

impl Segment {
    fn new(file: &[u8], load: &ProgramHeader) -> Result<Self, Error> {
        let end = load.p_vaddr.saturating_add(load.p_memsz);
        if end >= ADDRESS_LIMIT {
            return Err(Error::Damaged("a segment lies outside the address space"));
        }
        if load.p_filesz > load.p_memsz {
            return Err(Error::Damaged("a segment is larger in the file than in memory"));
        }
        // Whole pages are mapped, so this many bytes of the file come before the segment proper.
        let lead = load.p_vaddr % PAGE_SIZE;
        let (file_offset, file_bytes) = if load.p_filesz == 0 {
            (0, 0)
        } else if load.p_offset % PAGE_SIZE == lead {
            require(file, load.p_offset, load.p_filesz)?;
            (load.p_offset - lead, lead + load.p_filesz)
        } else {
            return Err(Error::Damaged("a segment is misaligned"));
        };
        Ok(Self {
            pages: load.p_vaddr - lead..end.next_multiple_of(PAGE_SIZE),
            file_offset,
            file_bytes,
            has_bss: load.p_memsz > load.p_filesz,
            readable: load.is_read(),
            writable: load.is_write(),
            executable: load.is_executable(),
        })
    }
}

fn parse_header(file: &[u8]) -> Result<Header, Error> {
    require(file, 0, HEADER_SIZE)?;
    let header = goblin::elf::Elf::parse_header(file).map_err(|_| Error::Damaged("unreadable ELF header"))?;
    if !matches!(header.e_machine, header::EM_X86_64 | header::EM_386) {
        return Err(Error::WrongMachine(header::machine_to_str(header.e_machine)));
    }
    if header.e_machine == header::EM_386 || header.e_ident[header::EI_CLASS] != header::ELFCLASS64 {
        return Err(Error::ThirtyTwoBit);
    }
    match header.e_type {
        header::ET_EXEC | header::ET_DYN if u64::from(header.e_phentsize) == Elf::PROGRAM_HEADER_SIZE => {
            Ok(header)
        }
        header::ET_REL => Err(Error::NotAProgram("object file")),
        header::ET_CORE => Err(Error::NotAProgram("core dump")),
        _ => Err(Error::Damaged("unknown file type or program header size")),
    }
}

fn interpreter_path(file: &[u8], entry: &ProgramHeader) -> Result<Vec<u8>, Error> {
    require(file, entry.p_offset, entry.p_filesz)?;
    match std::ffi::CStr::from_bytes_until_nul(&file[entry.file_range()]) {
        Ok(path) if !path.is_empty() => Ok(path.to_bytes().to_vec()),
        _ => Err(Error::Damaged("the interpreter's name is malformed")),
    }
}

/// Looks for `GNU_PROPERTY_X86_ISA_1_NEEDED`, which has a bit for each level.
fn isa_level(file: &[u8], notes: &ProgramHeader) -> Option<u32> {
    const NT_GNU_PROPERTY_TYPE_0: u32 = 5;
    const GNU_PROPERTY_X86_ISA_1_NEEDED: u32 = 0xc000_8002;
    const OWNER_SIZE: u32 = b"GNU\0".len() as u32;
    const LEVEL_BITS: u32 = 0b1111;
    const MOST_WORDS: usize = 1024;

    let start = notes.p_offset as usize;
    let end = notes.p_offset.checked_add(notes.p_filesz)? as usize;
    let (words, _) = file.get(start..end)?.as_chunks();
    let words: Vec<u32> = words.iter().take(MOST_WORDS).map(|&word| u32::from_le_bytes(word)).collect();
    // Linkers put the one property note in a segment of its own.
    let [OWNER_SIZE, _size, NT_GNU_PROPERTY_TYPE_0, _owner, ref properties @ ..] = words[..] else {
        return None;
    };
    let mut rest = properties;
    while let [kind, size, values @ ..] = rest {
        if *kind == GNU_PROPERTY_X86_ISA_1_NEEDED {
            let levels = values.first()? & LEVEL_BITS;
            return Some(u32::BITS - levels.leading_zeros());
        }
        // Each property's data is padded to 8 bytes, which is two words.
        rest = values.get(size.div_ceil(8) as usize * 2..)?;
    }
    None
}

/// Checks that the file has `length` bytes at `offset`.
fn require(file: &[u8], offset: u64, length: u64) -> Result<(), Error> {
    let actual = file.len() as u64;
    let needed = offset.saturating_add(length);
    if actual < needed {
        return Err(Error::Truncated { actual, needed });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offset of `e_machine` in the file header.
    const E_MACHINE: usize = 18;

    /// A static program with one segment: 0x100 bytes of file and 0x2000 of memory, at 0x400000.
    fn program() -> Vec<u8> {
        let mut file = vec![0; 0x100];
        let mut put = |at: usize, bytes: &[u8]| file[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, b"\x7fELF\x02\x01\x01"); // e_ident
        put(16, &header::ET_EXEC.to_le_bytes()); // e_type
        put(E_MACHINE, &header::EM_X86_64.to_le_bytes());
        put(20, &[1]); // e_version
        put(24, &0x400078_u64.to_le_bytes()); // e_entry
        put(32, &HEADER_SIZE.to_le_bytes()); // e_phoff
        put(54, &[Elf::PROGRAM_HEADER_SIZE as u8]); // e_phentsize
        put(56, &[1]); // e_phnum
        put(64, &ph::PT_LOAD.to_le_bytes()); // p_type
        put(68, &(ph::PF_R | ph::PF_W).to_le_bytes()); // p_flags
        put(80, &0x400000_u64.to_le_bytes()); // p_vaddr
        put(96, &0x100_u64.to_le_bytes()); // p_filesz
        put(104, &0x2000_u64.to_le_bytes()); // p_memsz
        file
    }

    #[test]
    fn a_segment_covers_whole_pages() {
        let elf = Elf::parse(&program()).unwrap();
        assert_eq!((elf.entry, elf.program_headers, elf.extent()), (0x400078, 0x400040, 0x400000..0x402000));
        let segment = &elf.segments[0];
        assert_eq!((segment.file_bytes, segment.has_bss, segment.writable), (0x100, true, true));
    }

    #[test]
    fn every_truncation_is_reported() {
        let file = program();
        for length in 4..file.len() {
            assert!(matches!(Elf::parse(&file[..length]), Err(Error::Truncated { .. })), "at {length}");
        }
    }

    #[test]
    fn other_machines_are_named() {
        let mut file = program();
        file[E_MACHINE] = header::EM_AARCH64 as u8;
        assert_eq!(Elf::parse(&file), Err(Error::WrongMachine("AARCH64")));
        file[E_MACHINE] = header::EM_386 as u8;
        assert_eq!(Elf::parse(&file), Err(Error::ThirtyTwoBit));
    }

    #[test]
    fn a_damaged_header_never_yields_a_segment_out_of_bounds() {
        for (at, value) in (4..120).flat_map(|at| [(at, 0), (at, 0x80), (at, 0xff)]) {
            let mut file = program();
            file[at] = value;
            for segment in Elf::parse(&file).map(|elf| elf.segments).unwrap_or_default() {
                assert!(segment.file_offset + segment.file_bytes <= file.len() as u64);
                assert!(segment.pages.end <= ADDRESS_LIMIT);
            }
        }
    }
}
