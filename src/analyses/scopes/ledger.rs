//! What each scope holds, now and at its own peak.
//!
//! A block does not carry its scopes. Most sites are only ever reached below one set of them, so the site says
//! which. Only the blocks of the other sites are listed.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::sets::{ScopeId, ScopeSet, ScopeSets};
use crate::heap::BlockId;
use crate::profile::json_scopes::JsonScope;
use crate::profile::{AtPeak, Block, ProgramTime, SiteId};

/// The index of a [`Posting`].
type PostingId = u32;

/// Where the blocks go that one site allocates below one set of scopes.
#[derive(Clone)]
struct Posting {
    scopes: ScopeSet,
    /// It has a part for each of them.
    parts: Range<usize>,
    allocations: u64,
    allocated_bytes: u64,
}

#[derive(Clone, Copy)]
struct SitePostings {
    /// This has the blocks that are not listed.
    first: PostingId,
    recent: PostingId,
    /// The site has been below more than one set of scopes, and its blocks since then are listed.
    is_mixed: bool,
}

/// One posting's part of one scope.
#[derive(Clone, Copy)]
struct Part {
    scope: ScopeId,
    site: SiteId,
    bytes: u64,
    bytes_at_peak: AtPeak,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    has_run: bool,
    bytes: u64,
    /// What processes of a whole tree took with them as they went, and nobody had freed.
    abandoned_bytes: u64,
    peak_bytes: u64,
    peak_instructions: u64,
    allocations: u64,
    allocated_bytes: u64,
}

#[derive(Clone, Default)]
pub struct ScopeLedger {
    tallies: Vec<Tally>,
    parts: Vec<Part>,
    postings: Vec<Posting>,
    posting_ids: FxHashMap<(SiteId, ScopeSet), PostingId>,
    sites: Vec<Option<SitePostings>>,
    listed: FxHashMap<BlockId, PostingId>,
}

impl ScopeLedger {
    /// From now on these scopes are reported, even if they allocate nothing.
    pub fn note_running(&mut self, scopes: &[ScopeId]) {
        for scope in scopes {
            if scope.index() >= self.tallies.len() {
                self.tallies.resize(scope.index() + 1, Tally::default());
            }
            self.tallies[scope.index()].has_run = true;
        }
    }

    pub fn has_run(&self, scope: ScopeId) -> bool {
        self.tallies.get(scope.index()).is_some_and(|tally| tally.has_run)
    }

    pub fn add(&mut self, id: BlockId, block: Block, scopes: ScopeSet, sets: &ScopeSets, now: ProgramTime) {
        let site = match self.sites.get(block.site.index()) {
            Some(&Some(site)) if self.postings[site.recent as usize].scopes == scopes => site,
            _ => self.change_posting(block.site, scopes, sets),
        };
        if site.is_mixed {
            self.listed.insert(id, site.recent);
        }
        let posting = &mut self.postings[site.recent as usize];
        posting.allocations += 1;
        posting.allocated_bytes = posting.allocated_bytes.saturating_add(block.requested);
        for part in &mut self.parts[posting.parts.clone()] {
            let tally = &mut self.tallies[part.scope.index()];
            part.bytes_at_peak.before_change(part.bytes, tally.peak_bytes);
            part.bytes += block.requested;
            tally.bytes += block.requested;
            tally.allocations += 1;
            tally.allocated_bytes = tally.allocated_bytes.saturating_add(block.requested);
            if tally.bytes > tally.peak_bytes {
                tally.peak_bytes = tally.bytes;
                tally.peak_instructions = now.instructions;
            }
        }
    }

    #[inline(never)]
    pub fn remove(&mut self, id: BlockId, block: Block, is_abandoned: bool) {
        let Some(&Some(site)) = self.sites.get(block.site.index()) else { return };
        let listed = if site.is_mixed { self.listed.remove(&id) } else { None };
        let posting = &self.postings[listed.unwrap_or(site.first) as usize];
        for part in &mut self.parts[posting.parts.clone()] {
            let tally = &mut self.tallies[part.scope.index()];
            part.bytes_at_peak.before_change(part.bytes, tally.peak_bytes);
            part.bytes -= block.requested;
            tally.bytes -= block.requested;
            if is_abandoned {
                tally.abandoned_bytes = tally.abandoned_bytes.saturating_add(block.requested);
            }
        }
    }

    /// Makes the posting for `scopes` a site's recent one.
    fn change_posting(&mut self, site: SiteId, scopes: ScopeSet, sets: &ScopeSets) -> SitePostings {
        let recent = match self.posting_ids.get(&(site, scopes)) {
            Some(&known) => known,
            None => self.new_posting(site, scopes, sets.members(scopes)),
        };
        if site.index() >= self.sites.len() {
            self.sites.resize(site.index() + 1, None);
        }
        let postings = match self.sites[site.index()] {
            Some(earlier) => SitePostings { recent, is_mixed: true, ..earlier },
            None => SitePostings { first: recent, recent, is_mixed: false },
        };
        self.sites[site.index()] = Some(postings);
        postings
    }

    fn new_posting(&mut self, site: SiteId, scopes: ScopeSet, members: &[ScopeId]) -> PostingId {
        self.note_running(members);
        let start = self.parts.len();
        for &scope in members {
            self.parts.push(Part { scope, site, bytes: 0, bytes_at_peak: AtPeak::default() });
        }
        let id = self.postings.len() as PostingId;
        self.postings.push(Posting {
            scopes,
            parts: start..self.parts.len(),
            allocations: 0,
            allocated_bytes: 0,
        });
        self.posting_ids.insert((site, scopes), id);
        id
    }

