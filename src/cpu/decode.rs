//! Looks at guest code, to count it, follow the stack through it, and describe it.
//!
//! The planner and the counting call it, as do the unwinder and the warning about an unsupported instruction.

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use iced_x86::{
    CpuidFeature, Decoder, DecoderError, DecoderOptions, EncodingKind, FastFormatter, Instruction, Mnemonic,
    Register,
};

const LONGEST_INSTRUCTION: usize = 15;
const BITNESS: u32 = 64;

/// Fills as much of `buffer` as is readable, and returns that part.
pub(super) fn read_code<'a>(memory: &mut Memory, start: Addr, buffer: &'a mut [u8]) -> &'a [u8] {
    let mut done = 0;
    while done < buffer.len()
        && let Ok(rest) = memory.rest_of_page(start + done as u64, buffer.len() - done)
    {
        buffer[done..done + rest.len()].copy_from_slice(rest);
        done += rest.len();
    }
    &buffer[..done]
}

fn decoder(bytes: &[u8], start: Addr) -> Decoder<'_> {
    Decoder::with_ip(BITNESS, bytes, start.0, DecoderOptions::NONE)
}

/// Decodes one instruction and gives its length. If the bytes end too soon, that length is more than they have.
pub(super) fn first_instruction(bytes: &[u8], start: Addr) -> (Instruction, usize) {
    let mut decoder = decoder(bytes, start);
    let instruction = decoder.decode();
    if decoder.last_error() == DecoderError::NoMoreBytes {
        return (instruction, bytes.len() + 1);
    }
    (instruction, instruction.len().max(1))
}

/// Whether it is a conditional jump with no prefix, since CPUs differ on what some of those do.
pub(super) fn is_plain_conditional_jump(instruction: &Instruction, bytes: &[u8]) -> bool {
    instruction.is_jcc_short_or_near() && matches!(bytes, [0x70..=0x7f | 0x0f, ..])
}

/// What an instruction does to RSP.
#[derive(Clone, Copy, PartialEq)]
pub enum StackEffect {
    /// RSP changes by this many bytes, which may be none.
    Adds(i64),
    /// RSP moves within the same stack, by an amount that the instruction does not show.
    Adjusts,
    /// RSP is set from RBP, as a function with a frame pointer does on leaving.
    LeavesFrame,
    /// RSP gets a value that may be on any stack.
    Loads,
}

impl StackEffect {
    pub fn of(instruction: &Instruction) -> Self {
        let names_rsp = |operand| instruction.op_register(operand) == Register::RSP;
        match instruction.mnemonic() {
            Mnemonic::Leave => Self::LeavesFrame,
            Mnemonic::Xchg if names_rsp(0) || names_rsp(1) => Self::Loads,
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test => {
                Self::Adds(instruction.stack_pointer_increment().into())
            }
            _ if !names_rsp(0) => Self::Adds(instruction.stack_pointer_increment().into()),
            Mnemonic::Add => match instruction.try_immediate(1) {
                Ok(bytes) => Self::Adds(bytes as i64),
                Err(_) => Self::Adjusts,
            },
            Mnemonic::Sub => match instruction.try_immediate(1) {
                Ok(bytes) => Self::Adds(-(bytes as i64)),
                Err(_) => Self::Adjusts,
            },
            Mnemonic::And => Self::Adjusts,
            Mnemonic::Lea
                if instruction.memory_base() == Register::RSP
                    && instruction.memory_index() == Register::None =>
            {
                Self::Adds(instruction.memory_displacement64() as i64)
            }
            Mnemonic::Lea if instruction.memory_base() == Register::RBP => Self::LeavesFrame,
            Mnemonic::Mov if instruction.op1_register() == Register::RBP => Self::LeavesFrame,
            _ => Self::Loads,
        }
    }
}

/// How many of the `total` instructions at `start` come before the one at `stop`, if that is among them.
pub(super) fn instructions_before(memory: &mut Memory, start: Addr, total: u16, stop: Addr) -> Option<u16> {
    let mut buffer = vec![0; (stop - start).min(PAGE_SIZE) as usize + 1];
    let instructions = decoder(read_code(memory, start, &mut buffer), start).into_iter();
    let position = instructions.take(total.into()).position(|next| next.ip() == stop.0)?;
    Some(position as u16)
}

/// Describes the instruction at `address`, if a real CPU could run it: its text, and its extension.
pub fn unsupported_instruction(memory: &mut Memory, address: Addr) -> Option<(String, String)> {
    let mut buffer = [0; LONGEST_INSTRUCTION];
    let (instruction, _) = first_instruction(read_code(memory, address, &mut buffer), address);
    if matches!(instruction.mnemonic(), Mnemonic::INVALID | Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2) {
        return None;
    }
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    let mut text = String::new();
    formatter.format(&instruction, &mut text);
    Some((text, extension_of(&instruction)))
}

/// The word that tells a user what kind of unsupported instruction this is.
fn extension_of(instruction: &Instruction) -> String {
    let features = instruction.cpuid_features();
    // We have AVX, so any other extension that the instruction needs is the one to name.
    let missing = features.iter().rfind(|&&feature| feature != CpuidFeature::AVX).or(features.first());
    let extension = match missing {
        Some(feature) => format!("{feature:?}").replace('_', "-"),
        None => String::new(),
    };
    // AVX-512's mask instructions are encoded as AVX's are, so the encoding alone does not tell.
    if instruction.encoding() == EncodingKind::EVEX || extension.starts_with("AVX512") {
        return "AVX-512".to_owned();
    }
    // We have all of x86-64-v2, so one of its instructions can only have been refused for its encoding.
    let v2_prefixes = ["INTEL", "X64", "SSE2", "SSE3", "SSSE3", "SSE4-"];
    if extension == "SSE" || v2_prefixes.iter().any(|prefix| extension.starts_with(prefix)) {
        return "unusually encoded".to_owned();
    }
    extension
}
