//! Valgrind's client requests, by the numbers in valgrind.h.

use emumassif_syscalls::{Addr, Errno, Memory};
use rustc_hash::FxHashMap;

use super::recorder::Recorder;
use crate::profile::{Block, Measure};

const RUNNING_ON_VALGRIND: u64 = 0x1001;
const MONITOR_COMMAND: u64 = 0x1202;
const MALLOCLIKE_BLOCK: u64 = 0x1301;
const FREELIKE_BLOCK: u64 = 0x1302;
const RESIZEINPLACE_BLOCK: u64 = 0x130b;
const PRINTF: u64 = 0x1403;
const PRINTF_BACKTRACE: u64 = 0x1404;
const LONGEST_TEXT: usize = 1 << 16;

pub enum Answer {
    /// The guest keeps its default.
    Unhandled,
    Value(u64),
    Print {
        text: String,
        with_backtrace: bool,
    },
    Monitor(String),
}

/// The blocks that the guest has announced. Two may share an address, and the newer goes first.
#[derive(Clone, Default)]
pub struct Requests(FxHashMap<Addr, Vec<Block>>);

impl Requests {
    pub fn answer(
        &mut self,
        request: Addr,
        memory: &mut Memory,
        recorder: &mut Recorder,
    ) -> Result<Answer, Errno> {
        let [code, first, second, third]: [u64; 4] = memory.read(request.into())?;
        let text = |memory: &mut Memory| {
            memory
                .read_string(Addr(first), LONGEST_TEXT)
                .map(|text| String::from_utf8_lossy(&text).into_owned())
        };
        let counts_blocks = recorder.books.profile.settings().measure == Measure::Blocks;
        let (frees, size) = match code {
            RUNNING_ON_VALGRIND => return Ok(Answer::Value(1)),
            MONITOR_COMMAND => return text(memory).map(Answer::Monitor),
            PRINTF | PRINTF_BACKTRACE => {
                let text = format(&text(memory)?, Addr(second), memory)?;
                return Ok(Answer::Print { text, with_backtrace: code == PRINTF_BACKTRACE });
            }
            MALLOCLIKE_BLOCK if counts_blocks => (false, Some(second)),
            FREELIKE_BLOCK if counts_blocks => (true, None),
            RESIZEINPLACE_BLOCK if counts_blocks => (true, Some(third)),
            _ => return Ok(Answer::Unhandled),
        };
        let (address, mut blocks) = (Addr(first), self.0.remove(&Addr(first)).unwrap_or_default());
        blocks.pop_if(|_| frees).into_iter().for_each(|block| recorder.released(memory, address, block));
        // No real block is larger than the address space, so sums cannot overflow.
        if let Some(size) = size.filter(|&size| size < 1 << 47) {
            let block = Block { site: recorder.site(memory), requested: size, usable: size };
            recorder.allocated(memory, address, block);
            blocks.push(block);
        }
        self.0.extend((!blocks.is_empty()).then_some((address, blocks)));
        Ok(Answer::Value(0))
    }
}

/// `printf` for integers, pointers, characters and strings, with widths.
fn format(template: &str, va_list: Addr, memory: &mut Memory) -> Result<String, Errno> {
    const REGISTER_BYTES: u64 = 48;
    let [offsets, mut on_stack, saved_registers]: [u64; 3] = memory.read(va_list.into())?;
    let mut offset = offsets & 0xffff_ffff;
    let mut next = |memory: &mut Memory| {
        let (cursor, base) =
            if offset < REGISTER_BYTES { (&mut offset, saved_registers) } else { (&mut on_stack, 0) };
        memory.read::<u64>((Addr(base) + std::mem::replace(cursor, cursor.wrapping_add(8))).into())
    };
    let (mut out, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once('%') {
        let (modifiers, after) =
            after.split_at(after.find(|c: char| !"-0123456789lzh".contains(c)).unwrap_or(after.len()));
        let mut characters = after.chars();
        let narrowed = |value: u64| {
            if modifiers.contains(['l', 'z']) {
                (value, value as i64)
            } else {
                (value as u32 as u64, (value as i32).into())
            }
        };
        let text = match characters.next() {
            Some('d' | 'i') => narrowed(next(memory)?).1.to_string(),
            Some('u') => narrowed(next(memory)?).0.to_string(),
            Some('x') => format!("{:x}", narrowed(next(memory)?).0),
            Some('X') => format!("{:X}", narrowed(next(memory)?).0),
            Some('p') => Addr(next(memory)?).to_string(),
            Some('c') => char::from(next(memory)? as u8).to_string(),
            Some('s') => {
                let text = Addr(next(memory)?);
                String::from_utf8_lossy(&memory.read_string(text, LONGEST_TEXT).unwrap_or(b"(null)".to_vec()))
                    .into_owned()
            }
            Some('%') | None => "%".to_owned(),
            Some(other) => format!("%{modifiers}{other}"),
        };
        let width =
            modifiers.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u8>().map_or(0, usize::from);
        out += before;
        out += &match modifiers.chars().next() {
            Some('-') => format!("{text:<width$}"),
            Some('0') => format!("{text:0>width$}"),
            _ => format!("{text:>width$}"),
        };
        rest = characters.as_str();
    }
    Ok(out + rest)
}
