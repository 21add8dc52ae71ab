//! Notes the other variables and fields that lead to a block, and weighs them by the bytes that they keep.

use rustc_hash::FxHashMap;

use super::{Owners, Source};
use crate::analyses::retainers::rows::RowId;
use crate::analyses::retainers::slots::Claim;

/// An inherited block passes on only so many of its rivals.
const MOST_INHERITED: usize = 8;

impl Owners<'_> {
    /// A word from `source` points to a block that has an owner.
    pub(super) fn note_rival(&mut self, block: usize, source: Source, claim: Claim, is_librarys: bool) {
        let Some(owner) = self.owners[block] else { return };
        let Some(rival) = self.rival_of(owner, source) else { return };
        if rival != self.rows.root_of(rival) {
            // Within one variable most pointers only cross-refer, so no less than an owning one says anything.
            return self.rivals.extend((claim == Claim::Owning).then_some((block as u32, rival)));
        }
        // Functions pass plain pointers on, so such a local says something only if it is the better evidence.
        let is_alias =
            matches!(source, Source::Local(_)) && !is_librarys && Some(claim) <= self.claims[block];
        if is_alias {
            return;
        }
        if claim >= Claim::Opaque {
            self.rivals.push((block as u32, rival));
        }
        // What may only borrow is sure to keep a block only while nothing else may.
        let may_borrow = self.claims[block] <= Some(Claim::Opaque) || self.held_by_cursors.contains(&block);
        if may_borrow && claim >= Claim::Untyped {
            self.guesses.doubt(block);
        }
    }

    /// The other root, or the other field of the owner's root, that a pointer from `source` stands for.
    pub(super) fn rival_of(&self, owner: RowId, source: Source) -> Option<RowId> {
        if matches!(source, Source::Unnamed(_)) || self.is_following_lost {
            return None;
        }
        self.rows.branch_to(source.row(), owner)
    }

    /// Another process counts an inherited block, so the rows cannot show which of their bytes hang from it. Its rivals go to
    /// the first counted blocks below it.
    fn pass_rivals_down(&mut self) {
        let is_counted = self.search.is_counted;
        let mut of_inherited: FxHashMap<u32, Vec<RowId>> = FxHashMap::default();
        let add_to = |all: &mut FxHashMap<u32, Vec<RowId>>, block, rival| {
            let known = all.entry(block).or_default();
            if known.len() < MOST_INHERITED && !known.contains(&rival) {
                known.push(rival);
            }
        };
        for (block, rival) in self.rivals.extract_if(.., |&mut (block, _)| !is_counted[block as usize]) {
            add_to(&mut of_inherited, block, rival);
        }
        if of_inherited.is_empty() {
            return;
        }
        for &(block, from) in self.guesses.taken() {
            let above = from.and_then(|from| of_inherited.get(&from)).cloned();
            for rival in above.into_iter().flatten() {
                if !is_counted[block as usize] {
                    add_to(&mut of_inherited, block, rival);
                } else if self.owners[block as usize]
                    .is_some_and(|row| self.rows.branch_to(rival, row).is_some())
                {
                    self.rivals.push((block, rival));
                }
            }
        }
    }

    pub(super) fn weigh(&mut self) {
        self.pass_rivals_down();
        if self.rivals.is_empty() && self.tallied.is_empty() {
            return;
        }
        self.rivals.sort_unstable();
        self.rivals.dedup();
        // An inherited block that another process counts is no part of these rows.
        let counted_bytes = |block: usize| {
            if self.search.is_counted[block] { self.graph.blocks.get(block).block.requested } else { 0 }
        };
        let behind = self.guesses.bytes_behind(counted_bytes);
        for &(block, tally) in &self.tallied {
            self.rows.weigh(tally, behind[block as usize]);
        }
        for &(block, rival) in &self.rivals {
            if let Some(row) = self.owners[block as usize] {
                self.rows.note_rival(row, rival, behind[block as usize]);
            }
        }
    }
}
