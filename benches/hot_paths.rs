//! The parts that run per block, per allocation and per page. `make bench` also times whole programs.

use std::hint::black_box;
use std::rc::Rc;

use criterion::{Criterion, criterion_group, criterion_main};
use emumassif::internal::*;
use emumassif_syscalls::{Access, Addr, Config, Kernel, Memory, Registers, Turn};

struct Unwatched;

impl Watcher for Unwatched {
    fn reached(&mut self, _: &mut Registers, _: &mut Memory, _: u64, _: &mut Vec<Addr>) -> Reaction {
        Reaction::Proceed
    }

    fn requested(&mut self, _: &mut Registers, _: &mut Memory, _: u64) {}

    fn touched(&mut self, _: &Registers, _: &mut Memory, _: u64) {}

    fn stack_moved(&mut self, _: StackMovement, _: &Registers, _: &Memory, _: u64) {}

    fn stack_floor(&self) -> Addr {
        Addr::NULL
    }
}

/// A real program that never ends and makes no syscalls once it has started.
fn cpu(c: &mut Criterion) {
    let command = ["sh", "-c", "while :; do i=$((i + 1)); done"].map(Vec::from).into();
    let mut kernel = Kernel::start(Config::default(), b"sh", command, Vec::new()).unwrap();
    let mut cpu = Cpu::new(kernel.memory(), false, Some(0)).unwrap();
    c.bench_function("100,000 instructions of a shell loop", |b| {
        b.iter(|| {
            let Turn::Run { budget } = kernel.next_turn(None) else { panic!("the guest ended") };
            let turn = TurnLimits { budget, now: 0, level: kernel.cpu_level() };
            let (executed, stop) = cpu.run(kernel.running(), turn, &mut Unwatched);
            kernel.stopped(executed, stop);
        });
    });
    // The guest holds our standard output, and criterion has more to print.
    std::mem::forget(kernel);
}

fn heap(c: &mut Criterion) {
    let mut memory = Memory::new().unwrap();
    let mut placement = Placement::default();
    let mut slots = [Addr::NULL; 1024];
    let mut random = 1_u32;
    c.bench_function("release and place a block", |b| {
        b.iter(|| {
            random = random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let slot = &mut slots[random as usize >> 22];
            placement.release(&mut memory, *slot);
            *slot = placement
                .allocate(&mut memory, u64::from(random >> 8) % 500, 16, |_| (BlockId::FIRST, SiteId::ROOT))
                .unwrap()
                .address;
        });
    });

    let mut profile = LiveProfile::new(Settings::default());
    let block = Block { site: profile.tree.intern(&[FrameId(0)]), requested: 100, usable: 112 };
    let mut now = ProgramTime::default();
    c.bench_function("account for an allocation and a release", |b| {
        b.iter(|| {
            now = now.after(50);
            profile.allocate(now, block);
            profile.release(now, block);
        });
    });

    let page = memory.map_anonymous(4096).unwrap();
    c.bench_function("translate a page", |b| b.iter(|| memory.translate(black_box(page), Access::Write)));
}

fn stacks(c: &mut Criterion) {
    // The stack has twenty frames, linked by frame pointers.
    let mut memory = Memory::new().unwrap();
    let base = memory.map_anonymous(4096).unwrap();
    for frame in 0..20 {
        memory.write((base + 16 * frame).into(), [0x10_0000 + frame, (base + 16 * frame + 24).0]).unwrap();
    }
    let entry = Cursor { at: Addr(0x10_0000), sp: base + 8, bp: base + 8, r11: Addr::NULL, r14: Addr::NULL };
    let mut sites = Sites::new(Rc::new(Trimming::least()));
    let mut frames = Frames::new(Naming::default());
    let mut profile = LiveProfile::new(Settings::default());
    let modules = Modules::default();
    c.bench_function("find the site of a stack of 20 frames", |b| {
        b.iter(|| sites.find(black_box(entry), &memory, &modules, &mut frames, &mut profile.tree).unwrap());
    });
}

// The CPU comes last, because its guest takes over this process's signals.
criterion_group!(benches, heap, stacks, cpu);
criterion_main!(benches);
