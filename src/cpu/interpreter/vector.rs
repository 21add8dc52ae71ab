//! The table of vector instructions that only move bits or compute with integers, which [`super::plan`] consults.
//!
//! In its closures, `x` is the instruction's inputs and `i` is the index of a lane of the result. Where each half is
//! treated alone, `h` is the index of the half's first lane, and `i` counts from there.

use iced_x86::Instruction;

use super::eflags::{CARRY, ZERO, flag_if};
use super::host_shuffle::shuffle_half;
use super::lanes::{Lane, Vector, VectorInputs};
use super::operands::{Operand, OperandKind, VectorOperands};
use super::{AnyOperation, CpuRun, crypto, operation};

pub type VectorFunction = fn(&VectorInputs) -> Vector;

/// Whether the engine would overwrite lanes of this SSE instruction's source that it has yet to read.
pub fn is_wrong_in_engine(name: &str, instruction: &Instruction) -> bool {
    let is_horizontal = name.starts_with("phadd") || name.starts_with("phsub");
    name == "mpsadbw" || (is_horizontal && instruction.op0_register() == instruction.op1_register())
}

pub fn operation_for(name: &str, instruction: &Instruction) -> Option<AnyOperation> {
    if instruction.op0_register().is_mm() {
        return None;
    }
    let mut operands = VectorOperands::of(instruction);
    let has_immediate = Operand::of(instruction, instruction.op_count() - 1).kind == OperandKind::Immediate;
    if has_immediate && ["psll", "psrl", "psra"].iter().any(|shift| name.starts_with(shift)) {
        // A shift by an immediate is given the shape of one by a register: the value in `a`, and the count in `b`.
        operands.a = operands.b.number;
        operands.b = Operand::of(instruction, 2);
    }
    if name.contains("test") {
        operands.target = Operand::FLAGS;
    }
    let kernel = moves(name, &operands, instruction.op_count())
        .or_else(|| shuffles(name, has_immediate))
        .or_else(|| arithmetic(name))
        .or_else(|| resizing(name))
        .or_else(|| families(name))
        .or_else(|| crypto::function_for(name).map(kernel))?;
    kernel(operands)
}

/// Makes an instruction's operation from its operands.
type Kernel = Box<dyn FnOnce(VectorOperands) -> Option<AnyOperation>>;

/// Each function gets a shortcut of its own, in which vectors stay in the host's registers.
fn kernel(compute: impl Fn(&VectorInputs) -> Vector + Copy + 'static) -> Kernel {
    Box::new(move |operands| {
        let attempt = move |run: &mut CpuRun| {
            let result = compute(&operands.try_read(run)?);
            operands.try_write(run, result)
        };
        Some(in_every_case(operands, Box::new(compute))?.with_shortcut(attempt))
    })
}

fn in_every_case(
    operands: VectorOperands,
    compute: Box<dyn Fn(&VectorInputs) -> Vector>,
) -> Option<AnyOperation> {
    operation(move |run| {
        let result = compute(&operands.read(run)?);
        operands.write(run, result)
    })
}

fn moves(name: &str, operands: &VectorOperands, operand_count: u32) -> Option<Kernel> {
    let is_store = operands.target.kind == OperandKind::Memory;
    Some(match name {
        "movaps" | "movapd" | "movups" | "movupd" | "movdqa" | "movdqu" | "lddqu" | "movd" => kernel(|x| x.b),
        "movntdq" | "movntdqa" | "movntps" | "movntpd" => kernel(|x| x.b),
        "movss" | "movsd" | "movlps" | "movlpd" if operand_count == 2 => kernel(|x| x.b),
        "movq" => kernel(|x| Vector::of(x.b.0[0])),
        "movss" => kernel(|x| x.a.with::<u32>(0, x.b.at(0))),
        "movsd" | "movlps" | "movlpd" => kernel(|x| x.a.with(0, x.b.0[0])),
        "movhps" | "movhpd" if is_store => kernel(|x| Vector::of(x.b.0[1])),
        "movhps" | "movhpd" | "movlhps" => kernel(|x| x.a.with(1, x.b.0[0])),
        "movhlps" => kernel(|x| x.a.with(0, x.b.0[1])),
        "movddup" => kernel(|x| Vector::build::<u64>(|i| x.b.at(i & !1))),
        "movsldup" => kernel(|x| Vector::build::<u32>(|i| x.b.at(i & !1))),
        "movshdup" => kernel(|x| Vector::build::<u32>(|i| x.b.at(i | 1))),
        "pmovmskb" => kernel(|x| Vector::of(x.b.signs::<u8>(x.width))),
        "movmskps" => kernel(|x| Vector::of(x.b.signs::<u32>(x.width))),
        "movmskpd" => kernel(|x| Vector::of(x.b.signs::<u64>(x.width))),
        "broadcastss" => kernel(broadcast::<u32>),
        "broadcastsd" => kernel(broadcast::<u64>),
        "broadcastf128" | "broadcasti128" => kernel(broadcast::<u128>),
        "extractps" => kernel(extract::<u32>),
        "extractf128" | "extracti128" => kernel(extract::<u128>),
        "insertf128" | "inserti128" => kernel(|x| x.a.with::<u128>(x.immediate, x.b.at(0))),
        // Bits 7:6 of the immediate choose the source's lane, unless the source is one lane in memory.
        "insertps" if operands.b.kind == OperandKind::Memory => kernel(|x| insert_single(x, 0)),
        "insertps" => kernel(|x| insert_single(x, x.field(2, 3))),
        _ => return None,
    })
}

