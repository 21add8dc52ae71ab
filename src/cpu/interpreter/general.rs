//! Instructions on the general registers. The engine keeps the forms of these that it gets right.

use emumassif_syscalls::{Access, cpuid};
use iced_x86::{Instruction, Mnemonic, OpKind};

use super::operands::{Address, Operand};
use super::{ADJUST, Action, CARRY, OVERFLOW, PARITY, Run, SIGN, ZERO, action, flag_if};

pub fn action_for(instruction: &Instruction) -> Option<Action> {
    use Mnemonic::*;
    let is_in_memory = instruction.op0_kind() == OpKind::Memory;
    match instruction.mnemonic() {
        Blsi => compute(instruction, |x| x.with_flags(x.b & x.b.wrapping_neg(), x.b != 0)),
        Bzhi => compute(instruction, |x| x.with_flags(lowest(x.a, x.b), x.b & 0xff >= x.bits.into())),
        Bextr => compute(instruction, |x| {
            x.with_flags(lowest(x.a.unbounded_shr(x.b as u32 & 0xff), x.b >> 8), false)
        }),
        Pdep => compute(instruction, |x| (ones(x.b).map(|(rank, at)| (x.a >> rank & 1) << at).sum(), 0)),
        Pext => compute(instruction, |x| (ones(x.b).map(|(rank, at)| (x.a >> at & 1) << rank).sum(), 0)),
        // The engine forgets the immediate's byte when it works out where these operands are.
        Shld | Shrd
            if instruction.is_ip_rel_memory_operand() && instruction.op2_kind() == OpKind::Immediate8 =>
        {
            shift_pair(instruction)
        }
        Rorx if instruction.is_ip_rel_memory_operand() => compute(instruction, |x| {
            let count = x.b as u32 % x.bits;
            (x.a >> count | x.a.unbounded_shl(x.bits - count), 0)
        }),
        Adcx => compute(instruction, |x| x.add_with(CARRY)),
        Adox => compute(instruction, |x| x.add_with(OVERFLOW)),
        Neg if instruction.has_lock_prefix() => compute(instruction, |x| subtract(0, x.b, x.bits)),
        // The engine changes the carry before the store, which may yet fault.
        Rcl if is_in_memory => compute(instruction, |x| x.rotate_with_carry(true)),
        Rcr if is_in_memory => compute(instruction, |x| x.rotate_with_carry(false)),
        Cmpxchg if instruction.op1_register().size() == 4 => compare_and_exchange(instruction),
        Cmpxchg16b => compare_and_exchange_pair(Address::of(instruction)),
        Rdrand | Rdseed => {
            let (target, address) = (Operand::of(instruction, 0), Address::of(instruction));
            action(move |run| {
                let value = run.random.draw();
                run.engine.set_flags(CARRY);
                target.write(run, &address, value)
            })
        }
        Reservednop => action(|_| Ok(())),
        Clflushopt | Clwb => {
            let address = Address::of(instruction);
            action(move |run| address.find(run).and_then(|at| run.load::<u8>(at)).map(drop))
        }
        Cpuid => action(|run| {
            let (level, regs) = (run.turn.level, run.engine.registers());
            [regs.rax, regs.rbx, regs.rcx, regs.rdx] =
                cpuid(level, regs.rax as u32, regs.rcx as u32).map(u64::from);
            Ok(())
        }),
        Rdtsc => action(|run| {
            read_time(run);
            Ok(())
        }),
        Rdtscp => action(|run| {
            read_time(run);
            run.engine.registers().rcx = 0;
            Ok(())
        }),
        _ => None,
    }
}

/// The time-stamp counter ticks once per virtual nanosecond.
fn read_time(run: &mut Run) {
    let ticks = run.turn.now + run.executed();
    let regs = run.engine.registers();
    (regs.rax, regs.rdx) = (ticks & 0xffff_ffff, ticks >> 32);
}

/// The last two operands, and the flags before.
struct Inputs {
    a: u64,
    b: u64,
    bits: u32,
    flags: u32,
}

/// The function gives the result and the new flags.
fn compute(instruction: &Instruction, function: fn(Inputs) -> (u64, u32)) -> Option<Action> {
    let last = instruction.op_count() - 1;
    let [target, a, b] = [0, last.saturating_sub(1), last].map(|position| Operand::of(instruction, position));
    let address = Address::of(instruction);
    let sets_flags = !matches!(instruction.mnemonic(), Mnemonic::Pdep | Mnemonic::Pext | Mnemonic::Rorx);
    let reads_flags =
        instruction.rflags_read() != 0 || matches!(instruction.mnemonic(), Mnemonic::Rcl | Mnemonic::Rcr);
    action(move |run| {
        let flags = if reads_flags { run.engine.flags() } else { 0 };
        let (a, b) = (a.read(run, &address)?, b.read(run, &address)?);
        let (result, flags) = function(Inputs { a, b, bits: target.bits(), flags });
        target.write(run, &address, result)?;
        if sets_flags {
            run.engine.set_flags(flags);
        }
        Ok(())
    })
}

