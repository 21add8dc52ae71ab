//! Looks at guest code, to count it, follow the stack through it, and describe it.

use emumassif_syscalls::{Addr, Memory, PAGE_SIZE};
use iced_x86::{
    CpuidFeature, Decoder, DecoderError, DecoderOptions, EncodingKind, FastFormatter, Instruction, Mnemonic,
    Register,
};

const LONGEST_INSTRUCTION: usize = 15;

/// Fills as much of `buffer` as is readable, and returns that part.
pub(super) fn read_code<'a>(memory: &mut Memory, start: Addr, buffer: &'a mut [u8]) -> &'a [u8] {
    let mut done = 0;
    while done < buffer.len()
        && let Ok(rest) = memory.rest_of_page(start + done as u64)
    {
        let length = rest.len().min(buffer.len() - done);
        buffer[done..done + length].copy_from_slice(&rest[..length]);
        done += length;
    }
    &buffer[..done]
}

fn decoder(bytes: &[u8], start: Addr) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, start.0, DecoderOptions::NONE)
}

/// Also gives its length, which is more than there is if the bytes end too soon.
pub(super) fn first_instruction(bytes: &[u8], start: Addr) -> (Instruction, usize) {
    let mut decoder = decoder(bytes, start);
    let instruction = decoder.decode();
    let is_cut_short = decoder.last_error() == DecoderError::NoMoreBytes;
    (instruction, if is_cut_short { bytes.len() + 1 } else { instruction.len().max(1) })
}

/// What an instruction does to RSP.
#[derive(Clone, Copy, PartialEq)]
pub enum StackEffect {
    Adds(i64),
    /// It stays on the same stack, by an amount that the instruction does not show.
    Adjusts,
    /// It is set from RBP, as a function with a frame pointer does on leaving.
    LeavesFrame,
    /// It gets a value that may be on any stack.
    Loads,
}

impl StackEffect {
    pub fn of(instruction: &Instruction) -> Self {
        let names_rsp = |operand| instruction.op_register(operand) == Register::RSP;
        let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
        match instruction.mnemonic() {
            Mnemonic::Leave => Self::LeavesFrame,
            Mnemonic::Xchg if names_rsp(0) || names_rsp(1) => Self::Loads,
            Mnemonic::Push | Mnemonic::Cmp | Mnemonic::Test => {
                Self::Adds(instruction.stack_pointer_increment().into())
            }
            _ if !names_rsp(0) => Self::Adds(instruction.stack_pointer_increment().into()),
            Mnemonic::Add => constant().map_or(Self::Adjusts, Self::Adds),
            Mnemonic::Sub => constant().map_or(Self::Adjusts, |bytes| Self::Adds(-bytes)),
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
    instructions.take(total.into()).position(|next| next.ip() == stop.0).map(|position| position as u16)
}

/// Describes the instruction at `address`, if a real CPU could run it: its text, and its extension.
pub fn unsupported_instruction(memory: &mut Memory, address: Addr) -> Option<(String, String)> {
    let (instruction, _) =
        first_instruction(read_code(memory, address, &mut [0; LONGEST_INSTRUCTION]), address);
    if matches!(instruction.mnemonic(), Mnemonic::INVALID | Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2) {
        return None;
    }
    let (mut formatter, mut text) = (FastFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.format(&instruction, &mut text);
    let features = instruction.cpuid_features();
    let named = features.iter().rfind(|&&feature| feature != CpuidFeature::AVX).or(features.first());
    let extension = named.map(|feature| format!("{feature:?}").replace('_', "-")).unwrap_or_default();
    // The mask instructions are encoded as AVX's are.
    let is_avx_512 = instruction.encoding() == EncodingKind::EVEX || extension.starts_with("AVX512");
    let is_of_v2 =
        ["INTEL", "X64", "SSE2", "SSE3", "SSSE3", "SSE4-"].iter().any(|old| extension.starts_with(old))
            || extension == "SSE";
    Some((
        text,
        if is_avx_512 {
            "AVX-512"
        } else if is_of_v2 {
            "unusually encoded"
        } else {
            &extension
        }
        .to_owned(),
    ))
}
