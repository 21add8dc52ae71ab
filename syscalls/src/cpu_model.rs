//! The CPU that the guest is told it has. The `cpuid` instruction, `/proc/cpuinfo` and `AT_HWCAP` all ask here.
//!
//! The leaves and their fields are those of the CPUID instruction in Intel's manual (volume 2A).

use std::mem::offset_of;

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

/// Features that one register of one leaf reports, each with its name in `/proc/cpuinfo` and its bit.
type Features = &'static [(&'static str, u32)];

#[rustfmt::skip]
const LEAF_1_EDX: Features = &[
    ("fpu", 0), ("de", 2), ("pse", 3), ("tsc", 4), ("msr", 5), ("pae", 6), ("mce", 7), ("cx8", 8), ("apic", 9),
    ("sep", 11), ("mtrr", 12), ("pge", 13), ("mca", 14), ("cmov", 15), ("pat", 16), ("pse36", 17),
    ("clflush", 19), ("mmx", 23), ("fxsr", 24), ("sse", 25), ("sse2", 26),
];
#[rustfmt::skip]
const LEAF_1_ECX: Features = &[
    ("pni", 0), ("pclmulqdq", 1), ("ssse3", 9), ("cx16", 13), ("sse4_1", 19), ("sse4_2", 20), ("popcnt", 23),
    ("aes", 25),
];
const EXTENDED_EDX: Features = &[("syscall", 11), ("nx", 20), ("lm", 29)];
const EXTENDED_ECX: Features = &[("lahf_lm", 0)];
const V3_LEAF_1_ECX: Features = &[("fma", 12), ("movbe", 22), ("xsave", 26), ("avx", 28), ("f16c", 29)];
const V3_EXTENDED_ECX: Features = &[("abm", 5)];
const V3_LEAF_7_EBX: Features = &[("bmi1", 3), ("avx2", 5), ("bmi2", 8)];
/// This bit of leaf 1's ECX says that the system has turned `xsave` on. Linux does not list it.
const OSXSAVE: u32 = 1 << 27;

const fn bits(mut features: Features) -> u32 {
    let mut bits = 0;
    while let [(_, bit), rest @ ..] = features {
        bits |= 1 << *bit;
        features = rest;
    }
    bits
}

/// CPUID leaf 1's EDX, which Linux also passes as `AT_HWCAP`.
pub const BASIC_FEATURES: u32 = bits(LEAF_1_EDX);

const FAMILY: u32 = 6;
const CACHE_LINE: u32 = 64;

/// What a cache holds, as leaf 4 numbers it.
#[derive(Clone, Copy)]
enum CacheContents {
    Data = 1,
    Instructions = 2,
    Both = 3,
}

struct CpuCache {
    level: u32,
    contents: CacheContents,
    kib: u32,
    ways: u32,
    /// The byte that stands for just such a cache in leaf 2.
    descriptor: u8,
}

/// Both levels of CPU have these caches. glibc chooses how to copy memory by their sizes, so a change to one changes
/// the instruction counts in profiles.
const CACHES: [CpuCache; 4] = [
    CpuCache { level: 1, contents: CacheContents::Data, kib: 32, ways: 8, descriptor: 0x2c },
    CpuCache { level: 1, contents: CacheContents::Instructions, kib: 32, ways: 8, descriptor: 0x30 },
    CpuCache { level: 2, contents: CacheContents::Both, kib: 2048, ways: 8, descriptor: 0x7d },
    CpuCache { level: 3, contents: CacheContents::Both, kib: 16384, ways: 16, descriptor: 0x4d },
];

impl CpuLevel {
    pub(crate) fn brand(self) -> String {
        format!("emumassif virtual x86-64-v{} CPU", self as u8)
    }

    /// The model and the stepping, in family 6.
    pub(crate) fn model(self) -> (u32, u32) {
        match self {
            Self::V2 => (77, 8),
            Self::V3 => (60, 3),
        }
    }

    /// The features, as `/proc/cpuinfo` lists them.
    pub(crate) fn flags(self) -> String {
        let mut features = [LEAF_1_EDX, EXTENDED_EDX, LEAF_1_ECX, EXTENDED_ECX].concat();
        if self == Self::V3 {
            features.extend([V3_LEAF_1_ECX, V3_EXTENDED_ECX, V3_LEAF_7_EBX].concat());
        }
        let names: Vec<_> = features.iter().map(|&(name, _)| name).collect();
        names.join(" ")
    }

    fn if_v3(self, bits: u32) -> u32 {
        if self == Self::V3 { bits } else { 0 }
    }
}

