//! Puts a program, its dynamic linker and its stack into an empty address space, for `execve`.

use emumassif_loader::{self as loader, Elf, Executable, Segment, StackContents, auxv};

use super::Resource;
use super::exec::Refusal;
use crate::abi::{Addr, Context, Errno, Fd, FileKind, OpenFlags, PAGE_SIZE, Prot};
use crate::files::AtFlags;
use crate::host::{HostFd, HostPath};
use crate::memory::{ADDRESS_LIMIT, FileUse, Label, Layout, Mapping, Source};
use crate::{Event, Kernel, cpu_model};

/// Where Valgrind puts a position-independent program, so that addresses in profiles look alike.
const PROGRAM_BASE: u64 = 0x10_8000;
const SMALLEST_STACK: u64 = 512 << 10;
/// This size also stands in for an unlimited stack.
const LARGEST_STACK: u64 = 16 << 30;
/// The rate of the clock that `times` reads.
const TICKS_PER_SECOND: u64 = 100;

/// An executable file, opened.
pub(super) struct Binary {
    fd: HostFd,
    /// The path is absolute, with its links resolved.
    pub path: Vec<u8>,
}

impl Binary {
    pub fn find(k: &mut Kernel, directory: Fd, path: &[u8], flags: AtFlags) -> Result<Self, Errno> {
        let location = k.locate(directory, path, flags)?;
        if k.stat(&location)?.kind() != FileKind::Regular {
            return Err(Errno::EACCES);
        }
        let host = location.host_path().ok_or(Errno::EACCES)?;
        host.check_access(HostPath::X_OK)?;
        k.fill_file(&host)?;
        let fd = host.open(OpenFlags::RDONLY, 0)?;
        Ok(Self { fd, path: location.path })
    }

    pub fn parse(&self) -> Result<Executable, Refusal> {
        Executable::parse(&self.fd.map()?).map_err(|error| Refusal {
            errno: Errno::ENOEXEC,
            reason: error.to_string(),
            is_our_limit: matches!(error, loader::Error::ThirtyTwoBit | loader::Error::WrongMachine(_)),
        })
    }
}

/// A program or a dynamic linker, opened and parsed.
pub(super) struct ParsedBinary {
    pub binary: Binary,
    pub elf: Elf,
}

impl ParsedBinary {
    /// Whether it says that it was built for x86-64-v3 or higher.
    pub fn needs_v3(&self) -> bool {
        self.elf.isa_level >= 3
    }
}

/// The text that goes on a new program's stack.
pub(super) struct Strings<'a> {
    pub path: &'a [u8],
    pub arguments: &'a [Vec<u8>],
    pub environment: &'a [Vec<u8>],
}

/// Returns the registers to start with.
pub(super) fn load(
    k: &mut Kernel,
    main: &ParsedBinary,
    linker: Option<&ParsedBinary>,
    strings: &Strings,
) -> Result<Context, Errno> {
    let bias = map_elf(k, main, Some(PROGRAM_BASE))?;
    let mut entry = bias + main.elf.entry;
    let mut linker_bias = Addr::NULL;
    if let Some(linker) = linker {
        linker_bias = map_elf(k, linker, None)?;
        entry = linker_bias + linker.elf.entry;
    }
    let auxv = auxiliary_vector(k, &main.elf, bias, linker_bias);
    let stack_pointer = map_stack(k, strings, &auxv, main.elf.executable_stack)?;
    Ok(Context::at_entry(entry.0, stack_pointer.0))
}

/// The entries of the auxiliary vector that do not point into the stack.
fn auxiliary_vector(k: &Kernel, elf: &Elf, bias: Addr, linker_bias: Addr) -> Vec<(u64, u64)> {
    let credentials = &k.process().inherited.credentials;
    vec![
        (auxv::HWCAP, cpu_model::BASIC_FEATURES.into()),
        (auxv::PAGESZ, PAGE_SIZE),
        (auxv::CLKTCK, TICKS_PER_SECOND),
        (auxv::PHDR, (bias + elf.program_headers).0),
        (auxv::PHENT, Elf::PROGRAM_HEADER_SIZE),
        (auxv::PHNUM, elf.program_header_count.into()),
        (auxv::BASE, linker_bias.0),
        (auxv::FLAGS, 0),
        (auxv::ENTRY, (bias + elf.entry).0),
        (auxv::UID, credentials.user.real.into()),
        (auxv::EUID, credentials.user.effective.into()),
        (auxv::GID, credentials.group.real.into()),
        (auxv::EGID, credentials.group.effective.into()),
        (auxv::SECURE, 0),
    ]
}

