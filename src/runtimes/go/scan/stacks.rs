//! Finds the live words of a goroutine's stack as Go's collector does, and names them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::Addr;

use super::code::{Author, Call, Code, CodeCache};
use super::goroutines::{self, Goroutine, Stop};
use super::heap::{Evidence, Heap};
use super::roots::{Area, Rank, RankedRoots, Word};
use super::types::step;
use crate::heap::graph::objects::{Root, Step};
use crate::heap::graph::{Graph, Pause, ThreadRoots, WORD_BYTES, for_each_word, word_at};
use crate::symbols::{GoFrame, GoPointerMap};

/// The runtime makes these look as if they had been called from wherever a signal came, where no stack map holds.
const INJECTED: [&[u8]; 4] =
    [b"runtime.asyncPreempt", b"runtime.sigpanic", b"runtime.sigpanic0", b"runtime.debugCallV2"];
const UNPLACED: &str = "(a goroutine's stack)";
const SCHEDULER: &str = "(the scheduler's stacks)";

pub struct Frame {
    pub code: Rc<Code>,
    sp: Addr,
    /// The arguments start here, after the return address.
    callers_sp: Addr,
    has_maps: bool,
    /// It has called a stub of `reflect`, whose arguments lie below its locals and are in no map.
    has_unmapped_arguments: bool,
}

pub struct Stack {
    /// The innermost comes first.
    pub frames: Vec<Frame>,
    /// This is the part that could not be divided into frames.
    unexplained: Range<Addr>,
}

impl Frame {
    /// A function with a frame saves the frame pointer below its return address.
    fn end_of_locals(&self) -> Addr {
        (self.callers_sp - 2 * WORD_BYTES).max(self.sp)
    }
}

impl Stack {
    pub fn unwind(extent: Range<Addr>, stop: &Stop, code: &mut CodeCache, graph: &Graph) -> Self {
        let mut frames = Vec::new();
        let (mut next, mut sp, mut has_maps) = match *stop {
            Stop::AtCall { pc, sp } if extent.contains(&sp) => (code.before(pc), sp, true),
            Stop::Anywhere { pc, sp } => (code.at(pc), sp, false),
            _ => return Self { frames, unexplained: extent },
        };
        while let Some(current) = next.take() {
            let bytes = match current.frame {
                GoFrame::Outermost if !frames.is_empty() => {
                    return Self { frames, unexplained: Range::default() };
                }
                // On a goroutine's stack, the runtime leaves such a function's frame in order whenever it makes a call.
                GoFrame::Switching(bytes) if has_maps => bytes,
                GoFrame::Bytes(bytes) => bytes,
                _ => break,
            };
            let callers_sp = sp + u64::from(bytes.unsigned_abs()) + WORD_BYTES;
            if callers_sp > extent.end || callers_sp <= sp {
                break;
            }
            let pc = Addr(word_at(callers_sp - WORD_BYTES, graph.memory));
            let is_injected = INJECTED.contains(&current.name);
            next = if is_injected { code.at(pc) } else { code.at(pc - 1) };
            frames.push(Frame {
                has_maps: has_maps && !is_injected && current.argument_bytes.is_some(),
                has_unmapped_arguments: frames
                    .last()
                    .is_some_and(|callee: &Frame| callee.code.argument_bytes.is_none()),
                code: current,
                sp,
                callers_sp,
            });
            has_maps = !is_injected;
            sp = callers_sp;
        }
        Self { frames, unexplained: sp..extent.end }
    }

    /// From the innermost outwards.
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.frames.iter().flat_map(|frame| &frame.code.calls)
    }

    /// For each frame, the name of the words that no variable has. A library's count as those of the user's function
    /// that called it.
    fn unnamed_steps(&self) -> Vec<(Rank, Step)> {
        let mut owner = (Author::Runtime, step(UNPLACED, None));
        let mut steps = Vec::from_iter(self.frames.iter().rev().map(|frame| {
            for call in frame.code.calls.iter().rev() {
                if call.author <= owner.0 {
                    owner = (call.author, call.unnamed.clone());
                }
            }
            (if owner.0 == Author::Runtime { Rank::Bookkeeping } else { Rank::UnnamedLocal }, owner.1.clone())
        }));
        steps.reverse();
        steps
    }

    pub fn roots(
        &self,
        goroutine: Goroutine,
        thread: Option<&ThreadRoots>,
        heap: &Heap,
        graph: &Graph,
    ) -> RankedRoots {
        let loose = loose_words(goroutine, thread, graph);
        let mut scan = Liveness {
            heap,
            graph,
            words: BTreeMap::new(),
            sleeping: BTreeMap::new(),
            pending: loose.clone(),
        };
        for frame in &self.frames {
            scan.add_frame(frame);
        }
        scan.add_all(self.unexplained.clone());
        scan.wake_objects();

        let unnamed = self.unnamed_steps();
        let fallback = |address| {
            let frame = self.frames.partition_point(|frame| frame.callers_sp <= address);
            unnamed.get(frame).cloned().unwrap_or_else(|| (Rank::UnnamedLocal, step(UNPLACED, None)))
        };
        // An outer function's variables outlive an inner one's, so they go first.
        let variables = self.frames.iter().rev().flat_map(|frame| frame.code.variables(frame.callers_sp));
        let mut roots =
            Area { heap, graph, words: scan.words }.into_roots(&Vec::from_iter(variables), fallback);
        let (rank, innermost) = fallback(Addr::NULL);
        let targets = loose.iter().filter_map(|word| heap.target(graph, word.pointer, word.evidence, None));
        roots.extend(targets.map(|target| (rank, Root { steps: vec![innermost.clone()], target })));
        roots
    }
}

