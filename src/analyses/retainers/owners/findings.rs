//! Ends a search: follows what is lost, and turns the owners into rows.

use rustc_hash::FxHashMap;

use super::{Owners, Source};
use crate::analyses::retainers::contents::Contents;
use crate::analyses::retainers::lost;
use crate::analyses::retainers::rows::{OwnedBlock, RowId};
use crate::analyses::retainers::samples::{self, Ownership};
use crate::analyses::retainers::search::Findings;
use crate::analyses::retainers::slots::{Claim, Slot};
use crate::analyses::retainers::views::View;

const LOST: &str = "(lost)";
/// A lost block to which only another's unused bytes point hangs from none, and waits for the next pass. The last takes all.
const LOST_PASSES: u32 = 4;

impl Owners<'_> {
    /// Whatever has no owner by now is lost. It is followed from the blocks that the others hang from.
    pub fn into_findings(mut self) -> Findings {
        self.follow_garbage();
        let lost_row = self.root(LOST, None);
        self.is_following_lost = true;
        let mut unowned =
            Vec::from_iter((0..self.owners.len()).filter(|&block| self.owners[block].is_none()));
        // A cycle is best entered where its type is known, and at its oldest block.
        unowned.sort_by_cached_key(|&block| {
            (self.block_types.own_type(block, &mut self.layouts).is_none(), self.graph.blocks.get(block).id)
        });
        for pass in 1..=LOST_PASSES {
            self.behind_unused_words = (pass < LOST_PASSES).then(Vec::new);
            self.follow_leaders(&unowned, lost_row);
        }
        self.weigh();
        let guessed = self.guesses.by_block();
        let ownership = Ownership {
            search: self.search,
            rows: &self.rows,
            owners: &self.owners,
            taken: self.guesses.taken(),
            is_guess: &guessed,
            lost_row,
            local_words: &self.local_words,
        };
        let planned =
            self.search.samples_for.map(|moment| samples::choose(&ownership, moment)).unwrap_or_default();
        let mut unreferred = FxHashMap::default();
        self.inventory.places = self.rows.places();
        for block in unowned {
            self.inventory.blocks[block].is_lost = true;
        }
        let owned = self.search.counted_blocks().filter_map(|(block, live)| {
            let cover = self.slices.small_cover(block, live);
            if let Some(cover) = cover {
                *unreferred.entry(live.block.site).or_default() += live.block.requested - cover;
                self.inventory.covers.insert(block, cover);
            }
            let stock = &mut self.inventory.blocks[block];
            stock.place = self.owners[block]?.index() as u32;
            stock.is_guess = guessed[block];
            Some(OwnedBlock { row: self.owners[block]?, live, is_guess: guessed[block], cover })
        });
        Findings { roots: self.rows.into_retainers(owned), unreferred, planned, inventory: self.inventory }
    }

    /// Takes those of the `lost` blocks that have no owner yet, as far as one pass can.
    fn follow_leaders(&mut self, lost: &[usize], lost_row: RowId) {
        let rest = Vec::from_iter(lost.iter().copied().filter(|&block| self.owners[block].is_none()));
        if rest.is_empty() {
            return;
        }
        // What a skipped block leads to may hang from that, so it waits too.
        let mut is_put_off = Vec::from_iter(self.owners.iter().map(Option::is_some));
        for block in lost::leaders(self.graph, &rest) {
            if self.owners[block].is_none() && !is_put_off[block] {
                self.follow_lost(block, lost_row);
                let mut skipped = self.behind_unused_words.as_mut().map(std::mem::take).unwrap_or_default();
                skipped.retain(|&block| self.owners[block].is_none() && !is_put_off[block]);
                self.graph.mark_from(skipped, &mut is_put_off, |_, _, _| {});
            }
        }
    }

    fn follow_lost(&mut self, block: usize, lost_row: RowId) {
        let slot = Slot { claim: Claim::Owning, ..Slot::UNTYPED };
        let mut edge =
            self.edge_to(block, self.graph.blocks.get(block).address, slot, Source::Unnamed(lost_row));
        // A vtable at the start of a larger block may be only that of its first field.
        let is_unsure = match edge.contents.view {
            View::Single(class) => {
                self.layouts.types.get(class).size < self.graph.blocks.get(block).block.requested
            }
            view => matches!(view, View::Untyped),
        };
        if is_unsure && let Some(received) = self.block_types.received_type(block, &mut self.layouts.types) {
            edge.contents = Contents::single(received, 0);
        }
        let item = self.item_of(&edge);
        let label = item.map_or_else(|| self.label(block), |item| item.type_name);
        edge.row = self.rows.child(lost_row, &label, None);
        self.leader = Some(block);
        self.take(edge);
        self.settle(Claim::Doubtful);
    }
}