    /// Every scope that has run, by name, with no holders yet. `stack_of` numbers the sites.
    pub fn figures(&self, sets: &ScopeSets, stack_of: impl Fn(SiteId) -> Option<usize>) -> Vec<JsonScope> {
        let mut trees = vec![BTreeMap::new(); self.tallies.len()];
        for part in &self.parts {
            let bytes = part.bytes_at_peak.value(part.bytes, self.tallies[part.scope.index()].peak_bytes);
            if bytes > 0
                && let Some(stack) = stack_of(part.site)
            {
                *trees[part.scope.index()].entry(stack).or_default() += bytes;
            }
        }
        let mut scopes = Vec::new();
        let by_stack = trees.into_iter().zip(self.allocations_by_stack(&stack_of));
        for ((name, tally), (tree, allocated_by)) in
            sets.titles().into_iter().zip(&self.tallies).zip(by_stack)
        {
            if tally.has_run {
                scopes.push(JsonScope {
                    name,
                    peak_bytes: tally.peak_bytes,
                    peak_instructions: tally.peak_instructions,
                    allocations: tally.allocations,
                    allocated_bytes: tally.allocated_bytes,
                    instructions: None,
                    failed: false,
                    at_exit_bytes: tally.bytes.saturating_add(tally.abandoned_bytes),
                    holders: Vec::new(),
                    tree: tree.into_iter().collect(),
                    allocated_by: allocated_by
                        .into_iter()
                        .map(|(stack, (count, bytes))| (stack, count, bytes))
                        .collect(),
                });
            }
        }
        scopes.sort_by(|first, second| first.name.cmp(&second.name));
        scopes
    }

    /// For each scope, the allocations and the allocated bytes of each stack.
    fn allocations_by_stack(
        &self,
        stack_of: impl Fn(SiteId) -> Option<usize>,
    ) -> Vec<BTreeMap<usize, (u64, u64)>> {
        let mut sums: Vec<BTreeMap<usize, (u64, u64)>> = vec![BTreeMap::new(); self.tallies.len()];
        for posting in &self.postings {
            for part in &self.parts[posting.parts.clone()] {
                let Some(stack) = stack_of(part.site) else { continue };
                let (count, bytes) = sums[part.scope.index()].entry(stack).or_default();
                *count += posting.allocations;
                *bytes = bytes.saturating_add(posting.allocated_bytes);
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use emumassif_syscalls::Random;

    use super::*;
    use crate::profile::{CallTree, FrameId};

    const NAMES: [&str; 3] = ["a", "b", "c"];

    /// The judge keeps every live block with a bit for each of its scopes, and adds them up after each change.
    #[test]
    fn each_peak_and_its_tree_are_those_that_a_recount_finds() {
        let mut tree = CallTree::new();
        let sites = [1, 2, 3, 4].map(|frame| tree.intern(&[FrameId(frame)]));
        let stack_indices: FxHashMap<SiteId, usize> = sites.into_iter().zip(0..).collect();
        for seed in 0..50 {
            let mut random = Random::new(seed);
            let mut sets = ScopeSets::new();
            let singletons = NAMES.map(|name| sets.named(name, None));
            let mut ledger = ScopeLedger::default();
            ledger.note_running(&sets.all().collect::<Vec<_>>());
            let mut live: Vec<(BlockId, Block, u64)> = Vec::new();
            let mut peaks = vec![BTreeMap::new(); NAMES.len()];
            for id in std::iter::successors(Some(BlockId::FIRST), |id| Some(id.next())).take(200) {
                if !live.is_empty() && random.draw().is_multiple_of(2) {
                    let (id, block, _) = live.swap_remove(random.draw() as usize % live.len());
                    ledger.remove(id, block, false);
                    continue;
                }
                let site = sites[random.draw() as usize % sites.len()];
                let block = Block { site, requested: 1 + random.draw() % 100, usable: 100 };
                let bits = if site == sites[0] { 1 } else { random.draw() % 8 };
                let mut scopes = ScopeSet::EMPTY;
                for index in (0..NAMES.len()).filter(|index| bits >> index & 1 == 1) {
                    scopes = sets.union(scopes, singletons[index]);
                }
                ledger.add(id, block, scopes, &sets, ProgramTime::default());
                live.push((id, block, bits));
                for (index, peak) in peaks.iter_mut().enumerate() {
                    let mut held: BTreeMap<usize, u64> = BTreeMap::new();
                    for (_, block, _) in live.iter().filter(|(.., bits)| bits >> index & 1 == 1) {
                        *held.entry(stack_indices[&block.site]).or_default() += block.requested;
                    }
                    if held.values().sum::<u64>() > peak.values().sum() {
                        *peak = held;
                    }
                }
            }
            let figures = ledger.figures(&sets, |site| stack_indices.get(&site).copied());
            assert_eq!(figures.len(), NAMES.len());
            for (scope, peak) in figures.into_iter().zip(peaks) {
                assert!(scope.is_consistent(sites.len()), "seed {seed}");
                assert_eq!(scope.tree, Vec::from_iter(peak), "seed {seed}");
            }
        }
    }
}
