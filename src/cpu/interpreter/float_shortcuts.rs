//! The shortcuts of SSE's and AVX's `+`, `-`, `*` and `/`, for `float.rs`.
//!
//! Each runs its instruction if nothing about it is out of the ordinary: any operand in memory is in the TLB, and the
//! host's arithmetic is sure to be the x86's.

use std::ops::{Add, Div, Mul, Sub};

use emumassif_syscalls::Access;
use wide::{bytemuck, f32x4, f64x2, u64x2};
use zerocopy::FromBytes;

use super::CpuRun;
use super::float_lanes::{Float, is_safe};
use super::lanes::{Half, Lane};
use super::operands::{OperandKind, VectorOperands};
use super::rounding::Rules;

/// Sixteen bytes of lanes in a vector of the host's. A compiler that is left to find these takes them apart again.
pub trait Packed:
    bytemuck::Pod + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// Does for all the lanes of this result what [`is_safe`] does for one.
    fn is_safe_from<const IS_SUM: bool>(self, a: Self, b: Self) -> bool;
}

macro_rules! packed {
    ($packed:ty, $float:ty) => {
        impl Packed for $packed {
            #[inline(always)]
            fn is_safe_from<const IS_SUM: bool>(self, a: Self, b: Self) -> bool {
                let is_zero = |x: Self| x.simd_eq(Self::ZERO);
                let is_large = |x: Self| x.abs().simd_gt(Self::splat(<$float>::MIN_POSITIVE));
                // An operand that is infinite or a NaN never gives an ample result, so it needs no check.
                let is_ample = is_large(self) & self.abs().simd_le(Self::splat(<$float>::MAX));
                if (is_ample & is_large(a) & is_large(b)).all() {
                    return true;
                }
                let is_plain = |x: Self| is_zero(x) | (is_large(x) & x.is_finite());
                let is_exact_zero =
                    if IS_SUM { is_zero(self) } else { is_zero(self) & (is_zero(a) | is_zero(b)) };
                ((is_ample | is_exact_zero) & is_plain(a) & is_plain(b)).all()
            }
        }
    };
}
packed!(f32x4, f32);
packed!(f64x2, f64);

#[inline(always)]
fn is_lax(run: &mut CpuRun) -> bool {
    Rules::new(*run.engine.mxcsr(), 0).is_lax()
}

#[inline(always)]
pub fn scalar<F: Float, const IS_SUM: bool>(
    run: &mut CpuRun,
    operands: &VectorOperands,
    on_host: impl Fn(F, F) -> F,
) -> Option<()> {
    let b = if operands.b.kind == OperandKind::Vector {
        F::of(run.engine.xmm(operands.b.number)[0])
    } else {
        F::read_from_bytes(operands.memory.cached_bytes(run, F::SIZE as u8, Access::Read)?).ok()?
    };
    let [low, high] = *run.engine.xmm(operands.a);
    let a = F::of(low);
    let result = on_host(a, b);
    let is_usual = result.is_ample_with(a, b);
    if !is_lax(run) || !(is_usual || is_safe::<F, 2, IS_SUM>([a, b], result)) {
        return None;
    }
    let lane_mask = u64::MAX >> (64 - 8 * F::SIZE);
    operands.write_xmm(run, [(low & !lane_mask) | result.bits(), high]);
    Some(())
}

#[inline(always)]
pub fn xmm<P: Packed, const IS_SUM: bool>(
    run: &mut CpuRun,
    operands: &VectorOperands,
    on_host: impl Fn(P, P) -> P,
) -> Option<()> {
    let b = if operands.b.kind == OperandKind::Vector {
        run.engine.xmm_by_quadwords(operands.b.number)
    } else {
        Half::read_from_bytes(operands.memory.cached_bytes(run, Half::SIZE as u8, Access::Read)?).ok()?
    };
    let a = run.engine.xmm_by_quadwords(operands.a);
    let result = half::<P, IS_SUM>(a, b, on_host)?;
    is_lax(run).then(|| operands.write_xmm(run, result))
}

#[inline(always)]
pub fn ymm<P: Packed, const IS_SUM: bool>(
    run: &mut CpuRun,
    operands: &VectorOperands,
    on_host: impl Fn(P, P) -> P,
) -> Option<()> {
    let x = operands.try_read(run)?;
    let low = half::<P, IS_SUM>(x.a.at(0), x.b.at(0), &on_host)?;
    let high = half::<P, IS_SUM>(x.a.at(1), x.b.at(1), &on_host)?;
    is_lax(run).then(|| run.engine.set_ymm(operands.target.number, zerocopy::transmute!([low, high])))
}

/// Gives the host's result, if it is sure to be the x86's when rounding to nearest.
#[inline(always)]
fn half<P: Packed, const IS_SUM: bool>(a: Half, b: Half, on_host: impl Fn(P, P) -> P) -> Option<Half> {
    let a: P = bytemuck::cast(u64x2::from_array(a));
    let b: P = bytemuck::cast(u64x2::from_array(b));
    let result = on_host(a, b);
    result.is_safe_from::<IS_SUM>(a, b).then(|| bytemuck::cast(result))
}
