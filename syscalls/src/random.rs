//! The guest's randomness. Whatever could become a key comes from the host, unless the user has given a seed. Seeds for
//! hash tables always come from a predictable stream, so that runs repeat.

use crate::abi::{Access, Addr, Errno};
use crate::{Kernel, Sys, host};

pub(crate) const GRND_NONBLOCK: u32 = 1;
const GRND_RANDOM: u32 = 2;
const GRND_INSECURE: u32 = 4;

/// SplitMix64, from Steele, Lea and Flood's "Fast splittable pseudorandom number generators".
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn fill(&mut self, buffer: &mut [u8]) {
        for chunk in buffer.chunks_mut(8) {
            chunk.copy_from_slice(&self.draw().to_le_bytes()[..chunk.len()]);
        }
    }
}

/// The kernel has one source of random bytes, and the CPU another.
pub struct RandomSource {
    stream: Random,
    /// Whether secure bytes come from the stream too.
    is_pinned: bool,
    has_given_real_bytes: bool,
}

impl RandomSource {
    pub fn new(seed: Option<u64>) -> Self {
        Self {
            stream: Random::new(seed.unwrap_or(0)),
            is_pinned: seed.is_some(),
            has_given_real_bytes: false,
        }
    }

    pub(crate) fn fill_hash_seed(&mut self, buffer: &mut [u8]) {
        self.stream.fill(buffer);
    }

    pub fn fill_securely(&mut self, buffer: &mut [u8]) -> Result<(), Errno> {
        if self.is_pinned {
            self.stream.fill(buffer);
            return Ok(());
        }
        // Libraries ask for no bytes to learn whether the call exists.
        self.has_given_real_bytes |= !buffer.is_empty();
        host::fill_random(buffer)
    }

    pub fn has_given_real_bytes(&self) -> bool {
        self.has_given_real_bytes
    }
}

pub fn getrandom(k: &mut Kernel, out: Addr, length: u64, flags: u32) -> Sys<usize> {
    const MOST_AT_ONCE: u64 = 32 << 20;
    if !matches!(flags & !GRND_NONBLOCK, 0 | GRND_RANDOM | GRND_INSECURE) {
        return Err(Errno::EINVAL.into());
    }
    let writable = k.memory.accessible(out, length.min(MOST_AT_ONCE), Access::Write);
    let mut bytes = vec![0; writable as usize];
    if bytes.is_empty() && length > 0 {
        return Err(Errno::EFAULT.into());
    }
    if flags & GRND_INSECURE != 0 || k.inputs.is_for_runtime {
        k.random.fill_hash_seed(&mut bytes);
    } else {
        k.random.fill_securely(&mut bytes)?;
    }
    k.memory.write_bytes(out, &bytes)?;
    Ok(bytes.len())
}
