//! Chooses the blocks that `--track-pointers` follows, and notes the way from each to its root.

use std::cmp::Reverse;

use emumassif_syscalls::Addr;
use rustc_hash::{FxHashMap, FxHashSet};

use super::lost::LostCycles;
use super::places::{self, Place};
use super::rows::{RowId, Rows};
use super::search::Search;
use crate::analyses::pointers::plan::{Hop, PlannedRow, Sample};
use crate::profile::SiteId;
use crate::profile::pointers::RowMoment;

const MOST_KEPT_ROWS: usize = 10;
const MOST_LOST_LINES: usize = 20;
/// A kept row needs one part in this many of the heap.
const LEAST_PARTS: u64 = 100;
/// Every block of a row is followed if it has no more than this many.
const MOST_BLOCKS: usize = 1000;
const SAMPLE_BLOCKS: usize = 400;
const MOST_KEPT_HOPS: usize = 10;
const MOST_LOST_HOPS: usize = 3;
/// After this many steps within one row, as along a list, the way goes on at the row's first block.
const LONGEST_STAY: usize = 2;

/// What a search has found of each block, by its index.
pub struct Ownership<'a> {
    pub search: &'a Search<'a>,
    pub rows: &'a Rows,
    pub owners: &'a [Option<RowId>],
    /// Each block with the one that led to it, after that one.
    pub taken: &'a [(u32, Option<u32>)],
    pub is_guess: &'a [bool],
    pub lost_row: RowId,
    /// Each pointer of a local variable in memory, after the variable's row and its own address.
    pub local_words: &'a [(RowId, Addr, Addr)],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Kept(RowId),
    /// One of the sites of a line stands for them all.
    Lost(SiteId),
}

#[derive(Clone, Copy)]
struct Lineage {
    parent: Option<u32>,
    /// The first block of its row on the way to it.
    entry: u32,
    /// The first of all.
    leader: u32,
}

/// The rows lack their process and their time.
pub fn choose(ownership: &Ownership, moment: RowMoment) -> Vec<PlannedRow> {
    let Ownership { search, rows, .. } = *ownership;
    let graph = search.graph;
    let lineages = ownership.lineages();
    let is_lost =
        |block: usize| ownership.owners[block].is_some_and(|row| rows.root_of(row) == ownership.lost_row);
    let mut cycles = None;
    let mut planned = Vec::new();
    let mut ways = Vec::new();
    for (group, blocks) in ownership.largest_groups(&lineages, moment) {
        let path = if let Group::Kept(row) = group { rows.names_to(row) } else { Vec::new() };
        let is_sample = blocks.len() > MOST_BLOCKS;
        let mut row = PlannedRow {
            space: 0,
            instructions: 0,
            moment,
            path,
            is_sample,
            samples: Vec::new(),
            cycles: Vec::new(),
        };
        let mut cycle_by_leader = FxHashMap::default();
        for (block, bytes) in ownership.sample(&blocks) {
            let cycle = is_lost(block).then(|| {
                *cycle_by_leader.entry(lineages[block].leader).or_insert_with_key(|&leader| {
                    row.cycles.push(
                        cycles
                            .get_or_insert_with(|| LostCycles::new(graph, is_lost))
                            .through(leader as usize, |block| lineages[block].leader == leader),
                    );
                    row.cycles.len() - 1
                })
            });
            let site = graph.blocks.get(block).block.site.index();
            row.samples.push(Sample {
                bytes,
                site,
                hops: Vec::new(),
                cycle,
                is_guess: ownership.is_guess[block],
            });
            ways.push(way_up(
                block,
                &lineages,
                if cycle.is_some() { MOST_LOST_HOPS } else { MOST_KEPT_HOPS },
            ));
        }
        planned.push(row);
    }

    let kept: FxHashSet<usize> = ways.iter().flatten().copied().filter(|&block| !is_lost(block)).collect();
    let parent = |block: usize| lineages[block].parent.map(|parent| parent as usize);
    let root_name =
        |block: usize| ownership.owners[block].map(|row| rows.name_of(rows.root_of(row))).unwrap_or_default();
    let mut places = places::find(graph, kept.into_iter().map(|block| (block, parent(block))), root_name);
    for &(root, address, pointer) in ownership.local_words {
        if let Some(block) = graph.blocks.index_containing(pointer).filter(|&block| parent(block).is_none())
            && ownership.owners[block].is_some_and(|row| rows.root_of(row) == root)
        {
            places::note(&mut places, block, Place { address, pointer, part: None });
        }
    }
    let hop = |block: usize| {
        let live = graph.blocks.get(block);
        let place = places.get(&block);
        Hop {
            block: live.id,
            slot: place.map(|place| place.address.0),
            offset: place.map_or(0, |place| place.pointer - live.address),
        }
    };
    let with_part = |block: usize| [block].into_iter().chain(places.get(&block).and_then(|place| place.part));
    for (sample, way) in planned.iter_mut().flat_map(|row| &mut row.samples).zip(ways) {
        sample.hops = way.into_iter().flat_map(with_part).map(hop).collect();
    }
    planned
}