#[inline(always)]
fn broadcast<T: Lane>(x: &VectorInputs) -> Vector {
    Vector::build::<T>(|_| x.b.at(0))
}

/// The immediate chooses a lane of an XMM register, or a half of a YMM register.
#[inline(always)]
fn extract<T: Lane>(x: &VectorInputs) -> Vector {
    Vector::of::<T>(x.b.at(x.immediate % T::PER_HALF.max(2)))
}

/// Bits 5:4 of the immediate choose the target's lane, and bits 3:0 the lanes to clear.
fn insert_single(x: &VectorInputs, source_lane: usize) -> Vector {
    let inserted = x.a.with::<u32>(x.field(2, 2), x.b.at(source_lane));
    Vector::build::<u32>(|i| if x.has_bit(i) { 0 } else { inserted.at(i) })
}

fn shuffles(name: &str, has_immediate: bool) -> Option<Kernel> {
    Some(match name {
        "permilps" if !has_immediate => {
            kernel(|x| x.in_halves::<u32>(|h, i| x.a.at(h + x.b.at::<u32>(h + i) as usize % 4)))
        }
        "permilpd" if !has_immediate => {
            kernel(|x| x.in_halves::<u64>(|h, i| x.a.at(h + x.b.0[h + i] as usize / 2 % 2)))
        }
        "pshufd" | "permilps" => kernel(|x| x.in_halves::<u32>(|h, i| x.b.at(h + x.field(2, i)))),
        "permilpd" => kernel(|x| x.in_halves::<u64>(|h, i| x.b.at(h + x.field(1, h + i)))),
        "pshuflw" => kernel(|x| x.in_halves::<u16>(|h, i| x.b.at(h + if i < 4 { x.field(2, i) } else { i }))),
        "pshufhw" => {
            kernel(|x| x.in_halves::<u16>(|h, i| x.b.at(h + if i < 4 { i } else { 4 + x.field(2, i) })))
        }
        "pshufb" => kernel(shuffle_bytes),
        "shufps" => kernel(|x| x.in_halves::<u32>(|h, i| x.joined(h, i / 2 * 4 + x.field(2, i)))),
        "shufpd" => kernel(|x| x.in_halves::<u64>(|h, i| x.joined(h, i * 2 + x.field(1, h + i)))),
        "palignr" => kernel(align_right),
        "pslldq" => kernel(|x| x.zip::<u128>(|a, _| a.unbounded_shl(8 * x.immediate as u32))),
        "psrldq" => kernel(|x| x.zip::<u128>(|a, _| a.unbounded_shr(8 * x.immediate as u32))),
        "permd" | "permps" => kernel(|x| Vector::build::<u32>(|i| x.b.at(x.a.at::<u32>(i) as usize))),
        "permq" | "permpd" => kernel(|x| Vector::build::<u64>(|i| x.b.at(x.field(2, i)))),
        "perm2f128" | "perm2i128" => kernel(permute_halves),
        "punpcklbw" => kernel(interleave::<u8, LOW>),
        "punpckhbw" => kernel(interleave::<u8, HIGH>),
        "punpcklwd" => kernel(interleave::<u16, LOW>),
        "punpckhwd" => kernel(interleave::<u16, HIGH>),
        "punpckldq" | "unpcklps" => kernel(interleave::<u32, LOW>),
        "punpckhdq" | "unpckhps" => kernel(interleave::<u32, HIGH>),
        "punpcklqdq" | "unpcklpd" => kernel(interleave::<u64, LOW>),
        "punpckhqdq" | "unpckhpd" => kernel(interleave::<u64, HIGH>),
        "pblendw" => kernel(blend::<u16>),
        "pblendd" | "blendps" => kernel(blend::<u32>),
        "blendpd" => kernel(blend::<u64>),
        "pblendvb" => kernel(blend_by_signs::<i8>),
        "blendvps" => kernel(blend_by_signs::<i32>),
        "blendvpd" => kernel(blend_by_signs::<i64>),
        _ => return None,
    })
}