/// What the threads hold that are between goroutines.
pub fn schedulers_roots(heap: &Heap, graph: &Graph) -> RankedRoots {
    let mut words = Vec::new();
    for thread in &graph.roots.threads {
        let current = goroutines::current(thread, &heap.records, heap.paths(graph).image);
        if let Some(scheduler) = current.filter(|current| current.is_scheduling()) {
            words.extend(loose_words(scheduler, Some(thread), graph));
        }
    }
    let targets = words.iter().filter_map(|word| heap.target(graph, word.pointer, word.evidence, None));
    targets.map(|target| (Rank::Bookkeeping, Root { steps: vec![step(SCHEDULER, None)], target })).collect()
}

/// What a goroutine holds outside its own stack.
fn loose_words(goroutine: Goroutine, thread: Option<&ThreadRoots>, graph: &Graph) -> Vec<Word> {
    let sure = |pointer| Word { pointer, evidence: Evidence::Pointer };
    let guessed = |pointer| Word { pointer, evidence: Evidence::Conservative };
    let mut words = Vec::from_iter(goroutine.loose_pointers().into_iter().map(sure));
    let Some(thread) = thread else { return words };
    if let Some(frames) = goroutine.threads_frames(thread) {
        for_each_word(frames, graph.memory, |_, pointer| words.push(guessed(pointer)));
    } else if !goroutine.can_run() {
        return words;
    }
    match thread.pause {
        // The allocator has just returned, and no register but its result outlives a call.
        Pause::AtCall => words.push(sure(Addr(thread.regs.rax))),
        Pause::Anywhere => words.extend(thread.registers().map(guessed)),
        Pause::Exiting => {}
    }
    words
}

struct Liveness<'a> {
    heap: &'a Heap,
    graph: &'a Graph<'a>,
    words: BTreeMap<Addr, Word>,
    /// The variables whose addresses are taken, with their sizes, until a live pointer leads to them.
    sleeping: BTreeMap<Addr, (u64, Option<GoPointerMap>)>,
    /// These words may lead to some of those.
    pending: Vec<Word>,
}

impl Liveness<'_> {
    fn add(&mut self, address: Addr, evidence: Evidence) {
        let word = Word { pointer: Addr(word_at(address, self.graph.memory)), evidence };
        if word.pointer.is_null() {
            return;
        }
        self.pending.push(word);
        if evidence == Evidence::Pointer || !self.words.contains_key(&address) {
            self.words.insert(address, word);
        }
    }

    fn add_all(&mut self, range: Range<Addr>) {
        for_each_word(range, self.graph.memory, |address, _| self.add(address, Evidence::Conservative));
    }

    fn add_mapped(&mut self, start: Addr, map: GoPointerMap, evidence: Evidence) {
        for offset in map.offsets() {
            self.add(start + offset, evidence);
        }
    }

    fn add_frame(&mut self, frame: &Frame) {
        let maps = &frame.code.maps;
        let locals = frame.sp..frame.end_of_locals();
        match maps.locals.filter(|map| frame.has_maps && map.words * WORD_BYTES <= locals.end - locals.start)
        {
            Some(map) => {
                let start = locals.end - map.words * WORD_BYTES;
                self.add_mapped(start, map, Evidence::Pointer);
                if frame.has_unmapped_arguments {
                    self.add_all(locals.start..start);
                }
            }
            None => self.add_all(locals.clone()),
        }
        match maps.arguments.filter(|_| frame.has_maps) {
            Some(map) => self.add_mapped(frame.callers_sp, map, Evidence::Pointer),
            None => self.add_all(frame.callers_sp..frame.callers_sp + frame.code.argument_bytes.unwrap_or(0)),
        }
        for object in &maps.objects {
            let base = if object.offset < 0 { locals.end } else { frame.callers_sp };
            let start = base + i64::from(object.offset) as u64;
            // A function that is growing its stack has no locals yet.
            if start >= frame.sp {
                self.sleeping.insert(start, (object.size, object.pointers));
            }
        }
        // No map says whether a `uintptr` is live.
        if self.heap.has_foreign_blocks {
            for_each_word(locals, self.graph.memory, |address, pointer| {
                if self.heap.is_to_foreign_block(self.graph, pointer) {
                    self.add(address, Evidence::Conservative);
                }
            });
        }
    }

    fn wake_objects(&mut self) {
        // What is surely live goes first, so that a guess does not wake it.
        let mut guesses = Vec::new();
        loop {
            let Word { pointer, evidence } = match self.pending.pop() {
                Some(word) if word.evidence == Evidence::Pointer => word,
                Some(word) => {
                    guesses.push(word);
                    continue;
                }
                None => match guesses.pop() {
                    Some(word) => word,
                    None => return,
                },
            };
            let Some((&start, &(size, map))) = self.sleeping.range(..=pointer).next_back() else { continue };
            if pointer - start < size {
                self.sleeping.remove(&start);
                match map {
                    Some(map) => self.add_mapped(start, map, evidence),
                    None => self.add_all(start..start + size),
                }
            }
        }
    }
}
