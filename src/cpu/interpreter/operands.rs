//! An instruction's operands, decoded once and read or written on each run. Every table of operations uses them.

use emumassif_syscalls::{Access, Addr, Fault};
use iced_x86::{EncodingKind, Instruction, Mnemonic, OpKind, Register};
use zerocopy::{FromBytes, IntoBytes};

use super::lanes::{Half, Lane, Vector, VectorInputs};
use super::{CpuRun, OrFault};

/// RDI's number in an instruction's encoding.
const RDI: u8 = 7;

impl CpuRun<'_> {
    /// The general register that has this number in an instruction's encoding.
    #[inline(always)]
    pub(super) fn general(&mut self, number: u8) -> &mut u64 {
        let with_rip: &mut [u64; 17] = zerocopy::transmute_mut!(self.engine.registers());
        &mut with_rip[usize::from(number % 16)]
    }

    #[inline(always)]
    pub(super) fn load<T: Lane>(&mut self, address: Addr) -> OrFault<T> {
        let mut value = T::new_zeroed();
        match self.cached_bytes(address, T::SIZE, Access::Read) {
            Some(bytes) => value.as_mut_bytes().copy_from_slice(bytes),
            None => self.read_slowly(address, value.as_mut_bytes())?,
        }
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn store<T: Lane>(&mut self, address: Addr, value: T) -> OrFault {
        match self.cached_bytes(address, T::SIZE, Access::Write) {
            Some(bytes) => bytes.copy_from_slice(value.as_bytes()),
            None => self.write_slowly(address, value.as_bytes())?,
        }
        Ok(())
    }
}

/// What an instruction's memory operand must be aligned to.
pub fn alignment(instruction: &Instruction) -> u8 {
    use Mnemonic::*;
    let size = instruction.memory_size().size() as u8;
    match instruction.mnemonic() {
        Fxsave | Fxsave64 | Fxrstor | Fxrstor64 => 16,
        Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64 => 64,
        Vmovaps | Vmovapd | Vmovdqa | Vmovntdq | Vmovntdqa | Vmovntps | Vmovntpd => size,
        Movups | Movupd | Movdqu | Lddqu | Maskmovdqu | Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64
        | Pcmpistri | Pcmpistrm => 1,
        _ if size == 16 && instruction.encoding() == EncodingKind::Legacy => 16,
        _ => 1,
    }
}

/// Where an instruction's memory operand is.
#[derive(Clone, Copy)]
pub struct MemoryOperand {
    displacement: u64,
    base: u8,
    /// This is 1, or 0 if there is no base. Multiplying by it is faster than branching.
    base_scale: u8,
    /// The number of a general register, or in a gather of a vector register.
    pub index: u8,
    /// This is 0 if there is no index.
    scale: u8,
    alignment: u8,
    /// The sum is cut to 32 bits before the segment's base is added.
    is_32_bit: bool,
    segment: Register,
    /// The sum is known to be the address, so that most operands skip the two checks above.
    is_flat: bool,
}

fn number(register: Register) -> u8 {
    register.full_register().number() as u8
}

impl MemoryOperand {
    pub fn of(instruction: &Instruction) -> Self {
        let base = instruction.memory_base();
        let is_absolute = base == Register::None && instruction.memory_displ_size() == 4;
        let is_32_bit = base.size() == 4 || is_absolute;
        let index = instruction.memory_index();
        let segment = instruction.segment_prefix();
        Self {
            displacement: instruction.memory_displacement64(),
            base: number(base),
            // The decoder has already added RIP to the displacement, if that is the base.
            base_scale: base.is_gpr().into(),
            index: number(index),
            scale: if index == Register::None { 0 } else { instruction.memory_index_scale() as u8 },
            alignment: alignment(instruction),
            is_32_bit,
            segment,
            is_flat: !is_32_bit && !matches!(segment, Register::FS | Register::GS),
        }
    }

