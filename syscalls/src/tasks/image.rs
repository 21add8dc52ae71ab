//! Puts a program, its dynamic linker and its stack into an empty address space.

use emumassif_loader::{self as loader, Elf, Executable, Segment, StackContents, auxv};

use super::Resource;
use super::exec::Refusal;
use crate::abi::{Addr, Context, Errno, Fd, FileKind, OpenFlags, PAGE_SIZE, Prot};
use crate::files::AtFlags;
use crate::host::HostFd;
use crate::memory::{ADDRESS_LIMIT, Label, Layout, Mapping, Source};
use crate::{Event, Kernel, cpu_model};

/// Where Valgrind puts a position-independent program, so that addresses in profiles look alike.
const PROGRAM_BASE: u64 = 0x10_8000;
/// The bounds on the main stack's size; the upper one stands in for "unlimited".
const STACK_SIZES: (u64, u64) = (512 << 10, 16 << 30);

/// An executable file, opened.
pub(super) struct Binary {
    fd: HostFd,
    /// Absolute, with links resolved.
    pub path: Vec<u8>,
}

impl Binary {
    pub fn find(k: &mut Kernel, directory: Fd, path: &[u8], flags: AtFlags) -> Result<Self, Errno> {
        let location = k.locate(directory, path, flags)?;
        if k.stat(&location)?.kind() != FileKind::Regular {
            return Err(Errno::EACCES);
        }
        let host = location.host_path().ok_or(Errno::EACCES)?;
        host.check_access(1)?;
        let fd = host.open(OpenFlags::RDONLY, 0)?;
        k.memory.before_file_access(fd.metadata()?.key);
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

pub(super) struct Strings<'a> {
    pub path: &'a [u8],
    pub arguments: &'a [Vec<u8>],
    pub environment: &'a [Vec<u8>],
}

/// Returns the registers to start with.
pub(super) fn load(
    k: &mut Kernel,
    (binary, elf): (&Binary, &Elf),
    linker: Option<(&Binary, &Elf)>,
    strings: &Strings,
) -> Result<Context, Errno> {
    let bias = map_elf(k, binary, elf, Some(PROGRAM_BASE))?;
    let (linker_bias, entry) = match linker {
        Some((binary, elf)) => map_elf(k, binary, elf, None).map(|bias| (bias, bias + elf.entry))?,
        None => (Addr::NULL, bias + elf.entry),
    };

    let credentials = &k.process().inherited.credentials;
    let auxv = [
        (auxv::HWCAP, cpu_model::BASIC_FEATURES.into()),
        (auxv::PAGESZ, PAGE_SIZE),
        (auxv::CLKTCK, 100),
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
    ];
    let mut random = [0; 16];
    k.random.fill(&mut random);
    let Strings { path, arguments, environment } = *strings;
    let stack = StackContents { arguments, environment, path, random, auxv: &auxv }.lay_out(ADDRESS_LIMIT.0);

    let mut prot = Prot::READ_WRITE;
    prot.set(Prot::EXEC, elf.executable_stack);
    let bottom = stack_bottom(k.limit(Resource::STACK)).min(Addr(stack.pointer).page_start());
    // Linux would map the rest only as the stack grows, so only the first pages are reported.
    let mapping = Mapping::anonymous(prot).labelled(Label::Stack);
    k.memory.map(bottom..ADDRESS_LIMIT, mapping)?;
    k.report(Event::Mapped {
        space: k.memory.current(),
        range: Addr(stack.pointer).page_start()..ADDRESS_LIMIT,
        code: None,
    });
    k.memory.write_bytes(Addr(stack.pointer), &stack.bytes)?;
    let auxv = (stack.auxv.start - stack.pointer) as usize..(stack.auxv.end - stack.pointer) as usize;
    *k.memory.layout() = Layout {
        heap_end: Layout::HEAP_START,
        arguments: Addr(stack.arguments.start)..Addr(stack.arguments.end),
        environment: Addr(stack.environment.start)..Addr(stack.environment.end),
        auxv: stack.bytes[auxv].to_vec(),
        stack_pointer: Addr(stack.pointer),
    };
    Ok(Context::at_entry(entry.0, stack.pointer))
}

/// The main stack is mapped whole from the start, since untouched pages cost nothing.
pub(super) fn stack_bottom(limit: u64) -> Addr {
    (ADDRESS_LIMIT - limit.clamp(STACK_SIZES.0, STACK_SIZES.1)).page_up()
}

/// Returns the bias: what was added to the file's addresses.
fn map_elf(k: &mut Kernel, binary: &Binary, elf: &Elf, preferred: Option<u64>) -> Result<Addr, Errno> {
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
    let (start, end) = (bias + segment.pages.start, bias + segment.pages.end);
    let file_end = start + segment.file_bytes;
    if file_end > start {
        let pages = k.memory.pages_of(&binary.fd, &binary.path, false)?;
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
