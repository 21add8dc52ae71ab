//! Saving, restoring and clearing the floating-point and vector state.

use std::array::from_fn;
use std::mem::offset_of;

use emumassif_syscalls::{Addr, Fault, FpuState, XsaveArea};
use iced_x86::{Instruction, Mnemonic};

use super::lanes::Vector;
use super::operands::Address;
use super::{Action, Outcome, Run, action};

/// The parts of the state, as XCR0 numbers them.
const X87: u64 = 1;
const SSE: u64 = 2;
const AVX: u64 = 4;
const COMPACTED: u64 = 1 << 63;

type Halves = [[u64; 2]; 16];

pub fn action_for(instruction: &Instruction) -> Option<Action> {
    use Mnemonic::*;
    let with_address = |body: fn(&mut Run, Addr) -> Outcome| {
        let address = Address::of(instruction);
        action(move |run| address.find(run).and_then(|at| body(run, at)))
    };
    match instruction.mnemonic() {
        Vzeroupper => action(|run| {
            (0..16).for_each(|number| *run.engine.ymm_upper(number) = [0; 2]);
            Ok(())
        }),
        Vzeroall => action(|run| {
            (0..16).for_each(|number| run.engine.set_ymm(number, Vector::default()));
            Ok(())
        }),
        Xgetbv => action(|run| {
            let regs = run.engine.registers();
            require(regs.rcx as u32 == 0)?;
            (regs.rax, regs.rdx) = (XsaveArea::ALL_PARTS, 0);
            Ok(())
        }),
        Stmxcsr | Vstmxcsr => with_address(|run, at| {
            run.engine.settle_exceptions();
            let value = *run.engine.mxcsr();
            run.store(at, value)
        }),
        Ldmxcsr | Vldmxcsr => with_address(|run, at| run.load(at).and_then(|value| set_mxcsr(run, value))),
        Fxsave | Fxsave64 => with_address(|run, at| save(run, at, X87 | SSE)),
        Fxrstor | Fxrstor64 => with_address(|run, at| restore(run, at, X87 | SSE, X87 | SSE)),
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => with_address(|run, at| {
            let (parts, before) = (requested(run), run.load::<u64>(header(at))?);
            save(run, at, parts)?;
            run.store(header(at), before | parts)
        }),
        // With our three parts, the compacted layout is the standard one.
        Xsavec | Xsavec64 => with_address(|run, at| {
            let parts = requested(run);
            save(run, at, parts)?;
            run.store(header(at), [parts, parts | COMPACTED])
        }),
        Xrstor | Xrstor64 => with_address(|run, at| {
            let (parts, [present, layout, reserved]) = (requested(run), run.load::<[u64; 3]>(header(at))?);
            let allowed = if layout == 0 { XsaveArea::ALL_PARTS } else { layout & XsaveArea::ALL_PARTS };
            require(
                present & !allowed == 0 && reserved == 0 && (layout == 0 || layout == allowed | COMPACTED),
            )?;
            restore(run, at, parts, present)
        }),
        _ => None,
    }
}

fn require(is_valid: bool) -> Outcome {
    if is_valid { Ok(()) } else { Err(Fault::GENERAL_PROTECTION.into()) }
}

fn set_mxcsr(run: &mut Run, value: u32) -> Outcome {
    require(value & !FpuState::initial().mxcsr_mask == 0)?;
    run.engine.settle_exceptions();
    *run.engine.mxcsr() = value;
    Ok(())
}

fn requested(run: &mut Run) -> u64 {
    run.engine.registers().rax & XsaveArea::ALL_PARTS
}

fn header(at: Addr) -> Addr {
    at + offset_of!(XsaveArea, present) as u64
}

const MXCSR: u64 = offset_of!(FpuState, mxcsr) as u64;
const STACK: u64 = offset_of!(FpuState, st) as u64;
/// Each half of the vector registers: its part, its offset and its index.
const HALVES: [(u64, u64, usize); 2] =
    [(SSE, offset_of!(FpuState, xmm) as u64, 0), (AVX, offset_of!(XsaveArea, ymm_upper) as u64, 1)];

fn save(run: &mut Run, at: Addr, parts: u64) -> Outcome {
    let state = run.engine.x87();
    if parts & X87 != 0 {
        run.store(at, [state.control, state.status, state.tags, state.opcode])?;
        run.store(at + 8, [state.instruction, state.operand])?;
        run.store(at + STACK, state.st)?;
    }
    if parts & (SSE | AVX) != 0 {
        let mxcsr = *run.engine.mxcsr();
        run.store(at + MXCSR, [mxcsr, state.mxcsr_mask])?;
    }
    for (_, offset, half) in HALVES.into_iter().filter(|half| parts & half.0 != 0) {
        let values: Halves = from_fn(|number| run.engine.ymm(number as u8).at(half));
        run.store(at + offset, values)?;
    }
    Ok(())
}

/// A part that is asked for and not `present` gets its initial value.
fn restore(run: &mut Run, at: Addr, parts: u64, present: u64) -> Outcome {
    let (legacy, loads) = (run.load::<FpuState>(at)?, |part| parts & present & part != 0);
    let upper = if loads(AVX) { run.load(at + HALVES[1].1)? } else { Halves::default() };
    let lower = if loads(SSE) { legacy.xmm } else { Halves::default() };
    if parts & (SSE | AVX) != 0 {
        set_mxcsr(run, legacy.mxcsr)?;
    }
    if parts & X87 != 0 {
        run.engine.set_x87(&if loads(X87) { legacy } else { FpuState::initial() });
    }
    for (_, _, half) in HALVES.into_iter().filter(|half| parts & half.0 != 0) {
        for (number, &value) in (0..).zip([&lower, &upper][half]) {
            let register = run.engine.ymm(number).with(half, value);
            run.engine.set_ymm(number, register);
        }
    }
    Ok(())
}