    /// The operand that lies some bytes further on.
    pub fn moved_by(self, bytes: i64) -> Self {
        Self { displacement: self.displacement.wrapping_add_signed(bytes), ..self }
    }

    /// The implicit operand of `maskmovdqu`.
    pub fn at_rdi(instruction: &Instruction) -> Self {
        let is_32_bit = instruction.op0_kind() == OpKind::MemorySegEDI;
        Self {
            displacement: 0,
            base: RDI,
            base_scale: 1,
            scale: 0,
            is_32_bit,
            is_flat: false,
            ..Self::of(instruction)
        }
    }

    #[inline(always)]
    pub fn load<T: Lane>(&self, run: &mut CpuRun) -> OrFault<T> {
        let address = self.address(run)?;
        run.load(address)
    }

    #[inline(always)]
    pub fn store<T: Lane>(&self, run: &mut CpuRun, value: T) -> OrFault {
        let address = self.address(run)?;
        run.store(address, value)
    }

    /// Works out the address, and faults if it is not aligned as the instruction requires.
    #[inline(always)]
    pub fn address(&self, run: &mut CpuRun) -> OrFault<Addr> {
        let address = self.unchecked_address(run);
        if self.is_aligned(address) { Ok(address) } else { Err(misaligned()) }
    }

    /// The operand's bytes, if it is aligned as the instruction requires and the TLB allows `access` to them.
    #[inline(always)]
    pub fn cached_bytes<'a>(&self, run: &'a mut CpuRun, size: u8, access: Access) -> Option<&'a mut [u8]> {
        let address = self.unchecked_address(run);
        if self.is_aligned(address) && size > 0 {
            run.cached_bytes(address, size.into(), access)
        } else {
            None
        }
    }

    #[inline(always)]
    fn is_aligned(&self, address: Addr) -> bool {
        address.0 & u64::from(self.alignment - 1) == 0
    }

    /// Works out the address, whether or not it is aligned.
    #[inline(always)]
    pub fn unchecked_address(&self, run: &mut CpuRun) -> Addr {
        let index = *run.general(self.index);
        self.address_with_index(run, index)
    }

    #[inline(always)]
    pub fn address_with_index(&self, run: &mut CpuRun, index: u64) -> Addr {
        let base = *run.general(self.base) * u64::from(self.base_scale);
        let sum = Addr(self.displacement) + base + index.wrapping_mul(self.scale.into());
        if self.is_flat {
            return sum;
        }
        let offset = if self.is_32_bit { Addr(u64::from(sum.0 as u32)) } else { sum };
        match self.segment {
            Register::FS => offset + run.engine.fs_base(),
            Register::GS => offset + run.engine.gs_base(),
            _ => offset,
        }
    }
}

