//! What the first run asks of the second, and how the answers become the profile's histories.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::heap::BlockId;
use crate::profile::pointers::{PointerEvent, PointerHistory, RowMoment};
use crate::profile::{Draft, SiteId};

pub type Plan = Vec<PlannedRow>;

/// For each row of a plan, the event of each of its samples.
pub type Answers = Vec<Vec<PointerEvent>>;

/// Some blocks of a row of the retainers, or some lost ones of one stack.
#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedRow {
    /// The number of the process's address space.
    pub space: u64,
    /// When the blocks were in this row.
    pub instructions: u64,
    pub moment: RowMoment,
    /// It is empty for lost blocks.
    pub path: Vec<String>,
    pub is_sample: bool,
    pub samples: Vec<Sample>,
    pub cycles: Vec<LostCycle>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// How many of the row's bytes it stands for.
    pub bytes: u64,
    pub site: usize,
    /// The block itself, and then those that it hangs from. Most of a long list is left out.
    pub hops: Vec<Hop>,
    /// A lost block hangs from the cycle with this index in its row.
    pub cycle: Option<usize>,
    /// Its row is only a guess.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Hop {
    pub block: BlockId,
    /// The address of the word that keeps the block, if the scan could tell.
    pub slot: Option<u64>,
    /// How far into the block that word points.
    pub offset: u64,
}

/// Lost blocks that all lead to each other, and to which no other leads. Most are a single block.
#[derive(Clone, Serialize, Deserialize)]
pub struct LostCycle {
    pub blocks: Vec<BlockId>,
    /// If not, it has more blocks than can be followed.
    pub is_whole: bool,
    /// Other lost blocks that have stale pointers to it in their unused bytes.
    pub stale_holders: Vec<BlockId>,
}

/// The samples that have gone one way.
#[derive(Default)]
struct Tally {
    bytes_by_site: FxHashMap<usize, u64>,
    blocks: u64,
    first: Option<u64>,
}

impl PlannedRow {
    pub fn is_lost(&self) -> bool {
        self.path.is_empty()
    }

    /// One for each way that its samples have gone, largest first.
    pub fn histories(&self, events: Vec<PointerEvent>, process: u32, draft: &Draft) -> Vec<PointerHistory> {
        let mut tallies: FxHashMap<PointerEvent, Tally> = FxHashMap::default();
        for (sample, event) in self.samples.iter().zip(events) {
            let when = event.instructions;
            let is_guess = event.is_guess || sample.is_guess;
            let tally = tallies.entry(PointerEvent { instructions: 0, is_guess, ..event }).or_default();
            *tally.bytes_by_site.entry(sample.site).or_default() += sample.bytes;
            tally.blocks += 1;
            tally.first = Some(tally.first.map_or(when, |first| first.min(when)));
        }
        let history = |(event, tally): (PointerEvent, Tally)| {
            let (&site, _) = tally.bytes_by_site.iter().max_by_key(|&(&site, &bytes)| (bytes, site))?;
            Some(PointerHistory {
                moment: self.moment,
                path: self.path.clone(),
                bytes: tally.bytes_by_site.values().sum(),
                followed_blocks: tally.blocks,
                is_sample: self.is_sample,
                stack: draft.stack_of_site(SiteId::from_index(site))?,
                process,
                event: PointerEvent { instructions: tally.first?, ..event },
            })
        };
        let mut histories = Vec::from_iter(tallies.into_iter().filter_map(history));
        histories.sort_by_key(|history| {
            (Reverse(history.bytes), history.event.instructions, history.event.is_guess)
        });
        histories
    }
}
