//! Looks at guest code, to count it and to keep from the engine what it would get wrong.

use emumassif_syscalls::{Addr, Fault, Memory, PAGE_SIZE};
use iced_x86::{
    Decoder, DecoderError, DecoderOptions, EncodingKind, FastFormatter, Instruction, Mnemonic, Register,
};

use super::blocks::Traits;

const LONGEST_INSTRUCTION: u64 = 15;

/// The fault for an instruction that must not run. Unicorn runs VEX forms as if they were SSE, takes
/// `rdrand` from the host, skips `sysenter`, and lets ring 3 use ports.
fn refusal(instruction: &Instruction) -> Option<Fault> {
    use Mnemonic::{In, Insb, Insd, Insw, Out, Outsb, Outsd, Outsw, Rdrand, Rdseed, Sysenter};
    match (instruction.encoding(), instruction.mnemonic()) {
        (_, In | Insb | Insw | Insd | Out | Outsb | Outsw | Outsd) => Some(Fault::GENERAL_PROTECTION),
        (_, Rdrand | Rdseed | Sysenter) => Some(Fault::INVALID_OPCODE),
        (EncodingKind::Legacy | EncodingKind::D3NOW, _) => None,
        _ => Some(Fault::INVALID_OPCODE),
    }
}

fn instruction_at(memory: &mut Memory, address: Addr) -> Instruction {
    decoder(&code(memory, address, LONGEST_INSTRUCTION), address).decode()
}

pub(super) fn refusal_at(memory: &mut Memory, address: Addr) -> Option<Fault> {
    refusal(&instruction_at(memory, address))
}

/// Whether the engine changes the carry flag before this instruction's store, which may yet fault.
pub fn loses_carry_on_fault(memory: &mut Memory, address: Addr) -> bool {
    matches!(instruction_at(memory, address).mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr)
}

/// Up to `length` bytes, as far as they are readable.
fn code(memory: &mut Memory, start: Addr, length: u64) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(length as usize);
    while (bytes.len() as u64) < length
        && let Ok(rest) = memory.rest_of_page(start + bytes.len() as u64)
    {
        bytes.extend(&rest[..rest.len().min(length as usize - bytes.len())]);
    }
    bytes
}

fn decoder(bytes: &[u8], start: Addr) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, start.0, DecoderOptions::NO_INVALID_CHECK)
}

/// Valgrind's marker for a client request: four rotations that add up to none, and `xchg %rbx, %rbx`.
pub(super) const REQUEST_MARKER: &[u8; 19] =
    b"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
pub(super) const REQUEST_INSTRUCTIONS: u16 = 5;

#[derive(Default)]
pub(super) struct Survey {
    /// Up to the first that must not simply run.
    pub instructions: u16,
    pub stack_dip: u32,
    pub traits: Traits,
}

pub(super) fn survey(memory: &mut Memory, start: Addr, size: u32, measures_stacks: bool) -> Survey {
    // The engine may end a block in the middle of a marker, or of an instruction that it does not know.
    let bytes = code(memory, start, u64::from(size) + REQUEST_MARKER.len() as u64);
    let (mut survey, mut stack_offset) = (Survey::default(), Some(0_i64));
    for instruction in
        decoder(&bytes, start).into_iter().take_while(|next| Addr(next.ip()) - start < size.into())
    {
        if refusal(&instruction).is_some()
            || bytes[(Addr(instruction.ip()) - start) as usize..].starts_with(REQUEST_MARKER)
        {
            survey.traits |= Traits::CUT;
            break;
        }
        survey.instructions += 1;
        if measures_stacks {
            let effect = StackEffect::of(&instruction);
            stack_offset = if let StackEffect::Adds(bytes) = effect {
                stack_offset.map(|offset| offset + bytes)
            } else {
                None
            };
            survey.stack_dip = survey
                .stack_dip
                .max(stack_offset.and_then(|offset| u32::try_from(-offset).ok()).unwrap_or(0));
            if effect == StackEffect::Loads {
                survey.traits |= Traits::LOADS_STACK_POINTER;
            }
        }
    }
    survey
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
    let bytes = code(memory, start, (stop - start).min(PAGE_SIZE) + 1);
    let position = decoder(&bytes, start).into_iter().take(total.into()).position(|next| next.ip() == stop.0);
    position.map(|position| position as u16)
}

/// How many whole instructions lie between `start` and the next page.
pub(super) fn instructions_to_page_end(memory: &mut Memory, start: Addr) -> u32 {
    let bytes = code(memory, start, PAGE_SIZE - start.page_offset() as u64);
    let mut decoder = decoder(&bytes, start);
    let mut next_is_whole =
        || decoder.can_decode() && (decoder.decode(), decoder.last_error()).1 != DecoderError::NoMoreBytes;
    std::iter::from_fn(|| next_is_whole().then_some(())).count() as u32
}

/// Describes the instruction at `address`, if a real CPU could run it: its text, and its extension.
pub fn unsupported_instruction(memory: &mut Memory, address: Addr) -> Option<(String, String)> {
    let bytes = code(memory, address, LONGEST_INSTRUCTION);
    let instruction = Decoder::with_ip(64, &bytes, address.0, DecoderOptions::NONE).decode();
    if matches!(instruction.mnemonic(), Mnemonic::INVALID | Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2) {
        return None;
    }
    let (mut formatter, mut text) = (FastFormatter::new(), String::new());
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.format(&instruction, &mut text);
    let extension = match instruction.cpuid_features().last() {
        Some(feature) if instruction.encoding() != EncodingKind::EVEX => format!("{feature:?}"),
        _ => "AVX-512".to_owned(),
    };
    Some((text, extension))
}