#[cold]
fn misaligned() -> Box<Fault> {
    Fault::GENERAL_PROTECTION.into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum OperandKind {
    Vector,
    General,
    Memory,
    Immediate,
    /// The arithmetic flags, as the target of a comparison.
    Flags,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub kind: OperandKind,
    /// A register's number, or the immediate itself.
    pub number: u8,
    /// The size in bytes.
    pub size: u8,
}

impl Operand {
    pub const FLAGS: Self = Self { kind: OperandKind::Flags, number: 0, size: 4 };

    pub fn of(instruction: &Instruction, position: u32) -> Self {
        let register = instruction.op_register(position);
        match instruction.op_kind(position) {
            OpKind::Register => {
                let kind = if register.is_gpr() { OperandKind::General } else { OperandKind::Vector };
                Self { kind, number: number(register), size: register.size() as u8 }
            }
            OpKind::Immediate8 => {
                Self { kind: OperandKind::Immediate, number: instruction.immediate8(), size: 1 }
            }
            _ => Self { kind: OperandKind::Memory, number: 0, size: instruction.memory_size().size() as u8 },
        }
    }

    pub fn bits(self) -> u32 {
        u32::from(self.size) * 8
    }

    /// A mask of the operand's bits, or of its first 64.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits().min(64))
    }

    /// Reads the operand, or its first 64 bits. `memory` is where the instruction's memory operand is.
    #[inline(always)]
    pub fn read(self, run: &mut CpuRun, memory: &MemoryOperand) -> OrFault<u64> {
        // A vector register is the commonest by far, and should not wait for a jump table.
        if self.kind == OperandKind::Vector {
            return Ok(run.engine.xmm(self.number)[0]);
        }
        Ok(match self.kind {
            OperandKind::General => *run.general(self.number) & self.mask(),
            OperandKind::Memory => {
                let address = memory.address(run)?;
                match self.size {
                    8 => run.load(address)?,
                    4 => run.load::<u32>(address)?.into(),
                    _ => load_short(run, address, self.size)?,
                }
            }
            _ => self.number.into(),
        })
    }

    /// Writes any operand but a vector register.
    #[inline(always)]
    pub fn write(self, run: &mut CpuRun, memory: &MemoryOperand, value: u64) -> OrFault {
        match self.kind {
            OperandKind::Memory => {
                let address = memory.address(run)?;
                match self.size {
                    8 => run.store(address, value)?,
                    4 => run.store(address, value as u32)?,
                    _ => store_short(run, address, self.size, value)?,
                }
            }
            OperandKind::Flags => run.engine.set_flags(value as u32),
            _ => self.write_general(run, value),
        }
        Ok(())
    }

    /// Writes an operand that is a general register.
    #[inline(always)]
    pub fn write_general(self, run: &mut CpuRun, value: u64) {
        let register = run.general(self.number);
        // A write of 32 bits clears the upper half, and a narrower one keeps the rest.
        let kept = if self.size < 4 { *register & !self.mask() } else { 0 };
        *register = kept | (value & self.mask());
    }
}

fn load_short(run: &mut CpuRun, address: Addr, size: u8) -> OrFault<u64> {
    Ok(if size == 2 { run.load::<u16>(address)?.into() } else { run.load::<u8>(address)?.into() })
}

fn store_short(run: &mut CpuRun, address: Addr, size: u8, value: u64) -> OrFault {
    if size == 2 { run.store(address, value as u16) } else { run.store(address, value as u8) }
}

/// The operands of a vector instruction, in one shape for SSE's forms and AVX's.
#[derive(Clone, Copy)]
pub struct VectorOperands {
    pub target: Operand,
    /// The register before the last source, which in most SSE forms is the target.
    pub a: u8,
    /// The last source, which is the one that may be in memory.
    pub b: Operand,
    /// A blend's mask, or else the target.
    pub c: u8,
    pub immediate: u8,
    pub memory: MemoryOperand,
    /// An instruction with a VEX prefix clears the upper half of an XMM target.
    pub is_vex: bool,
}

impl VectorOperands {
    pub fn of(instruction: &Instruction) -> Self {
        let mut named = Vec::new();
        let mut immediate = None;
        for position in 0..instruction.op_count() {
            let operand = Operand::of(instruction, position);
            if operand.kind == OperandKind::Immediate {
                immediate = Some(operand.number);
            } else {
                named.push(operand);
            }
        }
        let target = named[0];
        let c = if named.len() == 4 { named.remove(3) } else { target };
        Self {
            target,
            a: named[named.len() - 2].number,
            b: named[named.len() - 1],
            c: c.number,
            immediate: immediate.unwrap_or(0),
            memory: MemoryOperand::of(instruction),
            is_vex: instruction.encoding() == EncodingKind::VEX,
        }
    }

    #[inline(always)]
    pub fn read(&self, run: &mut CpuRun) -> OrFault<VectorInputs> {
        let b = match (self.b.kind, self.b.size) {
            (OperandKind::Vector, _) => run.engine.ymm(self.b.number),
            (_, 32) => self.memory.load(run)?,
            (_, 16) => Vector::of(self.memory.load::<[u64; 2]>(run)?),
            _ => Vector::of(self.b.read(run, &self.memory)?),
        };
        Ok(self.inputs_with(b, run))
    }

