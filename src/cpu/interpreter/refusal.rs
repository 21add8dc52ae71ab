//! Decides which instructions must fault rather than run. [`super::plan`] asks this first.
//!
//! The engine takes many instructions that it does not know for ones that it does, so we list what may run.

use emumassif_syscalls::Fault;
use iced_x86::{CpuidFeature, EncodingKind, Instruction, Mnemonic};

use super::has_xmm;

/// The prefixes of an instruction, as Intel's manual names them (volume 2, section 2.1.1).
const ES: u8 = 0x26;
const CS: u8 = 0x2e;
const SS: u8 = 0x36;
const DS: u8 = 0x3e;
const FIRST_REX: u8 = 0x40;
const LAST_REX: u8 = 0x4f;
const FS: u8 = 0x64;
const GS: u8 = 0x65;
const OPERAND_SIZE: u8 = 0x66;
const ADDRESS_SIZE: u8 = 0x67;
const LOCK: u8 = 0xf0;
const REPNE: u8 = 0xf2;
const REP: u8 = 0xf3;

/// The fault that an instruction gives in place of running, if any. `bytes` begin with the instruction.
pub fn fault_for(instruction: &Instruction, bytes: &[u8]) -> Option<Fault> {
    use Mnemonic::*;
    match instruction.mnemonic() {
        // The engine lets ring 3 use ports, and takes `rdpmc` for invalid.
        In | Insb | Insw | Insd | Out | Outsb | Outsw | Outsd | Rdpmc => Some(Fault::GENERAL_PROTECTION),
        // These do nothing without a shadow stack, unlike the rest of their extension.
        Rdsspd | Rdsspq => None,
        INVALID => Some(Fault::INVALID_OPCODE),
        _ if has_rival_prefixes(instruction, bytes) => Some(Fault::INVALID_OPCODE),
        _ if instruction.encoding() == EncodingKind::EVEX => Some(Fault::INVALID_OPCODE),
        _ if !instruction.cpuid_features().iter().all(is_supported) => Some(Fault::INVALID_OPCODE),
        _ => None,
    }
}

fn is_supported(feature: &CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B | CPUID | SYSCALL
            | TSC | RDTSCP | MSR | RDPMC | MOVBE | POPCNT | LZCNT | FSGSBASE | RDRAND | RDSEED
            | FPU | FPU287 | FPU387 | MMX | FXSR | XSAVE | XSAVEOPT | XSAVEC
            | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AES | PCLMULQDQ
            | AVX | AVX2 | FMA | F16C | BMI1 | BMI2 | ADX | VAES | VPCLMULQDQ
            // The rest are hints, or do nothing until Linux turns them on.
            | MULTIBYTENOP | PAUSE | PREFETCHW | PREFETCHWT1 | PREFETCHITI | CLFSH | CLFLUSHOPT | CLWB | CLDEMOTE
            | CET_IBT | MPX
    )
}

fn is_segment_prefix(byte: u8) -> bool {
    matches!(byte, ES | CS | SS | DS | FS | GS)
}

fn is_prefix(byte: u8) -> bool {
    is_segment_prefix(byte)
        || matches!(byte, FIRST_REX..=LAST_REX | OPERAND_SIZE | ADDRESS_SIZE | LOCK | REPNE | REP)
}

/// Whether two prefixes contradict each other. No assembler writes that, and the engine picks another of the two
/// than a CPU does.
fn has_rival_prefixes(instruction: &Instruction, bytes: &[u8]) -> bool {
    let count = bytes.iter().take_while(|&&byte| is_prefix(byte)).count();
    let prefixes = &bytes[..count];

    let names_fs_or_gs = prefixes.contains(&FS) || prefixes.contains(&GS);
    let last_segment = prefixes.iter().copied().rfind(|&prefix| is_segment_prefix(prefix));
    if names_fs_or_gs && matches!(last_segment, Some(ES | CS | SS | DS)) {
        return true;
    }
    // In an SSE instruction, each of these three selects another opcode.
    let selectors = [OPERAND_SIZE, REPNE, REP].iter().filter(|prefix| prefixes.contains(prefix)).count();
    has_xmm(instruction) && selectors > 1
}