/// Maps and fills the main stack. Returns the stack pointer.
fn map_stack(
    k: &mut Kernel,
    strings: &Strings,
    auxv: &[(u64, u64)],
    is_executable: bool,
) -> Result<Addr, Errno> {
    let mut random = [0; 16];
    k.random.fill_hash_seed(&mut random);
    let Strings { path, arguments, environment } = *strings;
    let stack = StackContents { arguments, environment, path, random, auxv }.lay_out(ADDRESS_LIMIT.0);
    let stack_pointer = Addr(stack.pointer);

    let mut prot = Prot::READ_WRITE;
    prot.set(Prot::EXEC, is_executable);
    let bottom = stack_bottom(k.limit(Resource::STACK)).min(stack_pointer.page_start());
    k.memory.map(bottom..ADDRESS_LIMIT, Mapping::anonymous(prot).labelled(Label::Stack))?;
    // Linux would map the rest only as the stack grows, so only the first pages are reported.
    let in_use = stack_pointer.page_start()..ADDRESS_LIMIT;
    k.report(Event::Mapped { space: k.memory.current(), range: in_use, backing: None, code: None });
    k.memory.write_bytes(stack_pointer, &stack.bytes)?;
    let auxv = (stack.auxv.start - stack.pointer) as usize..(stack.auxv.end - stack.pointer) as usize;
    *k.memory.layout() = Layout {
        heap_end: Layout::HEAP_START,
        arguments: Addr(stack.arguments.start)..Addr(stack.arguments.end),
        environment: Addr(stack.environment.start)..Addr(stack.environment.end),
        auxv: stack.bytes[auxv].to_vec(),
        stack_pointer,
    };
    Ok(stack_pointer)
}

/// The main stack is mapped whole from the start, since untouched pages cost nothing.
pub(super) fn stack_bottom(limit: u64) -> Addr {
    (ADDRESS_LIMIT - limit.clamp(SMALLEST_STACK, LARGEST_STACK)).page_up()
}

/// Returns the bias: what was added to the file's addresses.
fn map_elf(k: &mut Kernel, file: &ParsedBinary, preferred: Option<u64>) -> Result<Addr, Errno> {
    let ParsedBinary { binary, elf } = file;
    let extent = elf.extent();
    let bias = match preferred {
        _ if !elf.position_independent => Addr::NULL,
        Some(base) => Addr(base.next_multiple_of(elf.alignment)) - extent.start,
        None => k.memory.find_room(extent.end - extent.start, elf.alignment)? - extent.start,
    };
    if !k.memory.is_free(bias + extent.start..bias + extent.end) {
        return Err(Errno::ENOMEM);
    }
    for segment in &elf.segments {
        map_segment(k, binary, segment, bias)?;
    }
    Ok(bias)
}

fn map_segment(k: &mut Kernel, binary: &Binary, segment: &Segment, bias: Addr) -> Result<(), Errno> {
    let mut prot = Prot::empty();
    prot.set(Prot::READ, segment.readable);
    prot.set(Prot::WRITE, segment.writable);
    prot.set(Prot::EXEC, segment.executable);
    let start = bias + segment.pages.start;
    let end = bias + segment.pages.end;
    let file_end = start + segment.file_bytes;
    if file_end > start {
        let pages = k.memory.pages_of(&binary.fd, &binary.path, FileUse::Private)?;
        let source = Source { pages, origin: start - segment.file_offset, shared: false, may_write: true };
        k.map(start..file_end.page_up(), Mapping::of(source, prot))?;
        if segment.has_bss && segment.writable {
            k.memory.write_bytes(file_end, &vec![0; (file_end.page_up() - file_end) as usize])?;
        }
    }
    if file_end.page_up() < end {
        k.map(file_end.page_up()..end, Mapping::anonymous(prot))?;
    }
    Ok(())
}
