//! Runs the instructions that the engine lacks or gets wrong, and refuses those that nobody runs.
//!
//! The planner calls [`plan`] for each instruction when its block is translated. One that is ours is decoded then,
//! into an *operation*: a closure over its operands, which translated code calls. An operation that faults has
//! changed no register, so the instruction can be run again. A common instruction also gets a *shortcut*, which
//! translated code calls instead: it does the ordinary case, and leaves any other to the operation.

mod crypto;
mod eflags;
mod elementary;
mod float;
mod float_lanes;
mod float_shortcuts;
mod general;
mod host_shuffle;
mod lanes;
mod locked;
mod masked;
mod mxcsr;
mod operands;
mod real;
mod refusal;
mod rounding;
mod short_real;
mod state;
mod text;
mod traced;
mod vector;
mod x87;
mod x87_basic;
mod x87_stack;

use std::any::Any;

use emumassif_syscalls::{Addr, Fault};
use iced_x86::{CpuidFeature, EncodingKind, Instruction, Mnemonic, RflagsBits};
pub use lanes::Vector;
pub use traced::traced;

use super::blocks::StepTraits;
use super::run::CpuRun;
use super::unicorn::{Attempt, HostCall, Shortcut, on_operation};

/// The result of something that may fault. The fault is boxed so that success fits in a register.
pub type OrFault<T = ()> = Result<T, Box<Fault>>;

/// What one instruction does.
pub struct Operation<Body: ?Sized> {
    pub address: Addr,
    /// The address of the next instruction.
    pub next: Addr,
    pub body: Body,
}

type AnyBody = dyn Fn(&mut CpuRun) -> OrFault;

/// An operation of any kind, with the function that runs those of its kind.
pub struct AnyOperation {
    call: HostCall,
    boxed: Box<Operation<AnyBody>>,
    /// This owns the shortcut that `call` leads to, if it leads to one.
    shortcut: Option<Box<dyn Any>>,
}

impl AnyOperation {
    /// The function that translated code must call.
    pub fn entry(&self) -> *const () {
        self.call.entry
    }

    /// The argument for [`Self::entry`].
    pub fn argument(&self) -> *const () {
        self.call.argument
    }

    /// Has translated code make an attempt first. An operation has one shortcut at most.
    fn with_shortcut(mut self, attempt: impl Attempt) -> Self {
        assert!(self.shortcut.is_none());
        let shortcut = Box::new(Shortcut { attempt, otherwise: self.call });
        self.call = shortcut.call();
        self.shortcut = Some(shortcut);
        self
    }
}

/// Makes an operation out of a closure. It is never `None`, which in the tables that call this means "not ours".
fn operation<Body: Fn(&mut CpuRun) -> OrFault + 'static>(body: Body) -> Option<AnyOperation> {
    let boxed = Box::new(Operation { address: Addr::NULL, next: Addr::NULL, body });
    let call = HostCall { entry: on_operation::<Body> as *const (), argument: (&raw const *boxed).cast() };
    Some(AnyOperation { call, boxed, shortcut: None })
}

fn always_fault(fault: Fault) -> Option<AnyOperation> {
    operation(move |_| Err(fault.into()))
}

/// Gives our operation for an instruction, if it needs one, and says how it goes into its block.
/// `bytes` begin with the instruction.
pub fn plan(
    instruction: &Instruction,
    bytes: &[u8],
    races_with_host: bool,
) -> (Option<AnyOperation>, StepTraits) {
    let (mut planned, traits) = if let Some(fault) = refusal::fault_for(instruction, bytes) {
        (always_fault(fault), StepTraits::ENDS_AFTER)
    } else if races_with_host && locked::is_locked(instruction) {
        (
            locked::operation_for(instruction),
            traits_when_interpreted(instruction) | StepTraits::WRITES_REGISTERS,
        )
    } else if let Some(ours) = replacement(instruction) {
        (Some(ours), traits_when_interpreted(instruction))
    } else {
        (x87::prelude(instruction), traits_in_engine(instruction))
    };
    if let Some(planned) = &mut planned {
        planned.boxed.address = Addr(instruction.ip());
        planned.boxed.next = Addr(instruction.next_ip());
    }
    (planned, traits)
}

fn traits_when_interpreted(instruction: &Instruction) -> StepTraits {
    const ARITHMETIC_FLAGS: u32 =
        RflagsBits::CF | RflagsBits::PF | RflagsBits::AF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF;
    // Our rotations write the flags back even for a count of zero, when the decoder says that none changes.
    let is_rotation = matches!(instruction.mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr);
    let writes_flags = instruction.rflags_modified() & ARITHMETIC_FLAGS != 0 || is_rotation;
    let writes_registers = instruction.op_count() == 0 || instruction.op0_register().is_gpr();

    let mut traits = StepTraits::empty();
    traits.set(StepTraits::WRITES_FLAGS, writes_flags);
    traits.set(StepTraits::WRITES_REGISTERS, writes_registers);
    traits
}

fn traits_in_engine(instruction: &Instruction) -> StepTraits {
    // The engine's helper for `maskmovdqu` stores to memory, so it may fault.
    let is_only_vectors = has_xmm(instruction)
        && instruction.rflags_modified() == 0
        && instruction.mnemonic() != Mnemonic::Maskmovdqu;

    let mut traits = StepTraits::ENGINE_RUNS_IT;
    traits.set(StepTraits::ALIGNED, operands::alignment(instruction) == 16);
    traits.set(StepTraits::ONLY_VECTORS, is_only_vectors);
    traits
}

fn has_xmm(instruction: &Instruction) -> bool {
    instruction.op0_register().is_xmm() || instruction.op1_register().is_xmm()
}

/// The operation that takes the engine's place for an instruction, if one does.
fn replacement(instruction: &Instruction) -> Option<AnyOperation> {
    let by_mnemonic = general::operation_for(instruction)
        .or_else(|| state::operation_for(instruction))
        .or_else(|| x87::operation_for(instruction));
    if by_mnemonic.is_none() && instruction.cpuid_features().iter().any(is_vector_extension) {
        return vector_replacement(instruction);
    }
    by_mnemonic
}

fn is_vector_extension(feature: &CpuidFeature) -> bool {
    use CpuidFeature::*;
    matches!(
        feature,
        SSE | SSE2 | SSE3 | SSSE3 | SSE4_1 | SSE4_2 | AVX | AVX2 | FMA | F16C | VAES | VPCLMULQDQ
    )
}

/// Vector instructions come in families, which their names spell out. So their tables go by name, without the `v`
/// of an AVX form.
fn vector_replacement(instruction: &Instruction) -> Option<AnyOperation> {
    let is_vex = instruction.encoding() == EncodingKind::VEX;
    let full_name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = if is_vex { &full_name[1..] } else { &full_name };

    let found = float::operation_for(name, instruction).or_else(|| text::operation_for(name, instruction));
    if found.is_some() {
        return found;
    }
    if !is_vex && !vector::is_wrong_in_engine(name, instruction) {
        return None;
    }
    // The engine would run the instruction wrongly, so it must fault if we do not have it either.
    masked::operation_for(name, instruction)
        .or_else(|| vector::operation_for(name, instruction))
        .or_else(|| always_fault(Fault::INVALID_OPCODE))
}
