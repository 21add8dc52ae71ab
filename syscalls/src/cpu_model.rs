//! The CPU that the guest is told it has.

use crate::abi::{XsaveArea, text_field};

/// A level of the x86-64 psABI. Both also have AES and PCLMUL.
#[derive(Clone, Copy, PartialEq)]
pub enum CpuLevel {
    /// A Silvermont Atom, which had just these features. On it glibc avoids the SSE4.2 string instructions,
    /// which are slow to emulate.
    V2 = 2,
    /// A Haswell, without its fast `rep movsb`: that takes a block per byte.
    V3 = 3,
}

/// CPUID leaf 1's EDX, which Linux also passes as `AT_HWCAP`.
pub const BASIC_FEATURES: u32 = 0x078b_fbfd;

impl CpuLevel {
    pub(crate) fn brand(self) -> String {
        format!("emumassif virtual x86-64-v{} CPU", self as u8)
    }

    /// The model and the stepping, in family 6.
    pub(crate) fn model(self) -> (u32, u32) {
        if self == Self::V2 { (77, 8) } else { (60, 3) }
    }

    /// As /proc/cpuinfo lists them.
    pub(crate) fn flags(self) -> String {
        let beyond_v2 = if self == Self::V2 { "" } else { " fma movbe xsave avx f16c abm bmi1 avx2 bmi2" };
        format!(
            "fpu de pse tsc msr pae mce cx8 apic sep mtrr pge mca cmov pat pse36 clflush mmx fxsr sse sse2 \
             syscall nx lm pni pclmulqdq ssse3 cx16 sse4_1 sse4_2 popcnt aes lahf_lm{beyond_v2}"
        )
    }
}

/// EAX, EBX, ECX and EDX for a CPUID leaf.
pub fn cpuid(level: CpuLevel, leaf: u32, subleaf: u32) -> [u32; 4] {
    const XSAVE_SIZE: u32 = size_of::<XsaveArea>() as u32;
    let words = |text: &[u8]| std::array::from_fn(|at| u32::from_le_bytes(text.as_chunks().0[at]));
    let (is_v3, (model, stepping)) = (level == CpuLevel::V3, level.model());
    let if_v3 = |bits: u32| if is_v3 { bits } else { 0 };
    // With 64-byte lines. The kinds are 1 for data, 2 for code and 3 for both.
    let cache = |kind: u32, level: u32, ways: u32, kib: u32| {
        [0x100 | level << 5 | kind, (ways - 1) << 22 | 63, kib * 16 / ways - 1, 0]
    };
    match (leaf, subleaf) {
        (0, _) => words(if is_v3 { b"\x0d\0\0\0GenuntelineI" } else { b"\x02\0\0\0GenuntelineI" }),
        (1, _) => {
            let version = (model >> 4) << 16 | 0x600 | (model & 15) << 4 | stepping;
            [version, 0x0000_0800, 0x0298_2203 | if_v3(0x3c40_1000), BASIC_FEATURES]
        }
        // Descriptors of the same caches as in leaf 4.
        (2, _) => [0x7d30_2c01, 0x0000_004d, 0, 0],
        (4, 0 | 1) if is_v3 => cache(subleaf + 1, 1, 8, 32),
        (4, 2) if is_v3 => cache(3, 2, 8, 2048),
        (4, 3) if is_v3 => cache(3, 3, 16, 16384),
        (7, 0) if is_v3 => [0, 0x128, 0, 0],
        (13, 0) if is_v3 => [XsaveArea::ALL_PARTS as u32, XSAVE_SIZE, XSAVE_SIZE, 0],
        (13, 2) if is_v3 => [256, std::mem::offset_of!(XsaveArea, ymm_upper) as u32, 0, 0],
        (0x8000_0000, _) => [0x8000_0004, 0, 0, 0],
        (0x8000_0001, _) => [0, 0, 1 | if_v3(0x20), 0x2010_0800],
        (0x8000_0002..=0x8000_0004, _) => {
            words(&text_field::<48>(level.brand().as_bytes())[(leaf as usize % 8 - 2) * 16..])
        }
        _ => [0; 4],
    }
}
