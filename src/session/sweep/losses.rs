//! Finds what a run with a failed allocation has lost beyond the clean run. `failures` judges each run by that.

use rustc_hash::FxHashMap;

use crate::profile::Amount;
use crate::profile::failures::Loss;
use crate::session::witness::{Evidence, Remains};

pub(super) fn new_losses(run: &Evidence, clean: &Evidence) -> Vec<Loss> {
    let (counts, usual_counts) = (counts_by_stack(run), counts_by_stack(clean));
    let usual = |remains: &Remains| usual_counts.get(&remains.stack).copied().unwrap_or_default();
    // The clean run may never free the blocks either, and keep them only because it calls `exit` where this run has returned.
    let is_left_by_a_return = |remains: &Remains| {
        let is_left = |function| clean.unreturned.contains(function) && !run.unreturned.contains(function);
        remains.obtained_in.as_ref().is_some_and(is_left)
            && counts[&remains.stack].unfreed <= usual(remains).unfreed
    };
    let own = Vec::from_iter(
        run.remains.iter().filter(|remains| !remains.losses.is_empty() && !is_left_by_a_return(remains)),
    );
    let lost = by_line(own.iter().copied());
    let beyond = lost_beyond(&lost, &by_line(&clean.remains));

    // What only hangs from other lines' usual losses would go with those.
    let has_usual_roots =
        own.iter().all(|remains| counts[&remains.stack].directly_lost <= usual(remains).directly_lost);
    let is_lost_directly = |line: &String| lost.iter().any(|loss| !loss.indirect && loss.place.line == *line);
    let only_hangs = beyond.iter().all(|loss| loss.indirect && !is_lost_directly(&loss.place.line));
    if has_usual_roots && only_hangs { Vec::new() } else { beyond }
}

/// The blocks of one call stack, in all of a run's processes.
#[derive(Clone, Copy, Default)]
struct Counts {
    unfreed: u64,
    directly_lost: u64,
}

fn counts_by_stack(evidence: &Evidence) -> FxHashMap<u64, Counts> {
    let mut all: FxHashMap<u64, Counts> = FxHashMap::default();
    for remains in &evidence.remains {
        let counts = all.entry(remains.stack).or_default();
        let direct = remains.losses.iter().filter(|loss| !loss.indirect);
        counts.unfreed += remains.blocks;
        counts.directly_lost += direct.map(|loss| loss.amount.blocks).sum::<u64>();
    }
    all
}

/// Joins the losses of stacks that read alike. A failure may send a usual loss through other callers.
fn by_line<'a>(all: impl IntoIterator<Item = &'a Remains>) -> Vec<Loss> {
    fn key(loss: &Loss) -> (&str, Option<&str>, bool) {
        (&loss.place.line, loss.obtained_at.as_deref(), loss.indirect)
    }
    let mut joined: Vec<Loss> = Vec::new();
    for loss in all.into_iter().flat_map(|remains| &remains.losses) {
        match joined.iter_mut().find(|known| key(known) == key(loss)) {
            Some(known) => known.amount.add(loss.amount),
            None => joined.push(loss.clone()),
        }
    }
    joined
}

/// The blocks that each line loses beyond those that it loses in the clean run, whether directly or not.
fn lost_beyond(lost: &[Loss], usual: &[Loss]) -> Vec<Loss> {
    let of_line = |losses: &[Loss], line: &str| {
        let mut sum = Amount::default();
        losses.iter().filter(|loss| loss.place.line == line).for_each(|loss| sum.add(loss.amount));
        sum
    };
    let mut beyond = Vec::new();
    for loss in lost {
        let now = of_line(lost, &loss.place.line);
        let before = of_line(usual, &loss.place.line);
        let is_usual = |old: &Loss| {
            (&old.place.chain, old.amount, old.indirect) == (&loss.place.chain, loss.amount, loss.indirect)
        };
        if now.blocks > before.blocks && !(usual.iter().any(is_usual) && loss.amount.blocks < now.blocks) {
            let amount = Amount {
                bytes: now.bytes.saturating_sub(before.bytes).min(loss.amount.bytes),
                blocks: (now.blocks - before.blocks).min(loss.amount.blocks),
            };
            beyond.push(Loss { amount, ..loss.clone() });
        }
    }
    beyond.sort_by(|first, next| first.place.line.cmp(&next.place.line));
    beyond
}
