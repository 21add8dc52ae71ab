//! Looks at guest code, to count it and to keep from the engine what it would get wrong.

use emumassif_syscalls::{Addr, Fault, Memory, PAGE_SIZE};
use iced_x86::{Decoder, DecoderError, DecoderOptions, EncodingKind, FastFormatter, Instruction, Mnemonic};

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

/// Counts a block's instructions up to the first that is refused, and says whether there is one.
pub(super) fn survey(memory: &mut Memory, start: Addr, size: u32) -> (u16, bool) {
    // The engine ends a block in the middle of an instruction that it does not know.
    let bytes = code(memory, start, u64::from(size) + LONGEST_INSTRUCTION);
    let mut count = 0;
    for instruction in
        decoder(&bytes, start).into_iter().take_while(|next| Addr(next.ip()) - start < size.into())
    {
        if refusal(&instruction).is_some() {
            return (count, true);
        }
        count += 1;
    }
    (count, false)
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
