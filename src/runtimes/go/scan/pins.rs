//! Under `--tests`, keeps what a package has done at its start from changing a test's allocations.
//!
//! Each map takes a seed from its thread's generator, and the seed decides how many buckets overflow. The scheduler and
//! the memory profiler draw from that generator too. So from the harness's start, it is set anew after each allocation.
//! Before Go 1.22, the key of all hashes also takes in the time at which the runtime starts, so that is replaced too.

use std::ops::Range;

use emumassif_syscalls::{Addr, Errno, Memory, Random, Registers};

use super::image::Image;
use super::records::Record;
use super::types::Types;
use crate::heap::Recorder;
use crate::heap::graph::word_at;
use crate::symbols::Module;

const KEY_MAKER: &[u8] = b"runtime.getRandomData";
const LARGEST_SEED: usize = 256;
const HARNESS: &[u8] = b"testing.(*M).Run";
/// A release has the first of these, or the others.
const SEEDS: [&str; 4] = ["fastrand", "cheaprand", "chacha8.buf", "chacha8.seed"];
/// With these, ChaCha8 gives the first 28 words of its buffer, and then makes the second block from its seed.
const COUNTERS: [(&str, u32); 3] = [("chacha8.i", 0), ("chacha8.n", 28), ("chacha8.c", 0)];

#[derive(Clone)]
pub struct TestPins {
    module: Module,
    harness: Addr,
    key_maker: Option<Addr>,
    /// The address that the maker of a key will return to, and the key.
    key: Option<(Addr, Range<Addr>)>,
    generator: Option<Generator>,
}

impl TestPins {
    /// Returns `None` unless the program is a test's.
    pub fn find(module: Module) -> Option<Self> {
        let tables = module.object.go_tables()?;
        let entry = |name| {
            Some(module.loaded(tables.functions().find(|function| function.name() == name)?.code.start))
        };
        Some(Self {
            module,
            harness: entry(HARNESS)?,
            key_maker: entry(KEY_MAKER),
            key: None,
            generator: None,
        })
    }

    pub fn watched(&self) -> impl Iterator<Item = Addr> {
        self.key_maker.into_iter().chain([self.harness])
    }

    /// Where a write fails, the guest's own access will too.
    pub fn reached(
        &mut self,
        has_allocated: bool,
        regs: &Registers,
        memory: &mut Memory,
        recorder: &Recorder,
    ) {
        let here = Addr(regs.rip);
        if here == self.harness {
            self.generator = Generator::find(self.module, memory);
            let _ = self.generator.as_ref().map(|generator| generator.leave_shared_slot(regs, memory));
        } else if self.key_maker == Some(here) {
            let return_address = Addr(word_at(Addr(regs.rsp), memory));
            self.key = Some((return_address, Addr(regs.rax)..Addr(regs.rax) + regs.rbx));
            recorder.watch_for_runtime(return_address);
        } else if let Some((_, key)) = self.key.take_if(|(return_address, _)| *return_address == here) {
            let _ = fill(key, &mut Random::new(0), memory);
        } else if let Some(generator) = self.generator.as_mut().filter(|_| has_allocated) {
            let _ = generator.seed_again(regs, memory).and(generator.leave_shared_slot(regs, memory));
        }
    }
}

fn fill(place: Range<Addr>, random: &mut Random, memory: &mut Memory) -> Result<(), Errno> {
    let mut buffer = [0; LARGEST_SEED];
    let seed = &mut buffer[..LARGEST_SEED.min((place.end - place.start) as usize)];
    random.fill(seed);
    memory.write_bytes(place.start, seed)
}

/// Where each thread keeps the state of its random numbers.
#[derive(Clone)]
struct Generator {
    /// The offset of the thread in a `g`.
    thread: u64,
    /// These are offsets in an `m`, each with a size or a value.
    seeds: Vec<(u64, u64)>,
    counters: Vec<(u64, u32)>,
    /// The offsets that lead from a `g` to its processor's cache, and that of the slot for tiny objects there.
    way_to_cache: [u64; 3],
    shared_slot: u64,
    allocations: u64,
}

impl Generator {
    fn find(module: Module, memory: &mut Memory) -> Option<Self> {
        let image = Image { memory, module, file: module.object.elf()? };
        let types = Types::new(image);
        let record = |name| Record::named(name, &types, image);
        let thread = record("m")?;
        let thread_offset = record("g")?.offset("m")?;
        Some(Self {
            thread: thread_offset,
            seeds: SEEDS.iter().filter_map(|name| thread.place(name)).collect(),
            counters: COUNTERS
                .iter()
                .filter_map(|&(name, value)| Some((thread.offset(name)?, value)))
                .collect(),
            way_to_cache: [thread_offset, thread.offset("p")?, record("p")?.offset("mcache")?],
            shared_slot: record("mcache")?.offset("tiny")?,
            allocations: 0,
        })
    }

    /// The smallest objects share slots, and a test would get the rest of the harness's for nothing. R14 points to the goroutine.
    fn leave_shared_slot(&self, regs: &Registers, memory: &mut Memory) -> Result<(), Errno> {
        let cache = self
            .way_to_cache
            .iter()
            .fold(Addr(regs.r14), |record, &offset| Addr(word_at(record + offset, memory)));
        memory.write((cache + self.shared_slot).into(), 0_u64)
    }

    fn seed_again(&mut self, regs: &Registers, memory: &mut Memory) -> Result<(), Errno> {
        self.allocations += 1;
        let mut random = Random::new(Random::new(self.allocations).draw());
        let thread = Addr(word_at(Addr(regs.r14) + self.thread, memory));
        for &(offset, size) in &self.seeds {
            fill(thread + offset..thread + offset + size, &mut random, memory)?;
        }
        self.counters.iter().try_for_each(|&(offset, value)| memory.write((thread + offset).into(), value))
    }
}