const VENDOR: u32 = 0;
const VERSION_AND_FEATURES: u32 = 1;
const CACHE_DESCRIPTORS: u32 = 2;
const CACHE_PARAMETERS: u32 = 4;
const STRUCTURED_FEATURES: u32 = 7;
const EXTENDED_STATE: u32 = 0xd;
const HIGHEST_EXTENDED_LEAF: u32 = 0x8000_0000;
const EXTENDED_FEATURES: u32 = 0x8000_0001;
const FIRST_OF_BRAND: u32 = 0x8000_0002;
const LAST_OF_BRAND: u32 = 0x8000_0004;
const L2_CACHE: u32 = 0x8000_0006;

/// EAX, EBX, ECX and EDX for a CPUID leaf. AMD's leaves for caches, 0x80000005 and 0x8000001D, describe none.
pub fn cpuid(level: CpuLevel, leaf: u32, subleaf: u32) -> [u32; 4] {
    let is_v3 = level == CpuLevel::V3;
    match leaf {
        VENDOR => {
            let highest_leaf = if is_v3 { EXTENDED_STATE } else { CACHE_PARAMETERS };
            let [ebx, edx, ecx] = words(b"GenuineIntel");
            [highest_leaf, ebx, ecx, edx]
        }
        VERSION_AND_FEATURES => version_and_features(level),
        CACHE_DESCRIPTORS => cache_descriptors(),
        CACHE_PARAMETERS => cache_parameters(subleaf),
        STRUCTURED_FEATURES if is_v3 && subleaf == 0 => [0, bits(V3_LEAF_7_EBX), 0, 0],
        EXTENDED_STATE if is_v3 => extended_state(subleaf),
        HIGHEST_EXTENDED_LEAF => [L2_CACHE, 0, 0, 0],
        EXTENDED_FEATURES => {
            [0, 0, bits(EXTENDED_ECX) | level.if_v3(bits(V3_EXTENDED_ECX)), bits(EXTENDED_EDX)]
        }
        FIRST_OF_BRAND..=LAST_OF_BRAND => {
            let brand = text_field::<48>(level.brand().as_bytes());
            words(&brand[(leaf - FIRST_OF_BRAND) as usize * 16..])
        }
        L2_CACHE => l2_cache(),
        _ => [0; 4],
    }
}

/// The start of a text, as registers hold it.
fn words<const COUNT: usize>(text: &[u8]) -> [u32; COUNT] {
    let (chunks, _) = text.as_chunks();
    std::array::from_fn(|index| u32::from_le_bytes(chunks[index]))
}

fn version_and_features(level: CpuLevel) -> [u32; 4] {
    let (model, stepping) = level.model();
    let extended_model = model / 16;
    let version = extended_model << 16 | FAMILY << 8 | (model % 16) << 4 | stepping;
    let clflush_line_in_quadwords = CACHE_LINE / 8;
    let ecx = bits(LEAF_1_ECX) | level.if_v3(bits(V3_LEAF_1_ECX) | OSXSAVE);
    [version, clflush_line_in_quadwords << 8, ecx, BASIC_FEATURES]
}

fn cache_descriptors() -> [u32; 4] {
    // The first byte is the number of times that the leaf must be read.
    let mut bytes = [0; 16];
    bytes[0] = 1;
    for (byte, cache) in bytes[1..].iter_mut().zip(&CACHES) {
        *byte = cache.descriptor;
    }
    words(&bytes)
}

/// Each subleaf describes one cache, until there are no more.
fn cache_parameters(subleaf: u32) -> [u32; 4] {
    const SELF_INITIALIZING: u32 = 1 << 8;
    let Some(cache) = CACHES.get(subleaf as usize) else {
        return [0; 4];
    };
    let sets = cache.kib * 1024 / CACHE_LINE / cache.ways;
    let kind = SELF_INITIALIZING | cache.level << 5 | cache.contents as u32;
    let shape = (cache.ways - 1) << 22 | (CACHE_LINE - 1);
    [kind, shape, sets - 1, 0]
}

/// On an Intel CPU this leaf describes the second level alone. OpenBLAS looks nowhere else for it.
fn l2_cache() -> [u32; 4] {
    const L2: &CpuCache = &CACHES[2];
    const EIGHT_WAYS: u32 = 6;
    const { assert!(L2.level == 2 && L2.ways == 8) };
    [0, 0, L2.kib << 16 | EIGHT_WAYS << 12 | CACHE_LINE, 0]
}

/// Subleaf 0 describes the whole of what `xsave` writes, and the others each describe the part with their number.
fn extended_state(subleaf: u32) -> [u32; 4] {
    const AVX_SUBLEAF: u32 = XsaveArea::AVX_PART.ilog2();
    let size = size_of::<XsaveArea>() as u32;
    let avx_offset = offset_of!(XsaveArea, ymm_upper) as u32;
    match subleaf {
        0 => [XsaveArea::ALL_PARTS as u32, size, size, 0],
        AVX_SUBLEAF => [size - avx_offset, avx_offset, 0, 0],
        _ => [0; 4],
    }
}
