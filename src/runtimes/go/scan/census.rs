//! Counts goroutines by where they were started and where they wait, and finds those that nothing can wake.
//!
//! A goroutine that waits on channels can be woken only by code that can reach one of them. So what the globals and all
//! other goroutines lead to is marked first. A waiter whose channel gets marked may run, so what it holds is marked in
//! turn. Those that remain are stuck. A word that is only a guess marks too, so that none is called stuck wrongly.

use std::collections::BTreeMap;

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::code::{Author, Call};
use super::goroutines::Goroutine;
use super::stacks::Stack;
use crate::heap::graph::Graph;
use crate::profile::tasks::{TaskGroup, TaskKind};
use crate::symbols::go_package_of;

/// Every wait ends in this function.
const PARK: &[u8] = b"runtime.gopark";
/// These are its callers that wait on channels, with Go's own words for them.
const CHANNEL_WAITS: [(&[u8], &str); 3] = [
    (b"runtime.chansend", "chan send"),
    (b"runtime.chanrecv", "chan receive"),
    (b"runtime.selectgo", "select"),
];
/// This is `select {}`, which is meant to last, and so is not called stuck.
const ENDLESS_WAIT: (&[u8], &str) = (b"runtime.block", "select {}");
const RUNNING: &str = "running";
const WAITING: &str = "waiting";

enum Wait {
    /// It runs, or may be woken in some other way.
    Other,
    /// A nil channel is not listed.
    Channels(Vec<Addr>),
    Endless,
}

/// One goroutine.
pub struct Member {
    kind: TaskKind,
    wait: Wait,
    stack_bytes: u64,
    /// These are its roots.
    pointers: Vec<Addr>,
}

/// The innermost call of the user's. Failing that, it is the innermost of the package that the goroutine began in.
fn telling_call(calls: &[&Call]) -> Option<usize> {
    calls.iter().position(|call| call.author == Author::User).or_else(|| {
        let first = calls.iter().rfind(|call| call.author == Author::Library).or(calls.last())?;
        let is_alike =
            |call: &&Call| go_package_of(&call.place.function) == go_package_of(&first.place.function);
        if first.author == Author::Runtime { Some(calls.len() - 1) } else { calls.iter().position(is_alike) }
    })
}

impl Member {
    /// `starter` is the call that has its `go` statement.
    pub fn new(goroutine: Goroutine, stack: &Stack, starter: Option<&Call>, pointers: Vec<Addr>) -> Self {
        let parker = match &stack.frames[..] {
            [park, parker, ..] if park.code.name == PARK && !goroutine.can_run() => parker.code.name,
            _ => &[],
        };
        let calls = Vec::from_iter(stack.calls());
        let telling = telling_call(&calls);
        let callee = telling.and_then(|index| index.checked_sub(1)).map(|index| &calls[index].place.function);
        let (state, wait) = match CHANNEL_WAITS.iter().find(|&&(name, _)| name == parker) {
            Some(&(_, state)) if goroutine.is_asleep() => {
                (state.to_owned(), Wait::Channels(goroutine.channels()))
            }
            Some(&(_, state)) => (state.to_owned(), Wait::Other),
            None if parker == ENDLESS_WAIT.0 => (ENDLESS_WAIT.1.to_owned(), Wait::Endless),
            None if goroutine.can_run() => (RUNNING.to_owned(), Wait::Other),
            None => (callee.map_or(WAITING, String::as_str).to_owned(), Wait::Other),
        };
        let kind = TaskKind {
            started_by: starter.map(|call| call.place.clone()),
            stopped_in: telling.map(|index| calls[index].place.clone()),
            state,
            is_stuck: false,
            is_runtimes: calls.iter().copied().chain(starter).all(|call| call.author == Author::Runtime),
        };
        let extent = goroutine.stack();
        Self { kind, wait, stack_bytes: extent.end - extent.start, pointers }
    }
}

struct Marking<'a> {
    graph: &'a Graph<'a>,
    is_marked: Vec<bool>,
    /// The members that wait on each channel, by its block.
    waiters: FxHashMap<usize, Vec<usize>>,
    /// These members may run. One may be here twice.
    awake: Vec<usize>,
}

impl Marking<'_> {
    /// Returns the bytes that had not been marked before.
    fn mark_from(&mut self, pointers: &[Addr]) -> u64 {
        let graph = self.graph;
        let mut bytes = 0;
        let mut pending =
            Vec::from_iter(pointers.iter().filter_map(|&pointer| graph.blocks.index_containing(pointer)));
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut self.is_marked[block], true) {
                bytes += graph.blocks.get(block).block.requested;
                self.awake.extend(self.waiters.remove(&block).into_iter().flatten());
                graph.for_each_successor(block, |next, _, _| {
                    pending.extend((!self.is_marked[next]).then_some(next))
                });
            }
        }
        bytes
    }
}

/// `shared` are the roots that belong to no goroutine.
pub fn count(members: Vec<Member>, shared: &[Addr], graph: &Graph) -> Vec<TaskGroup> {
    let is_marked = vec![false; graph.blocks.count()];
    let mut marking = Marking { graph, is_marked, waiters: FxHashMap::default(), awake: Vec::new() };
    for (index, member) in members.iter().enumerate() {
        match &member.wait {
            Wait::Other => marking.awake.push(index),
            Wait::Endless => {}
            Wait::Channels(channels) => {
                for &channel in channels {
                    match graph.blocks.index_containing(channel) {
                        Some(block) => marking.waiters.entry(block).or_default().push(index),
                        None => marking.awake.push(index),
                    }
                }
            }
        }
    }
    marking.mark_from(shared);
    let mut kept_by_awake = vec![None; members.len()];
    let mut next = 0;
    while let Some(&index) = marking.awake.get(next) {
        kept_by_awake[index].get_or_insert_with(|| marking.mark_from(&members[index].pointers));
        next += 1;
    }

    let mut groups: BTreeMap<TaskKind, (u64, u64, u64)> = BTreeMap::new();
    for (member, kept) in members.into_iter().zip(kept_by_awake) {
        let is_stuck = kept.is_none() && matches!(member.wait, Wait::Channels(_));
        let (count, stack_bytes, kept_bytes) =
            groups.entry(TaskKind { is_stuck, ..member.kind }).or_default();
        *count += 1;
        *stack_bytes += member.stack_bytes;
        *kept_bytes += kept.unwrap_or_else(|| marking.mark_from(&member.pointers));
    }
    let group = |(kind, (count, stack_bytes, kept_bytes))| TaskGroup {
        kind,
        process: None,
        count,
        stack_bytes,
        kept_bytes,
    };
    groups.into_iter().map(group).collect()
}
