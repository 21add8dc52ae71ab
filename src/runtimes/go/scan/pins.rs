//! Under `--tests`, keeps what a package has done at its start from changing a test's allocations.
//!
//! Each map takes a seed from its thread's generator, and the seed decides how many buckets overflow. The scheduler and
//! the memory profiler draw from that generator too. So from the harness's start, it is set anew after each allocation.

use emumassif_syscalls::{Addr, Errno, Memory, Random, Registers};

use super::image::Image;
use super::records::Record;
use super::types::Types;
use crate::heap::graph::word_at;
use crate::symbols::Module;

const HARNESS: &[u8] = b"testing.(*M).Run";
/// A release has the first of these, or the others.
const SEEDS: [&str; 4] = ["fastrand", "cheaprand", "chacha8.buf", "chacha8.seed"];
/// With these, ChaCha8 gives the first 28 words of its buffer, and then makes the second block from its seed.
const COUNTERS: [(&str, u32); 3] = [("chacha8.i", 0), ("chacha8.n", 28), ("chacha8.c", 0)];

#[derive(Clone)]
pub struct TestPins {
    /// The offset of the thread in a `g`.
    thread: u64,
    /// These are offsets in an `m`, each with a size or a value.
    seeds: Vec<(u64, u64)>,
    counters: Vec<(u64, u32)>,
    allocations: u64,
}

impl TestPins {
    pub fn harness_in(module: Module) -> Option<Addr> {
        let function = module.object.go_tables()?.functions().find(|function| function.name() == HARNESS)?;
        Some(module.loaded(function.code.start))
    }

    /// A goroutine, which R14 points to, has entered the harness.
    pub fn begin(module: Module, regs: &Registers, memory: &mut Memory) -> Option<Self> {
        let image = Image { memory, module, file: module.object.elf()? };
        let types = Types::new(image);
        let record = |name| Record::named(name, &types, image);
        let thread = record("m")?;
        let pins = Self {
            thread: record("g")?.offset("m")?,
            seeds: SEEDS.iter().filter_map(|name| thread.place(name)).collect(),
            counters: COUNTERS
                .iter()
                .filter_map(|&(name, value)| Some((thread.offset(name)?, value)))
                .collect(),
            allocations: 0,
        };
        // The smallest objects share slots, and the test must not find one half full.
        let way = [pins.thread, thread.offset("p")?, record("p")?.offset("mcache")?];
        let cache =
            way.into_iter().fold(Addr(regs.r14), |record, offset| Addr(word_at(record + offset, memory)));
        let shared_slot = cache + record("mcache")?.offset("tiny")?;
        memory.write(shared_slot.into(), 0_u64).ok()?;
        Some(pins)
    }

    pub fn after_allocation(&mut self, regs: &Registers, memory: &mut Memory) -> Result<(), Errno> {
        const LARGEST_SEED: usize = 256;
        self.allocations += 1;
        let mut random = Random::new(Random::new(self.allocations).draw());
        let thread = Addr(word_at(Addr(regs.r14) + self.thread, memory));
        let mut buffer = [0; LARGEST_SEED];
        for &(offset, size) in &self.seeds {
            let seed = &mut buffer[..LARGEST_SEED.min(size as usize)];
            random.fill(seed);
            memory.write_bytes(thread + offset, seed)?;
        }
        self.counters.iter().try_for_each(|&(offset, value)| memory.write((thread + offset).into(), value))
    }
}
