//! Sums the verdicts of one check or of several scans, by the call stack that allocated.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::heap::BlockId;
use crate::profile::{Amount, LeakKind, Leaks, SiteId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Allocation {
    /// A block, by its site in the profile.
    Block(SiteId),
    /// A pool's piece, or a stack that is only kept for suppressions, by its site in the leak check's own tree.
    Piece(SiteId),
}

/// The worse comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub kind: LeakKind,
    pub is_suppressed: bool,
    pub allocation: Allocation,
    pub bytes: u64,
}

#[derive(Clone, Default)]
pub struct Verdicts {
    /// Those that no later scan can change.
    settled: FxHashMap<Allocation, Leaks>,
    /// The worst so far on each block that another process may also hold.
    shared: FxHashMap<BlockId, Verdict>,
}

/// The blocks of one kind from one call stack.
pub struct Record {
    pub allocation: Allocation,
    pub kind: LeakKind,
    pub amount: Amount,
}

fn count(leaks: &mut Leaks, verdict: Verdict) {
    let amount = if verdict.is_suppressed { &mut leaks.suppressed } else { leaks.of_mut(verdict.kind) };
    amount.add(Amount { bytes: verdict.bytes, blocks: 1 });
}

impl Verdicts {
    /// `may_recur` says that a scan of another process may meet the block too.
    pub fn add(&mut self, id: BlockId, verdict: Verdict, may_recur: bool) {
        if let Some(worst) = self.shared.get_mut(&id) {
            *worst = verdict.min(*worst);
        } else if may_recur {
            self.shared.insert(id, verdict);
        } else {
            count(self.settled.entry(verdict.allocation).or_default(), verdict);
        }
    }

    pub fn by_allocation(&self) -> BTreeMap<Allocation, Leaks> {
        let mut all = BTreeMap::from_iter(self.settled.clone());
        for &verdict in self.shared.values() {
            count(all.entry(verdict.allocation).or_default(), verdict);
        }
        all
    }

    pub fn totals(&self) -> Leaks {
        let mut totals = Leaks::default();
        self.by_allocation().values().for_each(|leaks| totals.add(leaks));
        totals
    }

    /// The definite leaks come first, and within a kind the largest.
    pub fn records(&self, kinds: &[LeakKind]) -> Vec<Record> {
        let mut records = Vec::new();
        for (allocation, leaks) in self.by_allocation() {
            let found =
                LeakKind::ALL.into_iter().filter(|&kind| kinds.contains(&kind) && leaks.of(kind).blocks > 0);
            records.extend(found.map(|kind| Record { allocation, kind, amount: leaks.of(kind) }));
        }
        records.sort_by_key(|record| (record.kind, Reverse(record.amount.bytes)));
        records
    }
}
