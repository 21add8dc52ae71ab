//! The result of `--retainers`: the paths that keep the heap, and what it wastes. The scan makes it, and the JSON
//! profile stores it. A call stack is named by its index in the profile's `stacks`.

use serde::{Deserialize, Serialize};

use super::json::SIZE_LIMIT;
use super::numbers::counted;
use super::tasks::TaskGroup;
use super::types::{HeapType, Saving};

/// These are fields of the JSON profile itself. Without `--retainers` it has none of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Retention {
    /// The roots at `retainers_moment`, largest first. They add up to its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retainers: Option<Vec<Retainer>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retainers_moment: Option<GraphMoment>,
    /// The roots at the exit, or at the instant of a snapshot. They add up to `at_exit.bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retainers_at_exit: Option<Vec<Retainer>>,
    /// What is wasted at `retainers_moment`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waste: Option<Waste>,
    /// The heap by type at `retainers_moment`, largest first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub types: Option<Vec<HeapType>>,
    /// The same at the exit, or at the instant of a snapshot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub types_at_exit: Option<Vec<HeapType>>,
    /// The changes that would save most at `retainers_moment`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub savings: Vec<Saving>,
    /// Those at the exit, or at the instant of a snapshot. The stuck ones come first, and then the largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub goroutines: Vec<TaskGroup>,
}

/// The instant at which the peak's graph was taken. Its bytes are within 5% of the exact peak's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct GraphMoment {
    pub bytes: u64,
    pub blocks: u64,
    pub instructions: u64,
}

/// A root, such as `server (global)`, or a step on from one, such as the field `sessions`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Retainer {
    /// No sibling has the same name, and it holds no address or count, so it can be matched between profiles.
    pub name: String,
    /// The declared type of the variable or field.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub type_name: Option<String>,
    /// This includes the children's bytes.
    pub bytes: u64,
    /// This includes the children's blocks.
    pub blocks: u64,
    /// How many of `bytes` have this owner only by a guess.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub guessed_bytes: u64,
    /// The other variables that lead to some of its own blocks. Freeing this one would not free those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_held_by: Vec<Rival>,
    /// Its lost blocks keep each other by counted references.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cycles: Option<Cycles>,
    /// Those of its own blocks that only small slices keep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sliced: Option<Sliced>,
    /// What its own blocks hold, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub items: Option<Items>,
    /// The call stacks that allocated its own blocks, not its children's, largest first. Small ones are left out.
    #[serde(default)]
    pub allocated_at: Vec<StackBytes>,
    /// The largest comes first.
    #[serde(default)]
    pub children: Vec<Retainer>,
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rival {
    /// The name of a root, or the path to another field of the row's own root.
    pub name: String,
    /// The bytes that it keeps through the row's blocks. Those that it reaches in two ways count twice.
    pub bytes: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sliced {
    pub bytes: u64,
    /// How many of them the slices cover.
    pub referred_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Cycles {
    pub count: u64,
    /// The types and fields of the first of them. It ends with the type that it starts with.
    pub path: Vec<String>,
}

impl Cycles {
    pub fn phrase(&self) -> String {
        format!("{}: {}", counted(self.count, "cycle"), self.path.join(" -> "))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Items {
    #[serde(rename = "type")]
    pub type_name: String,
    pub count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StackBytes {
    pub stack: usize,
    pub bytes: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waste {
    /// Blocks' bytes in pages that had never been written.
    pub unwritten: WastedBytes,
    /// The written bytes of blocks that equal another block. Of each set of equal blocks, one does not count.
    pub duplicate: WastedBytes,
    /// The rest of the large blocks that only small slices keep.
    #[serde(default)]
    pub unreferred: WastedBytes,
    /// The capacity that containers could do without.
    #[serde(default)]
    pub spare: WastedBytes,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WastedBytes {
    pub bytes: u64,
    /// The largest comes first. They add up to `bytes`.
    pub stacks: Vec<StackBytes>,
}

impl Retainer {
    /// The bytes that none of its children holds.
    pub fn own_bytes(&self) -> u64 {
        self.children.iter().fold(self.bytes, |rest, child| rest.saturating_sub(child.bytes))
    }

    /// The guessed bytes that none of its children holds.
    pub fn own_guessed_bytes(&self) -> u64 {
        self.children.iter().fold(self.guessed_bytes, |rest, child| rest.saturating_sub(child.guessed_bytes))
    }

    /// The blocks that none of its children holds.
    pub fn own_blocks(&self) -> u64 {
        self.children.iter().fold(self.blocks, |rest, child| rest.saturating_sub(child.blocks))
    }
}

impl Retention {
    /// Whether a stored one can be relied on, in a profile with this many stacks.
    pub(super) fn is_sound(&self, stack_count: usize) -> bool {
        let mut trees = [&self.retainers, &self.retainers_at_exit].into_iter().flatten();
        let mut wasted = self
            .waste
            .iter()
            .flat_map(|waste| [&waste.unwritten, &waste.duplicate, &waste.unreferred, &waste.spare]);
        let mut types = [&self.types, &self.types_at_exit].into_iter().flatten();
        self.retainers.is_some() == self.retainers_moment.is_some()
            && trees.all(|roots| rows_fit(roots, SIZE_LIMIT, stack_count))
            && wasted.all(|kind| stacks_fit(&kind.stacks, kind.bytes, stack_count))
            && types.all(|types| types_fit(types, stack_count))
            && self.savings.iter().all(|saving| stacks_fit(&saving.stacks, SIZE_LIMIT, stack_count))
    }
}

fn types_fit(types: &[HeapType], stack_count: usize) -> bool {
    let sum: u128 = types.iter().map(|heap_type| u128::from(heap_type.bytes)).sum();
    sum <= SIZE_LIMIT.into()
        && types.iter().all(|heap_type| stacks_fit(&heap_type.stacks, heap_type.bytes, stack_count))
}

/// The parser's own limit on nesting bounds this recursion.
fn rows_fit(rows: &[Retainer], bytes: u64, stack_count: usize) -> bool {
    let sum: u128 = rows.iter().map(|row| u128::from(row.bytes)).sum();
    sum <= bytes.into()
        && rows.iter().all(|row| {
            row.blocks < SIZE_LIMIT
                && rows_fit(&row.children, row.bytes, stack_count)
                && stacks_fit(&row.allocated_at, row.own_bytes(), stack_count)
        })
}

fn stacks_fit(stacks: &[StackBytes], bytes: u64, stack_count: usize) -> bool {
    let sum: u128 = stacks.iter().map(|held| u128::from(held.bytes)).sum();
    sum <= bytes.into() && stacks.iter().all(|held| held.stack < stack_count)
}
