//! Tells a runtime's own requests for random bytes and the date from the program's. The session asks at each such syscall.
//!
//! glibc, CPython and Go make these in every run, for hash seeds and bookkeeping, and they must not keep it from
//! repeating. libuuid makes the very same call for an identifier. So whatever is not known for sure is the program's.

use emumassif_syscalls::{Addr, InputRequest, Memory};

use crate::stacks::{Cursor, Frames};
use crate::symbols::{Module, Modules};

/// glibc asks for one word, for `malloc`'s check of double frees and for temporary names.
const GLIBC_WORD_BYTES: u64 = 8;
const TEMPORARY_NAME_FUNCTION: &[u8] = b"__gen_tempname";
const PYTHON_HASH_SECRET_BYTES: u64 = 24;
/// The state of the `random` module's Mersenne Twister.
const PYTHON_TWISTER_BYTES: u64 = 624 * 4;
/// CPython has had a mimalloc of its own since 3.13, which takes a key as the process loads.
const MIMALLOC_KEY_BYTES: u64 = 32;
/// A local variable of the function that asks starts within this distance of its stack pointer.
const LOCALS_REACH: u64 = 512;

/// The requests that a runtime makes only once, and that one address space has seen.
#[derive(Clone, Copy, Default)]
pub struct RuntimeRequests {
    has_keyed_mimalloc: bool,
    has_set_up_time_module: bool,
}

/// A thread that has stopped at a syscall.
pub struct Requester<'a> {
    pub at: Cursor,
    pub memory: &'a Memory,
    pub modules: &'a Modules,
    pub frames: &'a mut Frames,
}

impl Requester<'_> {
    /// The frame that called the syscall's wrapper, and its module.
    fn caller(&mut self) -> Option<(Cursor, Module)> {
        let caller = self.frames.caller_of(self.modules, self.memory, self.at)?;
        Some((caller, self.modules.find(caller.at)?))
    }

    fn is_malloc_key(&self, buffer: Addr) -> bool {
        let Some(module) = self.modules.find(self.at.at) else { return false };
        if is_shared_glibc(module) {
            module.extent().contains(&buffer)
        } else {
            address_of(module, "tcache_key") == Some(buffer)
        }
    }

    /// Go's collector notes the date of each cycle. Its clock runs on another stack, but keeps frame pointers.
    fn is_go_collector(&self) -> bool {
        const FRAMES_OF_CLOCK: usize = 3;
        let Some(module) = self.modules.find(self.at.at) else { return false };
        let Some(tables) = module.object.go_tables() else { return false };
        let word_at = |address| self.memory.peek_in_page(address).map(u64::from_le_bytes).map(Addr);
        let frames = std::iter::successors(Some(self.at.bp), |&frame| word_at(frame));
        let callers =
            frames.take(FRAMES_OF_CLOCK).filter_map(|frame| word_at(frame + size_of::<Addr>() as u64));
        callers
            .filter_map(|caller| tables.function_at(module.linked(caller)))
            .any(|function| function.name() == b"runtime.gcMarkTermination")
    }
}

impl RuntimeRequests {
    pub fn is_own(&mut self, request: InputRequest, mut from: Requester) -> bool {
        match request {
            InputRequest::RandomBytes { buffer, length: GLIBC_WORD_BYTES } if from.is_malloc_key(buffer) => {
                true
            }
            InputRequest::RandomBytes { buffer, length } => {
                from.caller().is_some_and(|(caller, module)| self.is_seed(buffer, length, caller, module))
            }
            // Python imports `time` as it starts, and that finds this year's time zones.
            InputRequest::Seconds => {
                from.caller().is_some_and(|(_, module)| is_cpython(module))
                    && !std::mem::replace(&mut self.has_set_up_time_module, true)
            }
            InputRequest::Date => from.is_go_collector(),
        }
    }

    /// `os.getrandom` may ask for any length, but its buffer is on the heap.
    fn is_seed(&mut self, buffer: Addr, length: u64, caller: Cursor, module: Module) -> bool {
        let is_local = (caller.sp..caller.sp + LOCALS_REACH).contains(&buffer);
        match length {
            GLIBC_WORD_BYTES => is_local && makes_temporary_names(module, caller.at),
            PYTHON_HASH_SECRET_BYTES => address_of(module, "_Py_HashSecret") == Some(buffer),
            PYTHON_TWISTER_BYTES => is_local && is_cpython(module),
            MIMALLOC_KEY_BYTES => {
                is_local
                    && address_of(module, "Py_GetConstant").is_some()
                    && !std::mem::replace(&mut self.has_keyed_mimalloc, true)
            }
            _ => false,
        }
    }
}

fn address_of(module: Module, symbol: &str) -> Option<Addr> {
    Some(module.loaded(module.object.elf()?.address_of(symbol)?))
}

fn is_cpython(module: Module) -> bool {
    address_of(module, "Py_Initialize").is_some()
}

fn is_shared_glibc(module: Module) -> bool {
    module.object.elf().is_some_and(|elf| elf.soname() == Some(b"libc.so.6"))
}

fn makes_temporary_names(module: Module, code: Addr) -> bool {
    let Some(elf) = module.object.elf() else { return false };
    let mut around = elf.functions().filter(|function| function.range().contains(&module.linked(code)));
    is_shared_glibc(module) || around.any(|function| function.name() == TEMPORARY_NAME_FUNCTION)
}
