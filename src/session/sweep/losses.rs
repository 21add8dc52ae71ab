//! Finds what a run with a failed allocation has lost beyond the clean run. `failures` judges each run by that.

use crate::profile::Amount;
use crate::profile::failures::Loss;
use crate::session::witness::{Evidence, Remains};

pub(super) fn new_losses(run: &Evidence, clean: &Evidence) -> Vec<Loss> {
    let own = Vec::from_iter(run.remains.iter().filter(|remains| !is_left_by_a_return(remains, run, clean)));
    let beyond = lost_beyond(&by_line(own.iter().copied()), &by_line(&clean.remains));
    let is_lost_directly = |line: &String| {
        own.iter().flat_map(|remains| &remains.losses).any(|loss| !loss.indirect && loss.place.line == *line)
    };
    let has_usual_roots = own.iter().filter(|remains| !remains.losses.is_empty()).all(|remains| {
        of_stack(run, remains.stack, directly_lost_blocks)
            <= of_stack(clean, remains.stack, directly_lost_blocks)
    });
    // What only hangs from other lines' usual losses would go with those.
    let only_hangs = beyond.iter().all(|loss| loss.indirect && !is_lost_directly(&loss.place.line));
    if has_usual_roots && only_hangs { Vec::new() } else { beyond }
}

fn directly_lost_blocks(remains: &Remains) -> u64 {
    remains.losses.iter().filter(|loss| !loss.indirect).map(|loss| loss.amount.blocks).sum()
}

/// The sum of a count over all of a run's processes, for one call stack.
fn of_stack(evidence: &Evidence, stack: u64, count: impl Fn(&Remains) -> u64) -> u64 {
    evidence.remains.iter().filter(|remains| remains.stack == stack).map(count).sum()
}

/// Whether the clean run never frees the blocks either, and keeps them only because it calls `exit` in a function from which
/// this run has returned.
fn is_left_by_a_return(remains: &Remains, run: &Evidence, clean: &Evidence) -> bool {
    let Some(function) = &remains.obtained_in else { return false };
    let unfreed = |evidence| of_stack(evidence, remains.stack, |remains| remains.blocks);
    clean.unreturned.contains(function)
        && !run.unreturned.contains(function)
        && unfreed(run) <= unfreed(clean)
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
