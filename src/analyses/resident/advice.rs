//! Words what would give one instant's free memory back, for the summary and the page alike.

use std::collections::BTreeMap;

use super::remedies::is_nearly;
use crate::naming::holder::{Holder, call_chain};
use crate::profile::resident::{PinTrial, ResidentArena, ResidentMoment, ResidentPin};
use crate::report::model::CallStack;
use crate::report::with_commas;

/// The arenas are mentioned if one for all threads would save one part in this many of resident memory, or all but the first have that free,
const ARENAS_DIVISOR: u64 = 10;
/// and at least this much.
const LEAST_ARENA_SAVING: u64 = 1 << 20;
/// An arena is left out if it has less than one part in this many of the free memory of the first.
const SMALL_ARENA_DIVISOR: u64 = 100;
const THREADS_SHOWN: usize = 3;
/// This is glibc's default, but setting it stops glibc from raising it.
const LOW_THRESHOLD: &str = "MALLOC_TRIM_THRESHOLD_=131072";

type StackOf<'a> = &'a dyn Fn(usize) -> CallStack;

/// Labels, with their bytes. Those of the three lists add up to the free memory.
pub(super) struct Advice {
    pub tried: Vec<(String, u64)>,
    pub guessed: Vec<(String, u64)>,
    pub rest: Vec<(String, u64)>,
    pub arenas: Option<ArenaAdvice>,
}

pub(super) struct ArenaAdvice {
    pub heading: String,
    pub rows: Vec<(String, u64)>,
}

/// What it takes to be sure of a trial's result. Under a raised threshold, glibc keeps an arena's top or not by the order in
/// which blocks are freed, and the trial's is only one.
enum Certainty {
    AsTried,
    WithTrim,
    /// A trim reaches the main arena's top, but no other.
    WithLowThreshold,
}

impl Certainty {
    fn of(moment: &ResidentMoment, pinned_bytes: u64, untrimmed_bytes: u64) -> Self {
        let promised = pinned_bytes.max(untrimmed_bytes);
        let tops_matter = |count: usize| {
            let unsure = moment.raised_trim_threshold.saturating_mul(count as u64).min(untrimmed_bytes);
            !is_nearly(promised - unsure, promised)
        };
        let threads_arenas = moment.arenas.len().saturating_sub(1);
        if tops_matter(threads_arenas) {
            Self::WithLowThreshold
        } else if tops_matter(threads_arenas + 1) {
            Self::WithTrim
        } else {
            Self::AsTried
        }
    }
}

fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}

fn chain_of(stack: Option<usize>, stack_of: StackOf) -> String {
    stack.map_or_else(|| "ignored functions".to_owned(), |stack| call_chain(&stack_of(stack)))
}

impl Advice {
    pub fn of(moment: &ResidentMoment, stack_of: StackOf) -> Self {
        let trim = moment.trim.as_deref().unwrap_or("a trim");
        let mut by_trial: BTreeMap<PinTrial, Vec<&ResidentPin<usize>>> = BTreeMap::new();
        // Stacks that differ only beyond the callers that are shown share a row.
        let mut by_chain: BTreeMap<String, Vec<&ResidentPin<usize>>> = BTreeMap::new();
        for pin in &moment.pinned_by {
            match pin.trial {
                Some(trial) => by_trial.entry(trial).or_default().push(pin),
                None => by_chain.entry(chain_of(pin.stack, stack_of)).or_default().push(pin),
            }
        }
        let held = |pins: &[&ResidentPin<usize>]| with_commas(sum(pins.iter().map(|pin| pin.held_bytes)));
        let pinned = |pins: &[&ResidentPin<usize>]| sum(pins.iter().map(|pin| pin.pinned_bytes));

        let mut tried = Vec::new();
        let mut trim_label = format!("with {trim} alone");
        for (trial, pins) in by_trial {
            let without =
                format!("without the {} B of blocks from {}", held(&pins), lines_of(&pins, stack_of));
            let bytes = pinned(&pins);
            let untrimmed_bytes = trial.untrimmed_bytes;
            let needs = match Certainty::of(moment, bytes, untrimmed_bytes) {
                Certainty::WithLowThreshold => format!("with {trim} and {LOW_THRESHOLD}, and"),
                Certainty::WithTrim => format!("with {trim}, and"),
                Certainty::AsTried if is_nearly(untrimmed_bytes, bytes) => {
                    if !is_nearly(bytes, untrimmed_bytes) {
                        let anyway = with_commas(untrimmed_bytes - bytes);
                        trim_label += &format!("; {anyway} B of it goes back anyway {without}");
                    }
                    "with no trim,".to_owned()
                }
                Certainty::AsTried => format!("only with {trim}, and"),
            };
            tried.push((format!("{needs} {without}"), bytes));
        }
        tried.extend(moment.trimmable_bytes.map(|bytes| (trim_label, bytes)));
        let guessed = by_chain
            .into_iter()
            .map(|(chain, pins)| (format!("{chain}, which holds {} B", held(&pins)), pinned(&pins)));
        let kept = match moment.trimmable_bytes {
            Some(_) => {
                "what no trim gives back: the allocator's caches and records, and other holes".to_owned()
            }
            None => "whole pages that the allocator keeps for reuse or for its own records".to_owned(),
        };
        let untrimmable = moment.unpinned_bytes.saturating_sub(moment.trimmable_bytes.unwrap_or(0));
        let tops =
            format!("the free tops of threads' arenas, which go back with {LOW_THRESHOLD} [an estimate]");
        let rest = vec![
            (tops, moment.arena_top_bytes),
            (kept, untrimmable.saturating_sub(moment.arena_top_bytes)),
            ("blocks' headers and rounding".to_owned(), moment.padding_bytes),
        ];
        Self { tried, guessed: guessed.collect(), rest, arenas: ArenaAdvice::of(moment, stack_of) }
    }
}

