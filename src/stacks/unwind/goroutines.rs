//! The unwind rules for Go's code, including those that cross between a thread's own stack and a goroutine's.
//!
//! Go runs C, and much of its runtime, on the thread's own stack, which it describes as the goroutine `g0`.

use emumassif_syscalls::{Addr, Memory};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::{BP_UNCHANGED, Cursor, Rule, StackReader, WORD, offset};
use crate::symbols::{GoFrame, GoFunction, Object};

// These are the offsets in Go's `g`, which describes a goroutine.
const G_STACK_LOW: u64 = 0;
const G_STACK_HIGH: u64 = 8;
const G_THREAD: u64 = 48;
const G_SAVED_SP: u64 = 56;
const G_SAVED_PC: u64 = 64;

/// This is the offset of `g0` in Go's `m`, which describes a thread.
const M_OWN_STACK: u64 = 0;

/// The offset of `curg`, the goroutine that a thread is running, in `m`.
fn running_goroutine_offset(release: u32) -> u8 {
    if release < 25 { 192 } else { 184 }
}

/// How far above RSP `asmcgocall` saves the depth of the goroutine's stack. The goroutine itself is in the next word.
fn saved_depth_offset(release: u32) -> u8 {
    if release < 22 { 40 } else { 0 }
}

/// How to find the caller of a function that has changed stacks. Each `cfa` is from the stack pointer that it left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackSwitch {
    /// `systemstack` has saved its stack pointer in the running goroutine.
    SystemStack { running: u8, cfa: u8 },
    /// `morestack` has saved its caller's state there.
    MoreStack { running: u8 },
    /// `asmcgocall` has saved a depth rather than an address, since a callback may move the goroutine's stack.
    CallToC { saved_depth: u8, cfa: u8 },
    /// The function has aligned the stack for C, with the old stack pointer at its top.
    Aligned { cfa: u8 },
    /// `cgocallback` has put its frame on top of the goroutine's own. That leaves out the C between them.
    Callback { cfa: u8 },
}

impl Rule {
    /// The rule at a linked address, or `None` outside Go's functions.
    pub(in crate::stacks) fn in_go(object: &Object, address: u64) -> Option<Self> {
        let function = object.go_tables()?.function_at(address)?;
        Some(match function.frame_at(address) {
            GoFrame::Outermost => Self::Outermost,
            GoFrame::Bytes(size) => Self::above(size),
            GoFrame::Switching(size) => {
                StackSwitch::at(object, &function, address, size).map_or(Self::Outermost, Self::Switched)
            }
        })
    }

    fn above(frame_size: i32) -> Self {
        Self::FromSp { cfa: frame_size.saturating_add(WORD), saved_bp: BP_UNCHANGED }
    }
}

impl Cursor {
    /// The caller of a Go function that stays on one stack, given the size in its [`GoFrame`].
    pub fn caller_in_go(self, frame_size: i32, memory: &Memory) -> Option<Self> {
        self.caller(Rule::above(frame_size), &mut StackReader::new(memory))
    }

    /// The same registers in a frame on another stack.
    fn moved_to(self, at: Addr, sp: Addr) -> Self {
        Self { at, sp, r11: Addr::NULL, ..self }
    }

    /// The caller of the frame that starts at `sp`.
    fn returned_from(self, sp: Addr, cfa: u8, stack: &mut StackReader) -> Option<Self> {
        let cfa = sp + u64::from(cfa);
        Some(self.moved_to(stack.word(offset(cfa, -WORD))? - 1, cfa))
    }
}