impl Inputs {
    fn with_flags(&self, result: u64, carries: bool) -> (u64, u32) {
        (result, describe(result, self.bits) | flag_if(CARRY, carries))
    }

    fn add_with(&self, carry: u32) -> (u64, u32) {
        let sum = u128::from(self.a) + u128::from(self.b) + u128::from(self.flags & carry != 0);
        (sum as u64, self.flags & !carry | flag_if(carry, sum >> self.bits != 0))
    }

    fn rotate_with_carry(&self, is_left: bool) -> (u64, u32) {
        let (width, count) = (self.bits + 1, self.b as u32 % self.bits.max(32));
        if count == 0 {
            return (self.a, self.flags);
        }
        let left = if is_left { count % width } else { width - count % width };
        let before = u128::from(self.a) | u128::from(self.flags & CARRY) << self.bits;
        let after = before << left | before >> (width - left);
        let sign_changed = (before ^ after) >> (self.bits - 1) & 1 == 1;
        let changed = flag_if(CARRY, after >> self.bits & 1 == 1) | flag_if(OVERFLOW, sign_changed);
        (after as u64, self.flags & !(CARRY | OVERFLOW) | changed)
    }
}

/// As many of the lowest bits as the lowest byte of `count` says.
fn lowest(value: u64, count: u64) -> u64 {
    value & !u64::MAX.unbounded_shl(count as u32 & 0xff)
}

/// The rank and the position of each bit that is set.
fn ones(mask: u64) -> impl Iterator<Item = (usize, u32)> {
    let rests = std::iter::successors(Some(mask), |rest| Some(rest & rest.wrapping_sub(1)));
    rests.take_while(|&rest| rest != 0).map(u64::trailing_zeros).enumerate()
}

/// The flags that depend on the result alone.
fn describe(result: u64, bits: u32) -> u32 {
    let at_top = (result << (64 - bits)) as i64;
    flag_if(ZERO, at_top == 0)
        | flag_if(SIGN, at_top < 0)
        | flag_if(PARITY, (result as u8).count_ones().is_multiple_of(2))
}

fn subtract(a: u64, b: u64, bits: u32) -> (u64, u32) {
    let result = a.wrapping_sub(b);
    let overflows = ((a ^ b) & (a ^ result)) >> (bits - 1) & 1 == 1;
    let borrows = flag_if(CARRY, a < b) | (a ^ b ^ result) as u32 & ADJUST;
    (result, describe(result, bits) | borrows | flag_if(OVERFLOW, overflows))
}

fn shift_pair(instruction: &Instruction) -> Option<Action> {
    let ([target, source, count], address) =
        ([0, 1, 2].map(|at| Operand::of(instruction, at)), Address::of(instruction));
    let (bits, is_left) = (target.bits(), instruction.mnemonic() == Mnemonic::Shld);
    // The engine's version then changes nothing. Beyond 16 bits, a 16-bit result is undefined.
    let count = Some((u32::from(count.number) % bits.max(32)).min(bits)).filter(|&count| count > 0)?;
    action(move |run| {
        let (old, fill) = (target.read(run, &address)?, source.read(run, &address)?);
        let (result, carry) = match is_left {
            true => (old << count | fill >> (bits - count), old >> (bits - count)),
            false => (old >> count | fill << (bits - count), old >> (count - 1)),
        };
        target.write(run, &address, result)?;
        let sign_changed = (old ^ result) >> (bits - 1) & 1 == 1;
        run.engine.set_flags(describe(result, bits) | carry as u32 & CARRY | flag_if(OVERFLOW, sign_changed));
        Ok(())
    })
}

/// With 32 bits, only the register that gets a new value loses its upper half.
fn compare_and_exchange(instruction: &Instruction) -> Option<Action> {
    let ([target, source], address) =
        ([0, 1].map(|at| Operand::of(instruction, at)), Address::of(instruction));
    let is_in_memory = instruction.op0_kind() == OpKind::Memory;
    action(move |run| {
        let (found, expected) = (target.read(run, &address)?, run.engine.registers().rax & target.mask());
        if found == expected {
            let new = source.read(run, &address)?;
            target.write(run, &address, new)?;
        } else {
            if is_in_memory {
                target.write(run, &address, found)?;
            }
            run.engine.registers().rax = found;
        }
        run.engine.set_flags(subtract(expected, found, 32).1);
        Ok(())
    })
}

fn compare_and_exchange_pair(address: Address) -> Option<Action> {
    action(move |run| {
        let at = address.find(run)?;
        run.reach(at, 16, Access::Write)?;
        let (found, regs) = (run.load::<[u64; 2]>(at)?, *run.engine.registers());
        let is_equal = found == [regs.rax, regs.rdx];
        if is_equal {
            run.store(at, [regs.rbx, regs.rcx])?;
        }
        let (flags, regs) = (run.engine.flags(), run.engine.registers());
        [regs.rax, regs.rdx] = found;
        run.engine.set_flags(flags & !ZERO | flag_if(ZERO, is_equal));
        Ok(())
    })
}
