//! `monitor who_points_at`: lists the words and registers that point to an address, as Memcheck does.

use std::ops::Range;

use emumassif_syscalls::{Addr, Context, Interruption, Pid, RED_ZONE};

use super::Attendant;
use super::registers;
use crate::heap::graph::{Graph, for_each_word, resting_threads};
use crate::profile::{CallTree, FrameNames};
use crate::stacks::Frames;
use crate::symbols::{Storage, demangle};

pub const COMMAND: &str = "who_points_at";
/// The rest are only counted.
const MOST_SHOWN: usize = 1000;

/// Reads `ADDRESS [LENGTH]`, each in decimal or after `0x` in hexadecimal.
fn target_in(arguments: &str) -> Option<Range<Addr>> {
    let number = |word: &str| match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse().ok(),
    };
    let numbers: Vec<u64> = arguments.split_whitespace().map(number).collect::<Option<_>>()?;
    let (start, length) = match numbers[..] {
        [start] => (start, 1),
        [start, length] => (start, length),
        _ => return None,
    };
    (start > 0 && length > 0).then_some(Addr(start)..Addr(start.checked_add(length)?))
}

struct Search<'a> {
    target: Range<Addr>,
    graph: &'a Graph<'a>,
    threads: &'a [(Pid, Context)],
    tree: &'a CallTree,
    frames: &'a Frames,
}

impl Search<'_> {
    fn report(&self) -> String {
        let Range { start, end } = self.target;
        let mut lines = vec![match end - start {
            1 => format!("Searching for pointers to {:#x}", start.0),
            length => format!("Searching for pointers pointing in {length} bytes from {:#x}", start.0),
        }];
        let words = self.words();
        for &(address, pointer) in words.iter().take(MOST_SHOWN) {
            lines.push(format!("*{:#x} {}", address.0, self.aim_of(pointer)));
            lines.push(format!(" Address {:#x} is {}", address.0, self.place_of(address)));
        }
        if words.len() > MOST_SHOWN {
            lines.push(format!("{} more words point there", words.len() - MOST_SHOWN));
        }
        for (thread, context) in self.threads {
            for (name, pointer) in
                registers::general(context).filter(|(_, value)| self.target.contains(value))
            {
                lines.push(format!(
                    "thread {thread} register {} {}",
                    name.to_uppercase(),
                    self.aim_of(pointer)
                ));
            }
        }
        lines.join("\n")
    }

    /// The address and the value of each live word that points into the target, in order.
    fn words(&self) -> Vec<(Addr, Addr)> {
        let graph = self.graph;
        let mut words = Vec::new();
        let mut note = |address, pointer| {
            if self.target.contains(&pointer) {
                words.push((address, pointer));
            }
        };
        for index in 0..graph.blocks.count() {
            graph.for_each_word_of(index, &mut note);
        }
        for stretch in &graph.root_stretches {
            graph.for_each_root_word(stretch.clone(), &mut note);
        }
        for part in self.runtimes_memory().flat_map(|range| graph.blocks.parts_between(range, None)) {
            for_each_word(part, graph.memory, &mut note);
        }
        words.sort_unstable();
        words.dedup();
        words
    }

    fn runtimes_memory(&self) -> impl Iterator<Item = Range<Addr>> {
        self.graph.runtimes.iter().flat_map(|objects| objects.own_memory())
    }

    fn aim_of(&self, pointer: Addr) -> String {
        let start = self.target.start;
        match pointer - start {
            0 => format!("points at {:#x}", start.0),
            offset => format!("interior points at {offset} bytes inside {:#x}", start.0),
        }
    }

    fn place_of(&self, address: Addr) -> String {
        if let Some(live) = self.graph.blocks.containing(address) {
            let size = live.block.requested;
            let mut text = format!("{} bytes inside a block of size {size} alloc'd", address - live.address);
            for label in
                self.tree.stack_of(live.block.site).into_iter().flat_map(|frame| self.frames.labels(frame))
            {
                text += &format!("\n   by {label}");
            }
            return text;
        }
        if let Some(variable) = self.variable_at(address) {
            return variable;
        }
        if self.runtimes_memory().any(|range| range.contains(&address)) {
            return "in a runtime's own memory, where it may be stale".to_owned();
        }
        let mapping = self.graph.memory.extent_of(address).unwrap_or(address..address);
        let stack_pointers = self.threads.iter().map(|(thread, context)| (Addr(context.regs.rsp), thread));
        // A mapping may hold several stacks, each of which lies above its pointer.
        let below =
            stack_pointers.filter(|(pointer, _)| mapping.contains(pointer) && *pointer - RED_ZONE <= address);
        match below.max() {
            Some((_, thread)) => format!("on thread {thread}'s stack, or in its thread-local storage"),
            None => "in no block, stack or named global; it may be thread-local".to_owned(),
        }
    }

    fn variable_at(&self, address: Addr) -> Option<String> {
        let module = self.graph.modules.iter().find(|module| module.extent().contains(&address))?;
        let symbol = module.object.variable_at(Storage::Static, module.linked(address))?;
        let name = demangle(&String::from_utf8_lossy(symbol.name()));
        Some(format!("{} bytes inside data symbol \"{name}\"", address - module.loaded(symbol.address)))
    }
}

impl Attendant<'_> {
    pub(super) fn who_points_at(&mut self, arguments: &str) -> Result<String, String> {
        let target = target_in(arguments)
            .ok_or(format!("give an address and perhaps a length, as in `{COMMAND} 0x4a43090 40`"))?;
        let records = self.records;
        if let Some(option) = records.options.obstacle_to_scans() {
            return Err(format!("a run with {option} cannot be scanned"));
        }
        let profile = records.profile(self.chosen_profile()?);
        let (process, id) = self.chosen_process()?;
        let profiler = self.processes.profilers.get(&id).ok_or("the process is not profiled")?;
        let threads = self.kernel.contexts_of(process);
        let space = records.space(id);
        let scene = records.scene(&space, self.kernel.now());
        let report = self.kernel.with_memory_of(process, |memory| {
            profiler.scanner().with_graph(
                resting_threads(&threads),
                memory,
                scene,
                Interruption::watch(),
                |graph| {
                    let tree = &profile.books().profile.tree;
                    let frames = &scene.frames.borrow();
                    let report = Search { target, graph, threads: &threads, tree, frames }.report();
                    (!graph.interruption.is_due()).then_some(report)
                },
            )
        });
        report.flatten().ok_or("the process is ending, or a signal has interrupted the search".to_owned())
    }
}