impl StackSwitch {
    fn at(object: &Object, function: &GoFunction, address: u64, frame_size: i32) -> Option<Self> {
        let release = object.go_tables()?.build.as_ref()?.known_release()?;
        let running = running_goroutine_offset(release);
        let cfa = u8::try_from(frame_size.checked_add(WORD)?).ok()?;
        let switch = match function.name() {
            b"runtime.systemstack" => Self::SystemStack { running, cfa },
            b"runtime.morestack" => Self::MoreStack { running },
            b"runtime.asmcgocall" => Self::CallToC { saved_depth: saved_depth_offset(release), cfa },
            b"runtime.callCgoMmap" | b"runtime.callCgoMunmap" => Self::Aligned { cfa },
            b"runtime.cgocallback" => Self::Callback { cfa },
            _ => return None,
        };
        // At its other instructions, which a signal may interrupt, the switch can be half done.
        is_in_call(object.elf()?.bytes_at(function.code.start), function.code.start, address)
            .then_some(switch)
    }

    #[inline(never)]
    pub(super) fn caller(self, cursor: Cursor, stack: &mut StackReader) -> Option<Cursor> {
        match self {
            Self::SystemStack { running, cfa } => {
                let (_, sp) = saved_state(cursor, running, stack)?;
                cursor.returned_from(sp, cfa, stack)
            }
            Self::MoreStack { running } => {
                let (return_address, sp) = saved_state(cursor, running, stack)?;
                Some(cursor.moved_to(return_address - 1, sp))
            }
            Self::CallToC { saved_depth, cfa } => {
                let sp = stack_before_c(cursor.sp + u64::from(saved_depth), stack)?;
                cursor.returned_from(sp, cfa, stack)
            }
            Self::Aligned { cfa } => cursor.returned_from(stack.word(cursor.sp)?, cfa, stack),
            Self::Callback { cfa } => {
                // No call pushed this address, and it may be the first of its function.
                let caller = cursor.returned_from(cursor.sp, cfa, stack)?;
                Some(caller.moved_to(caller.at + 1, caller.sp))
            }
        }
    }
}

/// Whether `address` lies in a call instruction of the function whose `code` begins at `start`.
fn is_in_call(code: &[u8], start: u64, address: u64) -> bool {
    let mut instructions = Decoder::with_ip(u64::BITS, code, start, DecoderOptions::NONE).into_iter();
    let holding = instructions.find(|instruction| address < instruction.next_ip());
    holding.is_some_and(|instruction| instruction.mnemonic() == Mnemonic::Call)
}

fn is_on_stack_of(goroutine: Addr, sp: Addr, stack: &mut StackReader) -> Option<bool> {
    Some((stack.word(goroutine + G_STACK_LOW)?..stack.word(goroutine + G_STACK_HIGH)?).contains(&sp))
}

/// The instruction and stack pointers that were saved in the goroutine for which the thread's own stack is at work.
fn saved_state(cursor: Cursor, running: u8, stack: &mut StackReader) -> Option<(Addr, Addr)> {
    // Go's code keeps the current goroutine in R14, but C and assembly need not.
    let thread = stack.word(cursor.r14 + G_THREAD)?;
    if stack.word(thread + M_OWN_STACK)? != cursor.r14 || !is_on_stack_of(cursor.r14, cursor.sp, stack)? {
        return None;
    }
    let goroutine = stack.word(thread + u64::from(running))?;
    let sp = stack.word(goroutine + G_SAVED_SP)?;
    is_on_stack_of(goroutine, sp, stack)?.then_some((stack.word(goroutine + G_SAVED_PC)?, sp))
}

/// The stack pointer that `asmcgocall` left, given where it has saved the depth.
fn stack_before_c(saved: Addr, stack: &mut StackReader) -> Option<Addr> {
    let depth = stack.word(saved)?;
    let goroutine = stack.word(offset(saved, WORD))?;
    // If it was on the thread's own stack already, it has saved the stack pointer itself.
    if goroutine == Addr::NULL {
        return (depth > saved).then_some(depth);
    }
    let sp = stack.word(goroutine + G_STACK_HIGH)? - depth.0;
    is_on_stack_of(goroutine, sp, stack)?.then_some(sp)
}