#[inline(always)]
fn shuffle_bytes(x: &VectorInputs) -> Vector {
    zerocopy::transmute!([shuffle_half(x.a.at(0), x.b.at(0)), shuffle_half(x.a.at(1), x.b.at(1))])
}

/// In each half, puts `a` above `b` and shifts the two right by as many bytes as the immediate says.
#[inline(always)]
fn align_right(x: &VectorInputs) -> Vector {
    let bits = 8 * x.immediate as u32;
    x.zip::<u128>(|a, b| match bits.checked_sub(u128::BITS) {
        Some(beyond_b) => a.unbounded_shr(beyond_b),
        None => b >> bits | a.unbounded_shl(u128::BITS - bits),
    })
}

/// Four bits of the immediate choose each half of the result. The lowest of them picks a half of the source.
#[inline(always)]
fn permute_halves(x: &VectorInputs) -> Vector {
    const FROM_B: usize = 1 << 1;
    const CLEARS: usize = 1 << 3;
    Vector::build::<u128>(|i| {
        let choice = x.field(4, i);
        let source = if choice & FROM_B != 0 { &x.b } else { &x.a };
        if choice & CLEARS != 0 { 0 } else { source.at(choice) }
    })
}

/// Which eight bytes of each half [`interleave`] takes.
const LOW: usize = 0;
const HIGH: usize = 1;

/// Takes lanes from `a` and from `b` by turns.
#[inline(always)]
fn interleave<T: Lane, const PART: usize>(x: &VectorInputs) -> Vector {
    let first = PART * T::PER_HALF / 2;
    x.in_halves::<T>(|h, i| {
        let source_start = i % 2 * T::PER_HALF;
        x.joined(h, source_start + first + i / 2)
    })
}

#[inline(always)]
fn blend<T: Lane>(x: &VectorInputs) -> Vector {
    Vector::build::<T>(|i| {
        let source = if x.has_bit(i) { &x.b } else { &x.a };
        source.at(i)
    })
}

#[inline(always)]
fn blend_by_signs<T: Lane + Into<i64>>(x: &VectorInputs) -> Vector {
    Vector::build::<T>(|i| if x.c.at::<T>(i).into() < 0 { x.b.at(i) } else { x.a.at(i) })
}

