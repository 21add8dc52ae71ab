//! Valgrind's client requests, by the numbers in valgrind.h.

use emumassif_syscalls::{Addr, Errno, Memory, Registers};
use rustc_hash::FxHashMap;

use super::duty::Duty;
use super::live_blocks::{BlockOwner, LiveBlock};
use super::monitor::MonitorCommand;
use super::recorder::Recorder;
use super::{LARGEST_BLOCK, printf};
use crate::profile::Block;
use crate::stacks::Cursor;

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const MONITOR_COMMAND: u64 = 0x1202;
const MALLOCLIKE_BLOCK: u64 = 0x1301;
const FREELIKE_BLOCK: u64 = 0x1302;
const RESIZEINPLACE_BLOCK: u64 = 0x130b;
const PRINTF: u64 = 0x1403;
const PRINTF_BACKTRACE: u64 = 0x1404;
/// Memcheck's requests start at its initials, shifted.
const MEMCHECK: u64 = 0x4d43_0000;
pub const DO_LEAK_CHECK: u64 = MEMCHECK + 6;
pub const COUNT_LEAKS: u64 = MEMCHECK + 7;
pub const COUNT_LEAK_BLOCKS: u64 = MEMCHECK + 12;

pub struct Request<'a> {
    pub code: u64,
    pub arguments: [u64; 5],
    pub regs: &'a Registers,
}

impl<'a> Request<'a> {
    /// RAX points to it.
    pub(super) fn read(regs: &'a Registers, memory: &mut Memory) -> Result<Self, Errno> {
        let [code, arguments @ ..]: [u64; 6] = memory.read(Addr(regs.rax).into())?;
        Ok(Self { code, arguments, regs })
    }

    pub fn from(&self) -> Cursor {
        Cursor::new(self.regs)
    }
}

pub struct Answer {
    /// With `None`, the guest keeps its default.
    pub value: Option<u64>,
    pub duties: Vec<Duty>,
}

impl Answer {
    pub fn of(value: u64) -> Self {
        Self { value: Some(value), duties: Vec::new() }
    }
}

/// The blocks that the guest has announced.
#[derive(Clone, Default)]
pub struct Requests {
    /// Several may share an address, and then the newest is freed first.
    blocks: FxHashMap<Addr, Vec<LiveBlock>>,
}

impl Requests {
    /// Fails if something that the request points to cannot be read.
    pub fn answer(
        &mut self,
        request: &Request,
        memory: &mut Memory,
        recorder: &Recorder,
        counts_blocks: bool,
    ) -> Result<Answer, Errno> {
        let Request { code, arguments: [first, second, third, ..], .. } = *request;
        let mut answer = Answer::of(0);
        match code {
            RUNNING_ON_VALGRIND => answer.value = Some(1),
            MONITOR_COMMAND => {
                let line = printf::read_text(memory, Addr(first))?;
                answer.duties.push(MonitorCommand::parse(&line).map_or_else(Duty::Warn, Duty::Write));
            }
            PRINTF | PRINTF_BACKTRACE => {
                let text = printf::format(Addr(first), Addr(second), memory)?;
                let mut stack = Vec::new();
                if code == PRINTF_BACKTRACE {
                    stack = recorder.scene.backtrace(memory, recorder.from);
                }
                answer.value = Some(text.len() as u64);
                answer.duties.push(Duty::Print { text, stack });
            }
            MALLOCLIKE_BLOCK if counts_blocks => self.allocate(Addr(first), second, memory, recorder),
            FREELIKE_BLOCK if counts_blocks => self.release(Addr(first), memory, recorder),
            RESIZEINPLACE_BLOCK if counts_blocks => {
                self.release(Addr(first), memory, recorder);
                self.allocate(Addr(first), third, memory, recorder);
            }
            DO_LEAK_CHECK | COUNT_LEAKS | COUNT_LEAK_BLOCKS => {
                let text = "the program asks for a leak check, and is told of no leaks; give --leak-check=full to make it";
                answer.duties.push(Duty::WarnOnce(text.to_owned()));
            }
            _ => answer.value = None,
        }
        Ok(answer)
    }

    fn allocate(&mut self, address: Addr, size: u64, memory: &Memory, recorder: &Recorder) {
        if size >= LARGEST_BLOCK {
            return;
        }
        let block = Block { site: recorder.site(memory), requested: size, usable: size };
        let new = LiveBlock { id: recorder.new_id(), address, block };
        recorder.allocated(memory, new);
        self.blocks.entry(address).or_default().push(new);
    }

    fn release(&mut self, address: Addr, memory: &Memory, recorder: &Recorder) {
        let Some(blocks) = self.blocks.get_mut(&address) else { return };
        if let Some(old) = blocks.pop() {
            recorder.released(memory, old);
        }
        if blocks.is_empty() {
            self.blocks.remove(&address);
        }
    }
}

impl BlockOwner for Requests {
    fn visit_blocks(&self, visit: &mut dyn FnMut(LiveBlock)) {
        self.blocks.values().flatten().copied().for_each(visit);
    }
}
