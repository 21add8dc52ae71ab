//! A debugger's questions about its process, as the GDB manual's "General Query Packets" describes them.

use emumassif_syscalls::{Addr, Memory, Pid};
use zerocopy::{FromBytes, IntoBytes};

use super::Attendant;
use super::registers;
use super::requests::{DONE, UNSUPPORTED, extent, number};
use crate::live::packets::to_hex;

/// For debuggers' sake, glibc has this symbol describe `link_map.l_tls_modid` in three 32-bit words: its size, a
/// count, and its offset.
const MODULE_ID_DESCRIPTOR: &[u8] = b"_thread_db_link_map_l_tls_modid";
/// The program's own thread-local storage has this number.
const PROGRAM_MODULE_ID: u64 = 1;
/// The second word at a thread's FS base points to its dynamic thread vector.
const VECTOR_OFFSET: u64 = 8;
/// Each entry of that starts with the address of a module's storage. The one before the first has their number.
const VECTOR_ENTRY_BYTES: u64 = 16;
const UNALLOCATED: u64 = u64::MAX;

impl Attendant<'_> {
    /// `query` is the packet without its `q`.
    pub(super) fn answer_query(&mut self, query: &str) -> Option<Vec<u8>> {
        let debugger = self.clients.debugger.as_ref()?;
        let process = debugger.process;
        let (name, arguments) = query.split_once(':').unwrap_or((query, ""));
        let reply = match name {
            "Xfer" => return self.transfer(process, arguments),
            "C" => format!("QC{}", debugger.id_of(debugger.selected)),
            // The process was there before gdb, so quitting leaves it running.
            "Attached" => "1".to_owned(),
            "Symbol" => self.exchange_symbols(arguments)?,
            "GetTLSAddr" => format!("{:x}", self.thread_local_address(process, arguments)?.0),
            _ => UNSUPPORTED.to_owned(),
        };
        Some(reply.into())
    }

    /// Answers `OBJECT:read:ANNEX:OFFSET,LENGTH` with a piece of a document.
    fn transfer(&mut self, process: Pid, arguments: &str) -> Option<Vec<u8>> {
        let whole = match arguments.split(':').next()? {
            "features" => registers::description().into(),
            "auxv" => self.kernel.auxiliary_vector_of(process)?,
            "exec-file" => self.executable_of(process)?.into_os_string().into_encoded_bytes(),
            "siginfo" => {
                let fatal = self.clients.debugger.as_ref()?.fatal_signal();
                self.kernel.held_signal().or(fatal)?.as_bytes().to_vec()
            }
            "threads" => self.thread_list(process)?.into(),
            _ => return Some(UNSUPPORTED.into()),
        };
        let (offset, length) = extent(arguments.rsplit(':').next()?)?;
        let rest = whole.get(usize::try_from(offset).ok()?..).unwrap_or_default();
        Some(if rest.len() > length { [b"m", &rest[..length]].concat() } else { [b"l", rest].concat() })
    }

    fn thread_list(&self, process: Pid) -> Option<String> {
        let debugger = self.clients.debugger.as_ref()?;
        let mut list = "<threads>".to_owned();
        for thread in self.kernel.threads_of(process) {
            let name = as_attribute(self.kernel.name_of_thread(thread)?);
            let state =
                self.kernel.call_of_thread(thread).map(|call| format!("in {call}")).unwrap_or_default();
            list += &format!(r#"<thread id="{}" name="{name}">{state}</thread>"#, debugger.id_of(thread));
        }
        Some(list + "</threads>")
    }

    /// gdb offers to look symbols up whenever it has loaded some, and then sends `VALUE:NAME` for each that we ask for.
    fn exchange_symbols(&mut self, arguments: &str) -> Option<String> {
        let debugger = self.clients.debugger.as_mut()?;
        let (value, name) = arguments.split_once(':')?;
        if name.is_empty() {
            return Some(format!("qSymbol:{}", to_hex(MODULE_ID_DESCRIPTOR)));
        }
        debugger.module_id_descriptor = number(value).map(Addr);
        Some(DONE.to_owned())
    }

    /// Answers `THREAD,OFFSET,LINK_MAP` by glibc's layout. A static program has no link map.
    fn thread_local_address(&mut self, process: Pid, arguments: &str) -> Option<Addr> {
        let mut arguments = arguments.split(',');
        let thread_pointer = Addr(self.kernel.context_of(self.own_thread(arguments.next()?)?)?.fs_base);
        let offset = number(arguments.next()?)?;
        let link_map = Addr(number(arguments.next()?)?);
        let descriptor = self.clients.debugger.as_ref()?.module_id_descriptor;
        let find_storage = |memory: &mut Memory| {
            let mut module = PROGRAM_MODULE_ID;
            if !link_map.is_null() {
                let [_, _, field_offset]: [u32; 3] = inspect(memory, descriptor?)?;
                module = inspect(memory, link_map + u64::from(field_offset))?;
            }
            let vector = Addr(inspect(memory, thread_pointer + VECTOR_OFFSET)?);
            let modules: u64 = inspect(memory, vector - VECTOR_ENTRY_BYTES)?;
            let storage: u64 = inspect(memory, vector + module.checked_mul(VECTOR_ENTRY_BYTES)?)?;
            let exists = (1..=modules).contains(&module) && storage != UNALLOCATED && storage != 0;
            exists.then_some(Addr(storage))
        };
        Some(self.kernel.with_memory_of(process, find_storage)?? + offset)
    }
}

fn inspect<T: FromBytes>(memory: &Memory, address: Addr) -> Option<T> {
    T::read_from_bytes(&memory.inspect(address, size_of::<T>())).ok()
}

/// The guest's text as the value of an XML attribute, which can hold no control character.
fn as_attribute(text: &[u8]) -> String {
    let escape = |character: char| match character {
        '&' | '<' | '>' | '"' => format!("&#{};", u32::from(character)),
        '\u{fffe}' | '\u{ffff}' => "?".to_owned(),
        _ if character.is_control() => "?".to_owned(),
        _ => character.to_string(),
    };
    String::from_utf8_lossy(text).chars().map(escape).collect()
}