fn arithmetic(name: &str) -> Option<Kernel> {
    const SIGNS_OF_SINGLES: u64 = 1 << 63 | 1 << 31;
    const SIGN_OF_DOUBLE: u64 = 1 << 63;
    Some(match name {
        "pand" | "andps" | "andpd" => kernel(|x| x.zip::<u64>(|a, b| a & b)),
        "pandn" | "andnps" | "andnpd" => kernel(|x| x.zip::<u64>(|a, b| !a & b)),
        "por" | "orps" | "orpd" => kernel(|x| x.zip::<u64>(|a, b| a | b)),
        "pxor" | "xorps" | "xorpd" => kernel(|x| x.zip::<u64>(|a, b| a ^ b)),
        "ptest" => kernel(|x| test(x, u64::MAX)),
        "testps" => kernel(|x| test(x, SIGNS_OF_SINGLES)),
        "testpd" => kernel(|x| test(x, SIGN_OF_DOUBLE)),
        "phaddsw" => kernel(|x| x.pairs(i16::saturating_add)),
        "phsubsw" => kernel(|x| x.pairs(i16::saturating_sub)),
        "pmulhw" => kernel(|x| x.zip::<i16>(|a, b| ((i32::from(a) * i32::from(b)) >> 16) as i16)),
        "pmulhuw" => kernel(|x| x.zip::<u16>(|a, b| ((u32::from(a) * u32::from(b)) >> 16) as u16)),
        "pmulhrsw" => {
            kernel(|x| x.zip::<i16>(|a, b| ((i32::from(a) * i32::from(b) + (1 << 14)) >> 15) as i16))
        }
        "pmuldq" => kernel(|x| x.zip::<i64>(|a, b| i64::from(a as i32) * i64::from(b as i32))),
        "pmuludq" => kernel(|x| x.zip::<u64>(|a, b| u64::from(a as u32) * u64::from(b as u32))),
        "pmaddwd" => kernel(|x| {
            x.zip::<i32>(|a, b| {
                (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
            })
        }),
        "pmaddubsw" => kernel(|x| {
            x.zip::<i16>(|a, b| {
                (i16::from(a as u8) * i16::from(b as i8)).saturating_add((a >> 8 & 0xff) * (b >> 8))
            })
        }),
        "psadbw" => kernel(sums_of_distances),
        "mpsadbw" => kernel(sliding_distances),
        "phminposuw" => kernel(|x| {
            let (value, position) = (0..8).map(|i| (x.b.at::<u16>(i), i as u16)).min().unwrap_or_default();
            Vector::of([value, position])
        }),
        _ => return None,
    })
}

/// Gives the flags of `ptest` and its kin, which look at these bits of each quadword.
fn test(x: &VectorInputs, bits: u64) -> Vector {
    let quadwords = 0..x.width / 8;
    let is_b_outside_a = quadwords.clone().all(|i| x.a.0[i] & x.b.0[i] & bits == 0);
    let is_b_inside_a = quadwords.clone().all(|i| !x.a.0[i] & x.b.0[i] & bits == 0);
    Vector::of(flag_if(ZERO, is_b_outside_a) | flag_if(CARRY, is_b_inside_a))
}

/// For each quadword, the sum of the absolute differences between its bytes in `a` and in `b`.
#[inline(always)]
fn sums_of_distances(x: &VectorInputs) -> Vector {
    const EVEN_BYTES: u64 = 0x00ff_00ff_00ff_00ff;
    let distances = x.zip(u8::abs_diff);
    Vector(distances.0.map(|bytes| {
        let words = (bytes & EVEN_BYTES) + (bytes >> 8 & EVEN_BYTES);
        let doublewords = words + (words >> 16);
        (doublewords + (doublewords >> 32)) & 0xffff
    }))
}

/// Compares four bytes of `b` with four of `a`, at eight places. Three bits of the immediate place them in each half.
fn sliding_distances(x: &VectorInputs) -> Vector {
    x.in_halves::<u16>(|h, i| {
        let control = x.immediate >> (h / u16::PER_HALF * 3);
        let first_byte = 2 * h;
        let offset_in_a = (control >> 2 & 1) * 4;
        let offset_in_b = (control & 0b11) * 4;
        distance(x, first_byte + offset_in_a + i, first_byte + offset_in_b, 4)
    })
}

/// The sum of absolute differences between some bytes of `a` and some of `b`.
#[inline(always)]
fn distance(x: &VectorInputs, in_a: usize, in_b: usize, count: usize) -> u16 {
    (0..count).map(|i| u16::from(x.a.at::<u8>(in_a + i).abs_diff(x.b.at(in_b + i)))).sum()
}

/// Instructions that change the size of lanes.
fn resizing(name: &str) -> Option<Kernel> {
    #[inline(always)]
    fn extend<Narrow: Lane, Wide: Lane + From<Narrow>>(x: &VectorInputs) -> Vector {
        Vector::build::<Wide>(|i| x.b.at::<Narrow>(i).into())
    }
    macro_rules! pack {
        ($wide:ty => $narrow:ty) => {
            |x| {
                let least = <$narrow>::MIN.into();
                let most = <$narrow>::MAX.into();
                let narrowed =
                    |wide: &Vector| Vector::build(|i| wide.at::<$wide>(i).clamp(least, most) as $narrow);
                let (Vector(a), Vector(b)) = (narrowed(&x.a), narrowed(&x.b));
                Vector([a[0], b[0], a[1], b[1]])
            }
        };
    }
    Some(match name {
        "packsswb" => kernel(pack!(i16 => i8)),
        "packuswb" => kernel(pack!(i16 => u8)),
        "packssdw" => kernel(pack!(i32 => i16)),
        "packusdw" => kernel(pack!(i32 => u16)),
        "pmovsxbw" => kernel(extend::<i8, i16>),
        "pmovsxbd" => kernel(extend::<i8, i32>),
        "pmovsxbq" => kernel(extend::<i8, i64>),
        "pmovsxwd" => kernel(extend::<i16, i32>),
        "pmovsxwq" => kernel(extend::<i16, i64>),
        "pmovsxdq" => kernel(extend::<i32, i64>),
        "pmovzxbw" => kernel(extend::<u8, u16>),
        "pmovzxbd" => kernel(extend::<u8, u32>),
        "pmovzxbq" => kernel(extend::<u8, u64>),
        "pmovzxwd" => kernel(extend::<u16, u32>),
        "pmovzxwq" => kernel(extend::<u16, u64>),
        "pmovzxdq" => kernel(extend::<u32, u64>),
        _ => return None,
    })
}

/// Instructions whose last letter gives the size of their lanes.
fn families(name: &str) -> Option<Kernel> {
    // `U` and `S` are the unsigned and the signed type of that size.
    macro_rules! sized {
        ($unsigned:ty, $signed:ty, $family:expr) => {{
            type U = $unsigned;
            type S = $signed;
            /// Any count beyond 64 shifts out as much as 64 does.
            fn count(bits: impl Into<u64>) -> u32 {
                bits.into().min(64) as u32
            }
            match $family {
                "padd" => kernel(|x| x.zip(U::wrapping_add)),
                "psub" => kernel(|x| x.zip(U::wrapping_sub)),
                "padds" => kernel(|x| x.zip(S::saturating_add)),
                "psubs" => kernel(|x| x.zip(S::saturating_sub)),
                "paddus" => kernel(|x| x.zip(U::saturating_add)),
                "psubus" => kernel(|x| x.zip(U::saturating_sub)),
                "phadd" => kernel(|x| x.pairs(U::wrapping_add)),
                "phsub" => kernel(|x| x.pairs(U::wrapping_sub)),
                "pmull" => kernel(|x| x.zip(U::wrapping_mul)),
                "pavg" => kernel(|x| x.zip::<U>(|a, b| (a | b) - (a ^ b) / 2)),
                "pmins" => kernel(|x| x.zip(S::min)),
                "pmaxs" => kernel(|x| x.zip(S::max)),
                "pminu" => kernel(|x| x.zip(U::min)),
                "pmaxu" => kernel(|x| x.zip(U::max)),
                "pabs" => kernel(|x| x.zip::<S>(|_, b| b.wrapping_abs())),
                "psign" => kernel(|x| x.zip::<S>(|a, b| a.wrapping_mul(b.signum()))),
                "pcmpeq" => kernel(|x| x.zip::<S>(|a, b| -S::from(a == b))),
                "pcmpgt" => kernel(|x| x.zip::<S>(|a, b| -S::from(a > b))),
                "psll" => kernel(|x| x.zip::<U>(|a, _| a.unbounded_shl(count(x.b.0[0])))),
                "psrl" => kernel(|x| x.zip::<U>(|a, _| a.unbounded_shr(count(x.b.0[0])))),
                "psra" => kernel(|x| x.zip::<S>(|a, _| a.unbounded_shr(count(x.b.0[0])))),
                "psllv" => kernel(|x| x.zip::<U>(|a, b| a.unbounded_shl(count(b)))),
                "psrlv" => kernel(|x| x.zip::<U>(|a, b| a.unbounded_shr(count(b)))),
                "psrav" => kernel(|x| x.zip::<S>(|a, b| a.unbounded_shr(count(b as U)))),
                "pbroadcast" => kernel(broadcast::<U>),
                "pextr" => kernel(extract::<U>),
                "pinsr" => kernel(|x| x.a.with::<U>(x.immediate % U::PER_HALF, x.b.at(0))),
                _ => return None,
            }
        }};
    }
    Some(match name.split_at(name.len() - 1) {
        (family, "b") => sized!(u8, i8, family),
        (family, "w") => sized!(u16, i16, family),
        (family, "d") => sized!(u32, i32, family),
        (family, "q") => sized!(u64, i64, family),
        _ => return None,
    })
}
