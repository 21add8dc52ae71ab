//! Makes one event of what is known of a sample's blocks, at the moment that its row is about.

use super::keepers::KeeperKind;
use super::links::Link;
use super::plan::{Hop, LostCycle, PlannedRow, Sample};
use super::tracks::Tracks;
use crate::profile::pointers::{EventKind, PointerEvent, RowMoment};

pub fn of_row(row: &PlannedRow, tracks: &Tracks) -> Vec<PointerEvent> {
    let cycles = Vec::from_iter(row.cycles.iter().map(|cycle| loss_of_cycle(cycle, tracks)));
    let answer = |sample: &Sample| match sample.cycle {
        Some(cycle) => loss(sample, cycles[cycle].as_ref(), tracks),
        None => stored(sample, row.moment, tracks),
    };
    row.samples.iter().map(|sample| answer(sample).unwrap_or_default()).collect()
}

/// A cycle is lost with the last pointer from outside to any of its blocks.
fn loss_of_cycle(cycle: &LostCycle, tracks: &Tracks) -> Option<PointerEvent> {
    let members = Vec::from_iter(cycle.blocks.iter().filter_map(|&block| tracks.followed(block)));
    let is_outer = |link: &Link| {
        let keeper = &link.store.keeper;
        !keeper.is_stack()
            && keeper.block().is_none_or(|keeper| {
                !cycle.blocks.contains(&keeper) && !cycle.stale_holders.contains(&keeper)
            })
    };
    // Such a link has gone unseen, as under a `read` or with its mapping.
    if cycle.is_whole && members.iter().any(|member| member.links.live.iter().any(is_outer)) {
        return None;
    }
    let last = cycle
        .blocks
        .iter()
        .rev()
        .filter_map(|&block| tracks.loss(block))
        .max_by_key(|loss| loss.instructions)?;
    Some(PointerEvent { is_guess: last.is_guess || !cycle.is_whole, ..last })
}

/// A block is lost with what it hangs from, unless a variable has kept it for longer. A pointer in another block that
/// outlives its owner is most likely a stale copy.
fn loss(sample: &Sample, of_cycle: Option<&PointerEvent>, tracks: &Tracks) -> Option<PointerEvent> {
    let own = sample.hops.iter().filter_map(|hop| tracks.loss(hop.block));
    let own = own.filter(|loss| loss.variable.is_some());
    own.chain([of_cycle?.clone()]).max_by_key(|loss| loss.instructions)
}

fn link_of<'a>(hop: &Hop, tracks: &'a Tracks) -> Option<&'a Link> {
    let block = tracks.followed(hop.block)?;
    match (hop.slot, &block.links.live[..]) {
        (Some(slot), links) => links.iter().find(|link| link.place.0 == slot),
        (None, [only]) if block.has_all_links() => Some(only),
        (None, _) => None,
    }
}

/// The last of the stores that the way from the root to the block was made by.
fn stored(sample: &Sample, moment: RowMoment, tracks: &Tracks) -> Option<PointerEvent> {
    let mut below = link_of(sample.hops.first()?, tracks)?;
    let own = &below.origins[moment as usize].store;
    let mut last = own;
    let mut is_guess = below.origins[moment as usize].is_guess;
    for (index, hop) in sample.hops.iter().enumerate().skip(1) {
        let Some(link) = link_of(hop, tracks) else {
            // A store that we have missed may be the one that matters. Many a root has no slot to miss.
            is_guess |= index + 1 < sample.hops.len();
            break;
        };
        let origin = &link.origins[moment as usize].store;
        // What lies between has been put into the container later, as a list's newer nodes are.
        let is_passed = match last.keeper.kind {
            KeeperKind::Block { live, .. } => sample.hops[index + 1..].iter().any(|hop| hop.block == live.id),
            _ => true,
        };
        let has_carried = hop.block < last.first_newer && origin.stamp.instructions > last.stamp.instructions;
        // A container that has grown takes the place of its old block. One that is stored whole takes an empty place.
        let moved = &below.store.stamp;
        let is_stored_whole = origin.old_value.is_null()
            && origin.stamp.instructions > moved.instructions
            && origin.stamp.line() != moved.line();
        if !is_passed && !origin.stamp.at.is_rearranging && (has_carried || is_stored_whole) {
            last = origin;
            is_guess = link.origins[moment as usize].is_guess;
        }
        below = link;
    }
    let earlier = own.stamp.line().filter(|_| own.stamp.function() != last.stamp.function());
    Some(PointerEvent { earlier: earlier.cloned(), is_guess, ..last.stamp.event(EventKind::Stored, None) })
}
