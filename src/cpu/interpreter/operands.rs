//! An instruction's operands, decoded once and read or written on each run.

use emumassif_syscalls::{Access, Addr, Fault};
use iced_x86::{EncodingKind, Instruction, Mnemonic, OpKind, Register};

use super::lanes::{Inputs, Lane, Vector};
use super::{Outcome, Run};

impl Run<'_> {
    #[inline(always)]
    pub(super) fn general(&mut self, number: u8) -> &mut u64 {
        let all: &mut [u64; 17] = zerocopy::transmute_mut!(self.engine.registers());
        &mut all[usize::from(number % 16)]
    }

    #[inline(always)]
    pub(super) fn load<T: Lane>(&mut self, address: Addr) -> Outcome<T> {
        let mut value = T::new_zeroed();
        match self.cached_bytes(address, T::SIZE, Access::Read) {
            Some(bytes) => value.as_mut_bytes().copy_from_slice(bytes),
            None => self.read_slowly(address, value.as_mut_bytes())?,
        }
        Ok(value)
    }

    #[inline(always)]
    pub(super) fn store<T: Lane>(&mut self, address: Addr, value: T) -> Outcome {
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
pub struct Address {
    displacement: u64,
    base: Option<u8>,
    /// A vector register, for a gather.
    pub index: Option<u8>,
    scale: u8,
    alignment: u8,
    is_32_bit: bool,
    segment: Register,
}

fn number(register: Register) -> u8 {
    register.full_register().number() as u8
}

impl Address {
    pub fn of(instruction: &Instruction) -> Self {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let is_absolute = base == Register::None && instruction.memory_displ_size() == 4;
        Self {
            displacement: instruction.memory_displacement64(),
            base: base.is_gpr().then(|| number(base)),
            index: (index != Register::None).then(|| number(index)),
            scale: instruction.memory_index_scale() as u8,
            alignment: alignment(instruction),
            is_32_bit: base.size() == 4 || is_absolute,
            segment: instruction.segment_prefix(),
        }
    }

    /// The implicit operand of `maskmovdqu`.
    pub fn at_rdi(instruction: &Instruction) -> Self {
        let is_32_bit = instruction.op0_kind() == OpKind::MemorySegEDI;
        Self { displacement: 0, base: Some(7), index: None, is_32_bit, ..Self::of(instruction) }
    }

    #[inline(always)]
    pub fn find(&self, run: &mut Run) -> Outcome<Addr> {
        let address = self.unchecked(run);
        if address.0 & u64::from(self.alignment - 1) == 0 { Ok(address) } else { Err(misaligned()) }
    }

    /// Whether or not it is aligned.
    #[inline(always)]
    pub fn unchecked(&self, run: &mut Run) -> Addr {
        let index = self.index.map_or(0, |index| *run.general(index));
        self.with_index(run, index)
    }

    #[inline(always)]
    pub fn with_index(&self, run: &mut Run, index: u64) -> Addr {
        let base = self.base.map_or(0, |base| *run.general(base));
        let sum = Addr(self.displacement) + base + index.wrapping_mul(self.scale.into());
        let offset = if self.is_32_bit { Addr(sum.0 & 0xffff_ffff) } else { sum };
        match self.segment {
            Register::FS => offset + run.engine.segment_bases().0,
            Register::GS => offset + run.engine.segment_bases().1,
            _ => offset,
        }
    }
}

#[cold]
fn misaligned() -> Box<Fault> {
    Fault::GENERAL_PROTECTION.into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Vector,
    General,
    Memory,
    Immediate,
    Flags,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub kind: Kind,
    /// A register's number, or the immediate itself.
    pub number: u8,
    /// In bytes.
    pub size: u8,
}

impl Operand {
    pub const FLAGS: Self = Self { kind: Kind::Flags, number: 0, size: 4 };

    pub fn of(instruction: &Instruction, position: u32) -> Self {
        let register = instruction.op_register(position);
        match instruction.op_kind(position) {
            OpKind::Register => {
                let kind = if register.is_gpr() { Kind::General } else { Kind::Vector };
                Self { kind, number: number(register), size: register.size() as u8 }
            }
            OpKind::Immediate8 => Self { kind: Kind::Immediate, number: instruction.immediate8(), size: 1 },
            _ => Self { kind: Kind::Memory, number: 0, size: instruction.memory_size().size() as u8 },
        }
    }

    pub fn bits(self) -> u32 {
        u32::from(self.size) * 8
    }

    /// Ones in the bits that it has, of the first 64.
    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits().min(64))
    }

    /// Its first 64 bits at most.
    #[inline(always)]
    pub fn read(self, run: &mut Run, address: &Address) -> Outcome<u64> {
        // The commonest by far, which should not wait for a jump table.
        if self.kind == Kind::Vector {
            return Ok(run.engine.xmm(self.number)[0]);
        }
        Ok(match self.kind {
            Kind::General => *run.general(self.number) & self.mask(),
            Kind::Memory => {
                let address = address.find(run)?;
                match self.size {
                    8 => run.load(address)?,
                    4 => run.load::<u32>(address)?.into(),
                    _ => load_short(run, address, self.size)?,
                }
            }
            _ => self.number.into(),
        })
    }

    /// For all but a vector register.
    #[inline(always)]
    pub fn write(self, run: &mut Run, address: &Address, value: u64) -> Outcome {
        match self.kind {
            Kind::Memory => {
                let address = address.find(run)?;
                match self.size {
                    8 => run.store(address, value)?,
                    4 => run.store(address, value as u32)?,
                    _ => store_short(run, address, self.size, value)?,
                }
            }
            Kind::Flags => run.engine.set_flags(value as u32),
            _ => {
                let register = run.general(self.number);
                let kept = if self.size < 4 { *register & !self.mask() } else { 0 };
                *register = kept | value & self.mask();
            }
        }
        Ok(())
    }
}

