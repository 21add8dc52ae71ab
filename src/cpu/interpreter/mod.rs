//! Runs the instructions that the engine lacks or gets wrong, and refuses those that nobody runs.
//!
//! An instruction is decoded once, when its block is translated, into a closure over its operands. A closure
//! that faults has changed no register, so the instruction can be run again.

mod crypto;
mod elementary;
mod float;
mod float_lanes;
mod general;
mod lanes;
mod masked;
mod operands;
mod real;
mod rounding;
mod state;
mod text;
mod vector;
mod x87;

use emumassif_syscalls::{Addr, Fault};
use iced_x86::{CpuidFeature, EncodingKind, Instruction, Mnemonic, RflagsBits};
pub use lanes::Vector;

use super::blocks::StepTraits;
use super::run::Run;
use super::unicorn::on_operation;

/// The fault is boxed so that success fits in a register.
pub type Outcome<T = ()> = Result<T, Box<Fault>>;

pub struct Operation<Body: ?Sized> {
    pub address: Addr,
    pub next: Addr,
    pub body: Body,
}

type AnyBody = dyn Fn(&mut Run) -> Outcome;

/// An operation, and the function that runs those of its kind.
pub struct Action {
    entry: *const (),
    operation: Box<Operation<AnyBody>>,
}

impl Action {
    /// The function and its argument.
    pub fn as_call(&self) -> (*const (), *const ()) {
        (self.entry, (&raw const *self.operation).cast())
    }
}

const CARRY: u32 = 1;
const PARITY: u32 = 4;
const ADJUST: u32 = 0x10;
const ZERO: u32 = 0x40;
const SIGN: u32 = 0x80;
const OVERFLOW: u32 = 0x800;

fn flag_if(flag: u32, is_set: bool) -> u32 {
    if is_set { flag } else { 0 }
}

fn action<Body: Fn(&mut Run) -> Outcome + 'static>(body: Body) -> Option<Action> {
    let operation = Box::new(Operation { address: Addr::NULL, next: Addr::NULL, body });
    Some(Action { entry: on_operation::<Body> as *const (), operation })
}

/// `bytes` begin with the instruction.
pub fn plan(instruction: &Instruction, bytes: &[u8]) -> (Option<Action>, StepTraits) {
    let mut traits = StepTraits::empty();
    let mut action = if let Some(fault) = refusal(instruction, bytes) {
        traits |= StepTraits::ENDS_AFTER;
        action(move |_| Err(fault.into()))
    } else if let Some(action) = replacement(instruction) {
        const ARITHMETIC: u32 = RflagsBits::DF - 1;
        let is_rotation = matches!(instruction.mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr);
        traits.set(StepTraits::WRITES_FLAGS, instruction.rflags_modified() & ARITHMETIC != 0 || is_rotation);
        traits.set(
            StepTraits::WRITES_REGISTERS,
            instruction.op_count() == 0 || instruction.op0_register().is_gpr(),
        );
        Some(action)
    } else {
        traits |= StepTraits::ENGINE_RUNS_IT;
        traits.set(StepTraits::ALIGNED, operands::alignment(instruction) == 16);
        traits.set(
            StepTraits::ONLY_VECTORS,
            has_xmm(instruction)
                && instruction.rflags_modified() == 0
                && instruction.mnemonic() != Mnemonic::Maskmovdqu,
        );
        x87::prelude(instruction)
    };
    if let Some(Action { operation, .. }) = &mut action {
        (operation.address, operation.next) = (Addr(instruction.ip()), Addr(instruction.next_ip()));
    }
    (action, traits)
}

/// The engine takes many instructions that it does not know for ones that it does, so we list what may run.
fn refusal(instruction: &Instruction, bytes: &[u8]) -> Option<Fault> {
    use CpuidFeature::*;
    use Mnemonic::{In, Insb, Insd, Insw, Out, Outsb, Outsd, Outsw};
    let is_known = |feature: &CpuidFeature| {
        matches!(
            feature,
            INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8 | CMPXCHG16B | CPUID | SYSCALL
                | TSC | RDTSCP | MSR | RDPMC | MOVBE | POPCNT | LZCNT | FSGSBASE | RDRAND | RDSEED
                | FPU | FPU287 | FPU387 | MMX | FXSR | XSAVE | XSAVEOPT | XSAVEC
                | SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AES | PCLMULQDQ
                | AVX | AVX2 | FMA | F16C | BMI1 | BMI2 | ADX | VAES | VPCLMULQDQ
                // Hints, and what does nothing until Linux turns it on.
                | MULTIBYTENOP | PAUSE | PREFETCHW | PREFETCHWT1 | PREFETCHITI | CLFSH | CLFLUSHOPT | CLWB | CLDEMOTE
                | CET_IBT | MPX
        )
    };
    match instruction.mnemonic() {
        // The engine lets ring 3 use ports, and takes `rdpmc` for invalid.
        In | Insb | Insw | Insd | Out | Outsb | Outsw | Outsd | Mnemonic::Rdpmc => {
            Some(Fault::GENERAL_PROTECTION)
        }
        Mnemonic::Rdsspd | Mnemonic::Rdsspq => None,
        Mnemonic::INVALID => Some(Fault::INVALID_OPCODE),
        _ if has_rival_prefixes(instruction, bytes) => Some(Fault::INVALID_OPCODE),
        _ if instruction.encoding() == EncodingKind::EVEX
            || !instruction.cpuid_features().iter().all(is_known) =>
        {
            Some(Fault::INVALID_OPCODE)
        }
        _ => None,
    }
}

fn has_xmm(instruction: &Instruction) -> bool {
    instruction.op0_register().is_xmm() || instruction.op1_register().is_xmm()
}

/// No assembler writes these, and the engine picks another of the two than a CPU does.
fn has_rival_prefixes(instruction: &Instruction, bytes: &[u8]) -> bool {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let prefixes = &bytes[..bytes.iter().take_while(is_prefix).count()];
    let has_any = |wanted: &[u8]| prefixes.iter().any(|prefix| wanted.contains(prefix));
    let last_segment = prefixes.iter().rfind(|prefix| matches!(prefix, ..0x40 | 0x64 | 0x65));
    let loses_segment = has_any(&[0x64, 0x65]) && matches!(last_segment, Some(..0x40));
    loses_segment
        || has_xmm(instruction)
            && [0x66, 0xf2, 0xf3].into_iter().filter(|&prefix| has_any(&[prefix])).count() > 1
}

fn replacement(instruction: &Instruction) -> Option<Action> {
    let by_mnemonic = general::action_for(instruction)
        .or_else(|| state::action_for(instruction))
        .or_else(|| x87::action_for(instruction));
    let is_vector = |feature: &CpuidFeature| {
        use CpuidFeature::*;
        matches!(
            feature,
            SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AVX | AVX2 | FMA | F16C | VAES | VPCLMULQDQ
        )
    };
    if by_mnemonic.is_some() || !instruction.cpuid_features().iter().any(is_vector) {
        return by_mnemonic;
    }
    // Vector instructions come in families, which their names spell out.
    let is_vex = instruction.encoding() == EncodingKind::VEX;
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = &name[usize::from(is_vex)..];
    let found = float::action_for(name, instruction).or_else(|| text::action_for(name, instruction));
    if found.is_some() || !is_vex && !vector::is_wrong_in_engine(name, instruction) {
        return found;
    }
    masked::action_for(name, instruction)
        .or_else(|| vector::action_for(name, instruction))
        .or_else(|| action(|_| Err(Fault::INVALID_OPCODE.into())))
}
