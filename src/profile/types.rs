//! What `--retainers` finds of the heap's types, and of the changes that would make its peak smaller. These are fields of
//! the JSON profile.

use serde::{Deserialize, Serialize};

use super::retainers::StackBytes;

/// The blocks of one type. Those of all types add up to their moment's bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HeapType {
    pub name: String,
    /// The type is not known, so this stands for one holder's blocks. `count` is of blocks, and `size` their usual one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unknown: bool,
    pub size: u64,
    /// The elements of arrays and containers count too.
    pub count: u64,
    /// The whole blocks that hold the values, with their containers' links and spare capacity.
    pub bytes: u64,
    /// The bytes between and after the fields, in all values together.
    pub padding_bytes: u64,
    pub fields: Vec<HeapField>,
    /// The largest comes first. They add up to `bytes`.
    pub stacks: Vec<StackBytes>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeapField {
    pub name: String,
    pub offset: u64,
    pub size: u64,
    /// Only a bit field has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<u64>,
    pub always_zero: bool,
}

/// One change to the program. Its figures hold once the savings before it have been made.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saving {
    pub kind: SavingKind,
    /// The type to change, or the path to the variable.
    pub name: String,
    /// The change is to a field, and counts the blocks on this many more paths that end in that.
    #[serde(default)]
    pub other_paths: u64,
    /// The fall in the blocks' bytes and the allocator's overhead together.
    pub bytes: u64,
    /// The heap is so large at another time that the peak would fall by only this much.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_falls_by: Option<u64>,
    /// How many blocks would shrink or go.
    pub blocks: u64,
    /// The type or the owner of most of them is a guess.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub guess: bool,
    /// Only a change to a type has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizes: Option<Sizes>,
    /// For spare capacity, the elements that the blocks have room for, and those that they need room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capacity: Option<Sizes>,
    /// The fields in their new order, the fields to remove, or the variants to box.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<SavingPart>,
    /// The largest comes first. Small ones are left out.
    pub stacks: Vec<StackBytes>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavingKind {
    Lost,
    Spare,
    /// A container has its old block and its new one at once.
    Growth,
    Padding,
    Fields,
    Variants,
    Slices,
    TinyBlocks,
    Copies,
    Unwritten,
    /// A later release has written it.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub old: u64,
    pub new: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavingPart {
    pub name: String,
    /// What a field to remove holds in nearly every value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usually: Option<Usually>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usually {
    Zero,
    Empty,
    Same,
}

impl Sizes {
    pub fn plus(self, other: Self) -> Self {
        Self { old: self.old + other.old, new: self.new + other.new }
    }
}
