//! The table of instructions that save, restore and clear the floating-point and vector state, which
//! [`super::plan`] consults.

use std::array::from_fn;
use std::mem::offset_of;

use emumassif_syscalls::{Addr, Fault, FpuState, XsaveArea};
use iced_x86::{Instruction, Mnemonic};

use super::lanes::Vector;
use super::operands::MemoryOperand;
use super::{AnyOperation, CpuRun, OrFault, operation};

const X87: u64 = XsaveArea::X87_PART;
const SSE: u64 = XsaveArea::SSE_PART;
const AVX: u64 = XsaveArea::AVX_PART;
/// This bit of the header's XCOMP_BV marks the compacted layout.
const COMPACTED: u64 = 1 << 63;

/// The offsets of the pieces of a save area.
const X87_POINTERS: u64 = offset_of!(FpuState, instruction) as u64;
const MXCSR: u64 = offset_of!(FpuState, mxcsr) as u64;
const X87_REGISTERS: u64 = offset_of!(FpuState, st) as u64;
const XMM_REGISTERS: u64 = offset_of!(FpuState, xmm) as u64;
const HEADER: u64 = offset_of!(XsaveArea, present) as u64;
const YMM_UPPER_HALVES: u64 = offset_of!(XsaveArea, ymm_upper) as u64;

const VECTOR_REGISTERS: u8 = 16;
/// The same half of every YMM register.
type Halves = [[u64; 2]; VECTOR_REGISTERS as usize];

pub fn operation_for(instruction: &Instruction) -> Option<AnyOperation> {
    use Mnemonic::*;
    let with_address = |body: fn(&mut CpuRun, Addr) -> OrFault| {
        let memory = MemoryOperand::of(instruction);
        operation(move |run| {
            let address = memory.address(run)?;
            body(run, address)
        })
    };
    match instruction.mnemonic() {
        Vzeroupper => operation(|run| {
            for number in 0..VECTOR_REGISTERS {
                *run.engine.ymm_upper(number) = [0; 2];
            }
            Ok(())
        }),
        Vzeroall => operation(|run| {
            for number in 0..VECTOR_REGISTERS {
                run.engine.set_ymm(number, Vector::default());
            }
            Ok(())
        }),
        Xgetbv => operation(xgetbv),
        Stmxcsr | Vstmxcsr => with_address(store_mxcsr),
        Ldmxcsr | Vldmxcsr => with_address(load_mxcsr),
        Fxsave | Fxsave64 => with_address(|run, area| save(run, area, X87 | SSE)),
        Fxrstor | Fxrstor64 => with_address(|run, area| restore(run, area, X87 | SSE, X87 | SSE)),
        Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => with_address(xsave),
        Xsavec | Xsavec64 => with_address(xsave_compacted),
        Xrstor | Xrstor64 => with_address(xrstor),
        _ => None,
    }
}

fn require(is_valid: bool) -> OrFault {
    if is_valid { Ok(()) } else { Err(Fault::GENERAL_PROTECTION.into()) }
}

/// XCR0 is the only register that `xgetbv` can read here.
fn xgetbv(run: &mut CpuRun) -> OrFault {
    let regs = run.engine.registers();
    require(regs.rcx as u32 == 0)?;
    regs.rax = XsaveArea::ALL_PARTS;
    regs.rdx = 0;
    Ok(())
}

fn store_mxcsr(run: &mut CpuRun, address: Addr) -> OrFault {
    run.engine.settle_exceptions();
    let value = *run.engine.mxcsr();
    run.store(address, value)
}

fn load_mxcsr(run: &mut CpuRun, address: Addr) -> OrFault {
    let value = run.load(address)?;
    set_mxcsr(run, value)
}

fn set_mxcsr(run: &mut CpuRun, value: u32) -> OrFault {
    require(value & !FpuState::initial().mxcsr_mask == 0)?;
    // Exceptions that the engine still holds would otherwise turn up in the new value.
    run.engine.settle_exceptions();
    *run.engine.mxcsr() = value;
    Ok(())
}

/// The parts of the state that an `xsave` or `xrstor` asks for.
fn requested_parts(run: &mut CpuRun) -> u64 {
    run.engine.registers().rax & XsaveArea::ALL_PARTS
}

fn xsave(run: &mut CpuRun, area: Addr) -> OrFault {
    let parts = requested_parts(run);
    let present_before = run.load::<u64>(area + HEADER)?;
    save(run, area, parts)?;
    run.store(area + HEADER, present_before | parts)
}

/// With our three parts, the compacted layout differs from the standard one only in its header.
fn xsave_compacted(run: &mut CpuRun, area: Addr) -> OrFault {
    let parts = requested_parts(run);
    save(run, area, parts)?;
    run.store(area + HEADER, [parts, parts | COMPACTED])
}

fn xrstor(run: &mut CpuRun, area: Addr) -> OrFault {
    let parts = requested_parts(run);
    let [xstate_bv, xcomp_bv, reserved] = run.load::<[u64; 3]>(area + HEADER)?;
    let mut parts_with_room = XsaveArea::ALL_PARTS;
    if xcomp_bv != 0 {
        parts_with_room &= xcomp_bv;
        require(xcomp_bv == parts_with_room | COMPACTED)?;
    }
    require(xstate_bv & !parts_with_room == 0 && reserved == 0)?;
    restore(run, area, parts, xstate_bv)
}

fn save(run: &mut CpuRun, area: Addr, parts: u64) -> OrFault {
    let state = run.engine.x87();
    if parts & X87 != 0 {
        run.store(area, [state.control, state.status, state.tags, state.opcode])?;
        run.store(area + X87_POINTERS, [state.instruction, state.operand])?;
        run.store(area + X87_REGISTERS, state.st)?;
    }
    if parts & (SSE | AVX) != 0 {
        let mxcsr = *run.engine.mxcsr();
        run.store(area + MXCSR, [mxcsr, state.mxcsr_mask])?;
    }
    if parts & SSE != 0 {
        let lower: Halves = from_fn(|number| *run.engine.xmm(number as u8));
        run.store(area + XMM_REGISTERS, lower)?;
    }
    if parts & AVX != 0 {
        let upper: Halves = from_fn(|number| *run.engine.ymm_upper(number as u8));
        run.store(area + YMM_UPPER_HALVES, upper)?;
    }
    Ok(())
}

/// A part that is asked for and not `present` gets its initial value.
fn restore(run: &mut CpuRun, area: Addr, parts: u64, present: u64) -> OrFault {
    let loaded = parts & present;
    // Everything that may fault comes before the first change to a register.
    let legacy = run.load::<FpuState>(area)?;
    let upper = if loaded & AVX != 0 { run.load(area + YMM_UPPER_HALVES)? } else { Halves::default() };
    let lower = if loaded & SSE != 0 { legacy.xmm } else { Halves::default() };
    if parts & (SSE | AVX) != 0 {
        set_mxcsr(run, legacy.mxcsr)?;
    }
    if parts & X87 != 0 {
        let state = if loaded & X87 != 0 { legacy } else { FpuState::initial() };
        run.engine.set_x87(&state);
    }
    if parts & SSE != 0 {
        for (number, half) in (0..).zip(lower) {
            *run.engine.xmm(number) = half;
        }
    }
    if parts & AVX != 0 {
        for (number, half) in (0..).zip(upper) {
            *run.engine.ymm_upper(number) = half;
        }
    }
    Ok(())
}
