//! The tree of paths that blocks are charged to, and how it becomes the profile's rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::search::largest_stacks;
use super::slots::Count;
use crate::heap::LiveBlock;
use crate::profile::SiteId;
use crate::profile::retainers::{Items, Retainer, StackBytes};
use crate::symbols::{Record, TypeId, TypeKind, Types};

/// A longer path counts as its first steps.
const LONGEST_PATH: usize = 12;
/// Rows that have less than one part in this many of the heap are folded into one.
const SMALL_PARTS: u64 = 2000;
/// This many roots are kept however small they are.
const LEAST_ROOTS: usize = 20;
const MOST_STACKS: usize = 16;
const FOLDED_ROOTS: &str = "(smaller roots)";
const FOLDED_PARTS: &str = "(smaller parts)";
/// These wrap the value that the user thinks of, which is their last field. So does a tuple of Rust's.
const WRAPPERS: [&str; 3] = ["std::pair", "alloc::rc::RcInner", "alloc::sync::ArcInner"];
/// libc++'s maps put each of their pairs in one of these.
const PAIR_WRAPPERS: [&str; 2] = ["std::__value_type", "std::__hash_value_type"];
/// The first of these that has a size counts, so a set's pair gives its key.
const WRAPPED_FIELDS: [&str; 7] = ["second", "__1", "__0", "value", "data", "__cc", "__cc_"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowId(NonZeroU32);

impl RowId {
    /// The parent of the roots.
    pub const TOP: Self = Self(NonZeroU32::MIN);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Some values, as a row counts them.
pub struct Item {
    type_name: Rc<str>,
    /// It is a struct of the user's, rather than a number or a library's type.
    is_users: bool,
    count: u64,
}

impl Item {
    /// Bytes and pointers are not worth counting.
    pub fn of(Count { type_id, count }: Count, types: &mut Types) -> Option<Self> {
        let element = unwrapped(type_id, wraps_pair, types)?;
        let type_id = unwrapped(element, wraps_value, types)?;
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

struct Row {
    parent: RowId,
    name: Rc<str>,
    type_name: Option<Rc<str>>,
    /// The first of the user's structs that its blocks held.
    first_struct: Option<Rc<str>>,
}

pub struct Rows {
    /// A row comes after its parent.
    rows: Vec<Row>,
    /// Where each step from a row leads, which may be back to an earlier one.
    steps: FxHashMap<(RowId, Rc<str>), RowId>,
    counts: FxHashMap<(RowId, Rc<str>, bool), u64>,
}

impl Rows {
    pub fn new() -> Self {
        let top = Row { parent: RowId::TOP, name: "".into(), type_name: None, first_struct: None };
        Self { rows: vec![top], steps: FxHashMap::default(), counts: FxHashMap::default() }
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
            self.rows.push(Row { parent, name: name.clone(), type_name, first_struct: None });
            RowId(NonZeroU32::MIN.saturating_add(self.rows.len() as u32 - 1))
        };
        self.steps.insert((parent, name.clone()), child);
        child
    }

    /// The row on the way to this one that holds such structs already, as a list's or a tree's first node does.
    pub fn holder_of(&self, item: &Item, row: RowId) -> RowId {
        let holds = |row: &RowId| self.rows[row.index()].first_struct.as_ref() == Some(&item.type_name);
        self.upwards(row).find(holds).unwrap_or(row)
    }

    pub fn count(&mut self, row: RowId, item: Item) {
        if item.is_users {
            self.rows[row.index()].first_struct.get_or_insert_with(|| item.type_name.clone());
        }
        let count = self.counts.entry((row, item.type_name, item.is_users)).or_default();
        *count = count.saturating_add(item.count);
    }

    pub fn into_retainers<'a>(self, owned: impl Iterator<Item = (RowId, &'a LiveBlock)>) -> Vec<Retainer> {
        let mut retainers = vec![Retainer::default(); self.rows.len()];
        let mut bytes_by_site: Vec<FxHashMap<SiteId, u64>> = vec![FxHashMap::default(); self.rows.len()];
        let mut total = 0;
        for (row, live) in owned {
            total += live.block.requested;
            retainers[row.index()].bytes += live.block.requested;
            retainers[row.index()].blocks += 1;
            *bytes_by_site[row.index()].entry(live.block.site).or_default() += live.block.requested;
        }
        // The user's own structs say most, so they come last and stay.
        let mut counts = Vec::from_iter(self.counts.into_iter().filter(|&(_, count)| count > 0));
        counts.sort_by_key(|((_, type_name, is_users), count)| (*is_users, *count, type_name.clone()));
        for ((row, type_name, _), count) in counts {
            retainers[row.index()].items = Some(Items { type_name: type_name.to_string(), count });
        }

        for (index, row) in self.rows.into_iter().enumerate().skip(1).rev() {
            let mut retainer = std::mem::take(&mut retainers[index]);
            if retainer.blocks == 0 {
                continue;
            }
            retainer.name = row.name.to_string();
            retainer.type_name = row.type_name.filter(|name| *name != row.name).as_deref().map(String::from);
            retainer.allocated_at = largest_stacks(std::mem::take(&mut bytes_by_site[index]));
            retainer.allocated_at.truncate(MOST_STACKS);
            fold_small(&mut retainer.children, total, 0, FOLDED_PARTS);
            let parent = &mut retainers[row.parent.index()];
            parent.bytes += retainer.bytes;
            parent.blocks += retainer.blocks;
            parent.children.push(retainer);
        }
        let mut roots = retainers.swap_remove(0).children;
        fold_small(&mut roots, total, LEAST_ROOTS, FOLDED_ROOTS);
        roots
    }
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