fn way_up(block: usize, lineages: &[Lineage], most: usize) -> Vec<usize> {
    let mut stay = 0;
    let next = |&block: &usize| {
        let Lineage { parent, entry, .. } = lineages[block];
        stay = if entry as usize == block { 0 } else { stay + 1 };
        Some(if stay > LONGEST_STAY { entry } else { parent? } as usize)
    };
    std::iter::successors(Some(block), next).take(most).collect()
}

impl Ownership<'_> {
    fn lineages(&self) -> Vec<Lineage> {
        let alone = |block| Lineage { parent: None, entry: block, leader: block };
        let mut lineages = Vec::from_iter((0..self.owners.len() as u32).map(alone));
        for (block, parent) in self.taken.iter().filter_map(|&(block, parent)| Some((block, parent?))) {
            let above = lineages[parent as usize];
            let is_same_row = self.owners[block as usize] == self.owners[parent as usize];
            let entry = if is_same_row { above.entry } else { block };
            lineages[block as usize] = Lineage { parent: Some(parent), entry, leader: above.leader };
        }
        lineages
    }

    fn size_of(&self, block: usize) -> u64 {
        self.search.graph.blocks.get(block).block.requested
    }

    fn largest_groups(&self, lineages: &[Lineage], moment: RowMoment) -> Vec<(Group, Vec<usize>)> {
        let garbage = Vec::from_iter(self.search.graph.garbage().iter().map(|garbage| garbage.row_name));
        let mut groups: FxHashMap<Group, (u64, Vec<usize>)> = FxHashMap::default();
        let mut kinds_of_root: FxHashMap<RowId, (bool, bool)> = FxHashMap::default();
        let mut first_sites: FxHashMap<String, SiteId> = FxHashMap::default();
        let mut stand_ins: FxHashMap<SiteId, SiteId> = FxHashMap::default();
        let mut total = 0;
        for (block, live) in self.search.counted_blocks() {
            total += live.block.requested;
            let Some(row) = self.owners[block] else { continue };
            let root = self.rows.root_of(row);
            let (is_garbage, is_local) = *kinds_of_root.entry(root).or_insert_with(|| {
                let name = self.rows.name_of(root);
                (garbage.contains(&&*name), name.contains("local in ") && !name.contains("thread-local"))
            });
            // No line has put a block anywhere that only a local variable points to.
            if is_garbage || (is_local && lineages[block].parent.is_none()) {
                continue;
            }
            let group = if root != self.lost_row {
                Group::Kept(row)
            } else if moment == RowMoment::Exit {
                let site = live.block.site;
                let first_of_line = || *first_sites.entry(self.search.sites.line(site)).or_insert(site);
                Group::Lost(*stand_ins.entry(site).or_insert_with(first_of_line))
            } else {
                continue;
            };
            let (bytes, blocks) = groups.entry(group).or_default();
            *bytes += live.block.requested;
            blocks.push(block);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (bytes, blocks))| (Reverse(*bytes), blocks[0]));
        let (lost, mut kept): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(group, _)| matches!(group, Group::Lost(_)));
        kept.retain(|(_, (bytes, _))| *bytes > total / LEAST_PARTS);
        let lost = lost.into_iter().take(MOST_LOST_LINES);
        lost.chain(kept.into_iter().take(MOST_KEPT_ROWS))
            .map(|(group, (_, blocks))| (group, blocks))
            .collect()
    }

    /// Some of the blocks, each with the bytes that it stands for. Those add up to all the blocks' bytes.
    fn sample(&self, blocks: &[usize]) -> Vec<(usize, u64)> {
        /// Its multiples are spread evenly, whatever pattern the program allocates in.
        const GOLDEN_RATIO: f64 = 0.618_033_988_749_894_9;
        if blocks.len() <= MOST_BLOCKS {
            return blocks.iter().map(|&block| (block, self.size_of(block))).collect();
        }
        let mut by_age = blocks.to_vec();
        by_age.sort_by_key(|&block| self.search.graph.blocks.get(block).id);
        let total: u64 = blocks.iter().map(|&block| self.size_of(block)).sum();
        // The bytes are cut into equal parts, and one byte of each part chooses its block.
        let edge = |part: usize| (u128::from(total) * part as u128 / SAMPLE_BLOCKS as u128) as u64;
        let mut chosen: Vec<(usize, u64)> = Vec::new();
        let mut rest = by_age.into_iter();
        let (mut block, mut end) = (blocks[0], 0);
        for part in 0..SAMPLE_BLOCKS {
            let bytes = edge(part + 1) - edge(part);
            let byte = edge(part) + (bytes as f64 * (part as f64 * GOLDEN_RATIO).fract()) as u64;
            while end <= byte
                && let Some(next) = rest.next()
            {
                (block, end) = (next, end + self.size_of(next));
            }
            match chosen.last_mut() {
                Some((last, sum)) if *last == block => *sum += bytes,
                _ => chosen.push((block, bytes)),
            }
        }
        chosen
    }
}
