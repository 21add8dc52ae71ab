//! All of the guest's randomness: one predictable stream, behind `getrandom`, `/dev/urandom` and `AT_RANDOM`.

use crate::abi::{Access, Addr, Errno};
use crate::{Kernel, Sys};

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

pub fn getrandom(k: &mut Kernel, out: Addr, length: u64, flags: u32) -> Sys<usize> {
    const MOST_AT_ONCE: u64 = 32 << 20;
    const GRND_NONBLOCK: u32 = 1;
    const GRND_RANDOM: u32 = 2;
    const GRND_INSECURE: u32 = 4;
    if !matches!(flags & !GRND_NONBLOCK, 0 | GRND_RANDOM | GRND_INSECURE) {
        return Err(Errno::EINVAL.into());
    }
    let writable = k.memory.accessible(out, length.min(MOST_AT_ONCE), Access::Write);
    let mut bytes = vec![0; writable as usize];
    if bytes.is_empty() && length > 0 {
        return Err(Errno::EFAULT.into());
    }
    k.random.fill(&mut bytes);
    k.memory.write_bytes(out, &bytes)?;
    Ok(bytes.len())
}
