//! The tree of paths that blocks are charged to, and how it becomes the profile's rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::inventory::Place;
use super::search::largest_stacks;
use super::slots::{Count, EMPLACER};
use crate::heap::LiveBlock;
use crate::heap::graph::objects::Item;
use crate::profile::SiteId;
use crate::profile::retainers::{Cycles, Items, Retainer, Rival, StackBytes};
use crate::symbols::{Record, TypeId, TypeKind, Types};

/// A longer path counts as its first steps.
const LONGEST_PATH: usize = 12;
/// Rows that have less than one part in this many of the heap are folded into one.
const SMALL_PARTS: u64 = 2000;
/// This many roots are kept however small they are.
const LEAST_ROOTS: usize = 20;
/// Weighed values are much of a row if they lead to one part in this many of it.
const TELLING_PARTS: u64 = 4;
pub const MOST_STACKS: usize = 16;
const FOLDED_ROOTS: &str = "(smaller roots)";
const FOLDED_PARTS: &str = "(smaller parts)";
/// These wrap the value that the user thinks of, which is their last field. So does a tuple of Rust's.
const WRAPPERS: [&str; 3] = ["std::pair", "alloc::rc::RcInner", "alloc::sync::ArcInner"];
/// These wrap a value of their first argument.
const HOLDERS: [&str; 5] = [
    "std::_Sp_counted_ptr_inplace",
    EMPLACER,
    "core::cell::RefCell",
    "std::sync::poison::mutex::Mutex",
    "std::sync::poison::rwlock::RwLock",
];
pub const MOST_RIVALS: usize = 3;
/// libc++'s maps put each of their pairs in one of these.
const PAIR_WRAPPERS: [&str; 2] = ["std::__value_type", "std::__hash_value_type"];
/// The first of these that has a size counts, so a set's pair gives its key.
const WRAPPED_FIELDS: [&str; 7] = ["second", "__1", "__0", "value", "data", "__cc", "__cc_"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(NonZeroU32);

impl Default for RowId {
    fn default() -> Self {
        Self::TOP
    }
}

impl RowId {
    /// The parent of the roots.
    pub const TOP: Self = Self(NonZeroU32::MIN);

    pub fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A block, and what the search has found of it.
pub struct OwnedBlock<'a> {
    pub row: RowId,
    pub live: &'a LiveBlock,
    pub is_guess: bool,
    /// Only small slices keep it, which cover this many bytes.
    pub cover: Option<u64>,
}

impl Item {
    /// Bytes and pointers are not worth counting.
    pub fn of(Count { type_id, count }: Count, types: &mut Types) -> Option<Self> {
        let element = unwrapped(type_id, wraps_pair, types)?;
        let type_id = unwrapped(element, wraps_value, types)?;
        let type_id = match &types.get(type_id).kind {
            TypeKind::Record(record) if HOLDERS.contains(&record.template.as_str()) => {
                *record.arguments.first()?
            }
            _ => type_id,
        };
        let layout = types.get(type_id);
        let is_users = match &layout.kind {
            TypeKind::Record(record) if layout.size > 0 => !record.is_library,
            TypeKind::Number | TypeKind::Array { .. } if layout.size > 1 => false,
            _ => return None,
        };
        Some(Self { type_name: types.name(type_id), is_users, count })
    }
}

fn wraps_pair(record: &Record) -> bool {
    PAIR_WRAPPERS.contains(&record.template.as_str())
}

fn wraps_value(record: &Record) -> bool {
    record.path.starts_with('(') || WRAPPERS.contains(&record.template.as_str())
}

/// The type inside a wrapper, or any other type itself.
fn unwrapped(type_id: TypeId, is_wrapper: fn(&Record) -> bool, types: &mut Types) -> Option<TypeId> {
    let TypeKind::Record(record) = &types.get(type_id).kind else { return Some(type_id) };
    if !is_wrapper(record) {
        return Some(type_id);
    }
    let field = |name| record.members.iter().find(|member| member.name.as_deref() == Some(name));
    let mut wrapped = WRAPPED_FIELDS.into_iter().filter_map(field).map(|member| member.type_id);
    wrapped.find(|&inner| types.get(inner).size > 0)
}

#[derive(Default)]
struct Row {
    parent: RowId,
    /// It is the row itself, or the one that its path starts with.
    root: RowId,
    cycles: Option<Cycles>,
    name: Rc<str>,
    type_name: Option<Rc<str>>,
    /// The first of the user's structs that its blocks held.
    first_struct: Option<Rc<str>>,
}

/// The values of one type in one row.
struct Tally {
    row: RowId,
    item: Item,
    /// The bytes that they lead to, if they have been weighed.
    weight: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct TallyId(u32);

pub struct Rows {
    /// A row comes after its parent.
    rows: Vec<Row>,
    /// Where each step from a row leads, which may be back to an earlier one.
    steps: FxHashMap<(RowId, Rc<str>), RowId>,
    tallies: Vec<Tally>,
    /// By the row, the type's name and whether that is the user's.
    tally_ids: FxHashMap<(RowId, Rc<str>, bool), TallyId>,
    /// How many of each row's bytes each other root or branch leads to.
    rivals: FxHashMap<(RowId, RowId), u64>,
}

impl Rows {
    pub fn new() -> Self {
        Self {
            rows: vec![Row::default()],
            steps: FxHashMap::default(),
            tallies: Vec::new(),
            tally_ids: FxHashMap::default(),
            rivals: FxHashMap::default(),
        }
    }

    fn upwards(&self, row: RowId) -> impl Iterator<Item = RowId> {
        let parents = std::iter::successors(Some(row), |row| Some(self.rows[row.index()].parent));
        parents.take_while(|&row| row != RowId::TOP)
    }

    /// A step that the path has taken before leads back there, so that recursion makes no new rows.
    pub fn child(&mut self, parent: RowId, name: &Rc<str>, type_name: Option<Rc<str>>) -> RowId {
        if let Some(&known) = self.steps.get(&(parent, name.clone())) {
            let row = &mut self.rows[known.index()];
            // Two classes may each have a field of this name.
            if row.name == *name && row.type_name != type_name {
                row.type_name = None;
            }
            return known;
        }
        let is_same = |row: &Row| row.name == *name && row.type_name == type_name;
        let earlier = self.upwards(parent).find(|row| is_same(&self.rows[row.index()]));
        let child = if let Some(earlier) = earlier {
            earlier
        } else if self.upwards(parent).count() == LONGEST_PATH {
            parent
        } else {
            let id = RowId(NonZeroU32::MIN.saturating_add(self.rows.len() as u32));
            let root = if parent == RowId::TOP { id } else { self.root_of(parent) };
            self.rows.push(Row { parent, root, name: name.clone(), type_name, ..Row::default() });
            id
        };
        self.steps.insert((parent, name.clone()), child);
        child
    }

    /// The row on the way to this one that holds such structs already, as a list's or a tree's first node does.
    pub fn holder_of(&self, item: &Item, row: RowId) -> RowId {
        let holds = |row: &RowId| self.rows[row.index()].first_struct.as_ref() == Some(&item.type_name);
        self.upwards(row).find(holds).unwrap_or(row)
    }

    pub fn root_of(&self, row: RowId) -> RowId {
        self.rows[row.index()].root
    }

    /// If neither row lies on the way to the other, the step at which the way to `other` leaves that to `row`.
    pub fn branch_to(&self, other: RowId, row: RowId) -> Option<RowId> {
        if other == row || self.root_of(other) != self.root_of(row) {
            return (other != row).then(|| self.root_of(other));
        }
        // A row comes after its parent, so the later of the two is never the other's ancestor.
        let (mut own, mut theirs) = (row, other);
        let mut branch = None;
        while own != theirs {
            if own > theirs {
                own = self.rows[own.index()].parent;
            } else {
                branch = Some(theirs);
                theirs = self.rows[theirs.index()].parent;
            }
        }
        branch.filter(|_| own != row)
    }

    pub fn name_of(&self, row: RowId) -> Rc<str> {
        self.rows[row.index()].name.clone()
    }

    pub fn names_to(&self, row: RowId) -> Vec<String> {
        let mut names = Vec::from_iter(self.upwards(row).map(|row| self.name_of(row).to_string()));
        names.reverse();
        names
    }

    /// They are in the order of the rows' indices.
    pub fn places(&self) -> Vec<Place> {
        let place = |row: &Row| {
            let parent = &self.rows[row.parent.index()];
            Place {
                name: row.name.clone(),
                type_name: row.type_name.clone(),
                within: parent.first_struct.clone().or_else(|| parent.type_name.clone()),
                parent: (row.parent != RowId::TOP).then(|| row.parent.index()),
            }
        };
        self.rows.iter().map(place).collect()
    }

    pub fn note_rival(&mut self, row: RowId, rival: RowId, bytes: u64) {
        *self.rivals.entry((row, rival)).or_default() += bytes;
    }

    /// A block of the row `last` leads back to the lost one in `first`, through the `closing` fields.
    pub fn note_cycle(&mut self, first: RowId, last: RowId, closing: impl Iterator<Item = Rc<str>>) {
        if let Some(cycles) = &mut self.rows[first.index()].cycles {
            cycles.count += 1;
            return;
        }
        let start = self.rows[first.index()].name.to_string();
        let mut path = vec![start.clone()];
        let way = Vec::from_iter(self.upwards(last).take_while(|&row| row != first));
        for row in way.into_iter().rev().map(|row| &self.rows[row.index()]) {
            path.extend([&row.name].into_iter().chain(&row.first_struct).map(|step| step.to_string()));
        }
        path.extend(closing.map(|step| step.to_string()).chain([start]));
        self.rows[first.index()].cycles = Some(Cycles { count: 1, path });
    }

    pub fn count(&mut self, row: RowId, item: Item) -> TallyId {
        if item.is_users {
            self.rows[row.index()].first_struct.get_or_insert_with(|| item.type_name.clone());
        }
        let count = item.count;
        let id = *self.tally_ids.entry((row, item.type_name.clone(), item.is_users)).or_insert_with(|| {
            self.tallies.push(Tally { row, item: Item { count: 0, ..item }, weight: None });
            TallyId(self.tallies.len() as u32 - 1)
        });
        let total = &mut self.tallies[id.0 as usize].item.count;
        *total = total.saturating_add(count);
        id
    }

    /// Values that are weighed are shown only if they are much of their row.
    pub fn weigh(&mut self, id: TallyId, bytes: u64) {
        let weight = self.tallies[id.0 as usize].weight.get_or_insert(0);
        *weight = weight.saturating_add(bytes);
    }

    pub fn into_retainers<'a>(mut self, owned: impl Iterator<Item = OwnedBlock<'a>>) -> Vec<Retainer> {
        let mut retainers = vec![Retainer::default(); self.rows.len()];
        let mut bytes_by_site: Vec<FxHashMap<SiteId, u64>> = vec![FxHashMap::default(); self.rows.len()];
        let mut total = 0;
        for OwnedBlock { row, live, is_guess, cover } in owned {
            if let Some(cover) = cover {
                let sliced = retainers[row.index()].sliced.get_or_insert_default();
                sliced.bytes += live.block.requested;
                sliced.referred_bytes += cover;
            }
            if is_guess {
                retainers[row.index()].guessed_bytes += live.block.requested;
            }
            total += live.block.requested;
            retainers[row.index()].bytes += live.block.requested;
            retainers[row.index()].blocks += 1;
            *bytes_by_site[row.index()].entry(live.block.site).or_default() += live.block.requested;
        }
        let mut tallies = Vec::from_iter(self.rows.iter().map(|_| Vec::new()));
        for tally in std::mem::take(&mut self.tallies) {
            tallies[tally.row.index()].push(tally);
        }
        for (&(row, rival), &bytes) in &self.rivals {
            retainers[row.index()]
                .also_held_by
                .push(Rival { name: self.names_to(rival).join(" -> "), bytes });
        }

        for (index, row) in self.rows.into_iter().enumerate().skip(1).rev() {
            let mut retainer = std::mem::take(&mut retainers[index]);
            if retainer.blocks == 0 {
                continue;
            }
            retainer.name = row.name.to_string();
            retainer.cycles = row.cycles;
            retainer.items = most_telling(std::mem::take(&mut tallies[index]), retainer.bytes);
            retainer.also_held_by.sort_by_key(|rival| (Reverse(rival.bytes), rival.name.clone()));
            retainer.also_held_by.truncate(MOST_RIVALS);
            retainer.type_name = row.type_name.filter(|name| *name != row.name).as_deref().map(String::from);
            retainer.allocated_at = largest_stacks(std::mem::take(&mut bytes_by_site[index]));
            retainer.allocated_at.truncate(MOST_STACKS);
            fold_small(&mut retainer.children, total, 0, FOLDED_PARTS);
            let parent = &mut retainers[row.parent.index()];
            parent.bytes += retainer.bytes;
            parent.blocks += retainer.blocks;
            parent.guessed_bytes += retainer.guessed_bytes;
            parent.children.push(retainer);
        }
        let mut roots = retainers.swap_remove(0).children;
        fold_small(&mut roots, total, LEAST_ROOTS, FOLDED_ROOTS);
        roots
    }
}

/// The user's own structs say most.
fn most_telling(tallies: Vec<Tally>, bytes: u64) -> Option<Items> {
    let is_telling = |tally: &Tally| {
        tally.item.count > 0 && tally.weight.is_none_or(|weight| weight >= bytes / TELLING_PARTS)
    };
    let telling = tallies.into_iter().filter(is_telling).map(|tally| tally.item);
    let item = telling.max_by_key(|item| (item.is_users, item.count, item.type_name.clone()))?;
    Some(Items { type_name: item.type_name.to_string(), count: item.count })
}

/// Sorts some siblings, largest first, and makes one row of the small ones.
fn fold_small(rows: &mut Vec<Retainer>, total: u64, least_kept: usize, name: &str) {
    let order =
        |first: &Retainer, second: &Retainer| (second.bytes, &first.name).cmp(&(first.bytes, &second.name));
    rows.sort_by(order);
    let kept = rows.partition_point(|row| row.bytes > total / SMALL_PARTS).max(least_kept);
    if rows.len() <= kept + 1 {
        return;
    }
    let mut small = rows.split_off(kept);
    let mut folded = Retainer { name: name.to_owned(), ..Retainer::default() };
    folded.bytes = small.iter().map(|row| row.bytes).sum();
    folded.blocks = small.iter().map(|row| row.blocks).sum();
    folded.guessed_bytes = small.iter().map(|row| row.guessed_bytes).sum();
    let mut bytes_by_stack: BTreeMap<usize, u64> = BTreeMap::new();
    while let Some(row) = small.pop() {
        for held in row.allocated_at {
            *bytes_by_stack.entry(held.stack).or_default() += held.bytes;
        }
        small.extend(row.children);
    }
    folded.allocated_at.extend(bytes_by_stack.into_iter().map(|(stack, bytes)| StackBytes { stack, bytes }));
    folded.allocated_at.sort_by_key(|held| Reverse(held.bytes));
    folded.allocated_at.truncate(MOST_STACKS);
    rows.push(folded);
    rows.sort_by(order);
}