fn load_short(run: &mut Run, address: Addr, size: u8) -> Outcome<u64> {
    Ok(if size == 2 { run.load::<u16>(address)?.into() } else { run.load::<u8>(address)?.into() })
}

fn store_short(run: &mut Run, address: Addr, size: u8, value: u64) -> Outcome {
    if size == 2 { run.store(address, value as u16) } else { run.store(address, value as u8) }
}

/// The operands of a vector instruction, in one shape for SSE's forms and AVX's.
#[derive(Clone, Copy)]
pub struct Operands {
    pub target: Operand,
    /// The register before the last source, which in most SSE forms is the target.
    pub a: u8,
    pub b: Operand,
    /// A blend's mask, or else the target.
    pub c: u8,
    pub immediate: u8,
    pub address: Address,
    /// Such an instruction clears the upper half of an XMM target.
    pub is_vex: bool,
}

impl Operands {
    pub fn of(instruction: &Instruction) -> Self {
        let all = (0..instruction.op_count()).map(|position| Operand::of(instruction, position));
        let (immediate, mut named): (Vec<_>, Vec<_>) =
            all.partition(|operand| operand.kind == Kind::Immediate);
        let target = named[0];
        let c = if named.len() == 4 { named.remove(3) } else { target };
        Self {
            target,
            a: named[named.len() - 2].number,
            b: named[named.len() - 1],
            c: c.number,
            immediate: immediate.first().map_or(0, |operand| operand.number),
            address: Address::of(instruction),
            is_vex: instruction.encoding() == EncodingKind::VEX,
        }
    }

    #[inline(always)]
    pub fn read(&self, run: &mut Run) -> Outcome<Inputs> {
        let b = match (self.b.kind, self.b.size) {
            (Kind::Vector, _) => run.engine.ymm(self.b.number),
            (_, 32) => self.address.find(run).and_then(|address| run.load(address))?,
            (_, 16) => Vector::of(self.address.find(run).and_then(|address| run.load::<[u64; 2]>(address))?),
            _ => Vector::of(self.b.read(run, &self.address)?),
        };
        let (a, c) = (run.engine.ymm(self.a), run.engine.ymm(self.c));
        Ok(Inputs {
            a,
            b,
            c,
            immediate: self.immediate.into(),
            width: self.target.size.max(self.b.size).into(),
        })
    }

    #[inline(always)]
    pub fn write(&self, run: &mut Run, value: Vector) -> Outcome {
        let Operand { kind, number, size } = self.target;
        match (kind, size) {
            (Kind::Vector, 32) => run.engine.set_ymm(number, value),
            (Kind::Vector, _) => self.write_xmm(run, [value.0[0], value.0[1]]),
            (_, 32) => self.address.find(run).and_then(|address| run.store(address, value))?,
            (_, 16) => self.address.find(run).and_then(|address| run.store(address, value.at::<u128>(0)))?,
            _ => self.target.write(run, &self.address, value.0[0])?,
        }
        Ok(())
    }

    #[inline(always)]
    pub fn write_xmm(&self, run: &mut Run, value: [u64; 2]) {
        *run.engine.xmm(self.target.number) = value;
        if self.is_vex {
            *run.engine.ymm_upper(self.target.number) = [0; 2];
        }
    }
}