    #[inline(always)]
    fn inputs_with(&self, b: Vector, run: &mut CpuRun) -> VectorInputs {
        VectorInputs {
            a: run.engine.ymm(self.a),
            b,
            c: run.engine.ymm(self.c),
            immediate: self.immediate.into(),
            width: self.target.size.max(self.b.size).into(),
        }
    }

    /// Does what [`Self::read`] does, if that needs no call.
    #[inline(always)]
    pub fn try_read(&self, run: &mut CpuRun) -> Option<VectorInputs> {
        let Operand { kind, number, size } = self.b;
        let mut short = [[0_u64; 2]; 2];
        // Choosing between places, and not between values, lets the compiler load each half in one piece.
        let (low, high): (&[u8], &[u8]) = if kind == OperandKind::Vector {
            run.engine.ymm_halves(number)
        } else if kind == OperandKind::Memory && size >= 16 {
            let (low, high) =
                self.memory.cached_bytes(run, size, Access::Read)?.split_at_checked(Half::SIZE)?;
            (low, if size == 32 { high } else { short[1].as_bytes() })
        } else {
            short[0][0] = self.try_read_short(run)?;
            (short[0].as_bytes(), short[1].as_bytes())
        };
        let b = zerocopy::transmute!([Half::read_from_bytes(low).ok()?, Half::read_from_bytes(high).ok()?]);
        Some(self.inputs_with(b, run))
    }

    #[inline(always)]
    fn try_read_short(&self, run: &mut CpuRun) -> Option<u64> {
        match (self.b.kind, self.b.size) {
            (OperandKind::Memory, 8) => {
                u64::read_from_bytes(self.memory.cached_bytes(run, 8, Access::Read)?).ok()
            }
            (OperandKind::Memory, 4) => {
                u32::read_from_bytes(self.memory.cached_bytes(run, 4, Access::Read)?).ok().map(u64::from)
            }
            (OperandKind::General, _) => Some(*run.general(self.b.number) & self.b.mask()),
            (OperandKind::Immediate, _) => Some(self.b.number.into()),
            _ => None,
        }
    }

    /// Does what [`Self::write`] does, if that needs no call.
    #[inline(always)]
    pub fn try_write(&self, run: &mut CpuRun, value: Vector) -> Option<()> {
        let Operand { kind, number, size } = self.target;
        if kind == OperandKind::Vector && size == 32 {
            run.engine.set_ymm(number, value);
        } else if kind == OperandKind::Vector {
            self.write_xmm(run, value.at(0));
        } else if kind == OperandKind::General && size >= 4 {
            *run.general(number) = value.0[0] & self.target.mask();
        } else if kind == OperandKind::Memory {
            let bytes = self.memory.cached_bytes(run, size, Access::Write)?;
            return match size {
                32 => value.write_to(bytes).ok(),
                16 => value.at::<Half>(0).write_to(bytes).ok(),
                8 => value.at::<u64>(0).write_to(bytes).ok(),
                _ => value.at::<u32>(0).write_to(bytes).ok(),
            };
        } else {
            return None;
        }
        Some(())
    }

    #[inline(always)]
    pub fn write(&self, run: &mut CpuRun, value: Vector) -> OrFault {
        let Operand { kind, number, size } = self.target;
        match (kind, size) {
            (OperandKind::Vector, 32) => run.engine.set_ymm(number, value),
            (OperandKind::Vector, _) => self.write_xmm(run, [value.0[0], value.0[1]]),
            (_, 32) => self.memory.store(run, value)?,
            (_, 16) => self.memory.store(run, value.at::<u128>(0))?,
            _ => self.target.write(run, &self.memory, value.0[0])?,
        }
        Ok(())
    }

    #[inline(always)]
    pub fn write_xmm(&self, run: &mut CpuRun, value: [u64; 2]) {
        *run.engine.xmm(self.target.number) = value;
        if self.is_vex {
            *run.engine.ymm_upper(self.target.number) = [0; 2];
        }
    }
}