/// The lines that allocate the blocks of one trial. Callers are shown if all its stacks have the same.
fn lines_of(pins: &[&ResidentPin<usize>], stack_of: StackOf) -> String {
    let first_chain = chain_of(pins[0].stack, stack_of);
    if pins.iter().all(|pin| chain_of(pin.stack, stack_of) == first_chain) {
        return first_chain;
    }
    let mut lines = Vec::new();
    for stack in pins.iter().filter_map(|pin| pin.stack) {
        let line = Holder::of(stack_of(stack).iter().cloned()).with_line();
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.join(" and ")
}

impl ArenaAdvice {
    fn of(moment: &ResidentMoment, stack_of: StackOf) -> Option<Self> {
        let saving = moment.one_arena_saving_bytes;
        let notable_bytes = (moment.parts.bytes / ARENAS_DIVISOR).max(LEAST_ARENA_SAVING);
        let beyond_first = sum(moment.arenas.iter().skip(1).map(|arena| arena.free_bytes));
        if saving.max(beyond_first) < notable_bytes {
            return None;
        }
        let mut by_chain: BTreeMap<String, Vec<&ResidentArena<usize>>> = BTreeMap::new();
        let least = moment.arenas.first()?.free_bytes / SMALL_ARENA_DIVISOR;
        let notable = Vec::from_iter(moment.arenas.iter().filter(|arena| arena.free_bytes >= least));
        for &arena in &notable {
            by_chain.entry(chain_of(arena.filled_by, stack_of)).or_default().push(arena);
        }
        let rows = by_chain.into_iter().map(|(chain, arenas)| {
            let count =
                if arenas.len() == 1 { "the arena".to_owned() } else { format!("{} arenas", arenas.len()) };
            let label = format!("{count} of {}, filled by {chain}", threads_of(&arenas));
            (label, sum(arenas.iter().map(|arena| arena.free_bytes)))
        });
        let effect = if saving >= notable_bytes {
            format!("and would save an estimated {} B", with_commas(saving))
        } else {
            "but this run does not show what that would save".to_owned()
        };
        let heading = format!(
            "Free memory lies in {} of glibc's arenas. MALLOC_ARENA_MAX=1 makes all threads share one, {effect}",
            notable.len()
        );
        Some(Self { heading, rows: rows.collect() })
    }
}

fn threads_of(arenas: &[&ResidentArena<usize>]) -> String {
    let mut threads = Vec::from_iter(arenas.iter().flat_map(|arena| &arena.threads));
    threads.sort_unstable();
    threads.dedup();
    let shown = Vec::from_iter(threads.iter().take(THREADS_SHOWN).map(ToString::to_string)).join(", ");
    match threads.len() {
        1 => format!("thread {shown}"),
        count if count <= THREADS_SHOWN => format!("threads {shown}"),
        count => format!("threads {shown} and {} other threads", count - THREADS_SHOWN),
    }
}
