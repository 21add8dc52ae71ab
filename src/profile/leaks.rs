//! The result of a leak check, in Memcheck's four kinds. The scan makes it, and the JSON profile stores it.

use serde::{Deserialize, Serialize};

use super::numbers::{counted, with_commas};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeakKind {
    /// No pointer leads to the block.
    Definite,
    /// Only lost blocks point to it.
    Indirect,
    /// Every chain of pointers to it has one into the middle of a block.
    Possible,
    /// A chain of pointers to blocks' starts leads to it.
    Reachable,
}

impl LeakKind {
    pub const ALL: [Self; 4] = [Self::Definite, Self::Indirect, Self::Possible, Self::Reachable];

    /// Reads a set of kinds as Memcheck's options and suppressions write it.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let mut kinds = Vec::new();
        for word in text.split(',').map(str::trim) {
            match word {
                "definite" => kinds.push(Self::Definite),
                "indirect" => kinds.push(Self::Indirect),
                "possible" => kinds.push(Self::Possible),
                "reachable" => kinds.push(Self::Reachable),
                "all" => kinds.extend(Self::ALL),
                "none" => {}
                _ => {
                    return Err(format!(
                        "`{word}` is no kind of leak; use definite, indirect, possible, reachable or all"
                    ));
                }
            }
        }
        Ok(kinds)
    }

    pub fn phrase(self) -> &'static str {
        match self {
            Self::Definite => "definitely lost",
            Self::Indirect => "indirectly lost",
            Self::Possible => "possibly lost",
            Self::Reachable => "still reachable",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: u64,
    pub blocks: u64,
}

impl Amount {
    pub fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.blocks = self.blocks.saturating_add(other.blocks);
    }

    pub fn phrase(self) -> String {
        format!("{} B in {}", with_commas(self.bytes), counted(self.blocks, "block"))
    }
}

/// The blocks that are live at exit, of a whole process or of one call stack.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Leaks {
    pub definite: Amount,
    pub indirect: Amount,
    pub possible: Amount,
    pub reachable: Amount,
    /// These match a suppression, and are in none of the four kinds.
    pub suppressed: Amount,
}

impl Leaks {
    pub fn of(&self, kind: LeakKind) -> Amount {
        match kind {
            LeakKind::Definite => self.definite,
            LeakKind::Indirect => self.indirect,
            LeakKind::Possible => self.possible,
            LeakKind::Reachable => self.reachable,
        }
    }

    pub fn of_mut(&mut self, kind: LeakKind) -> &mut Amount {
        match kind {
            LeakKind::Definite => &mut self.definite,
            LeakKind::Indirect => &mut self.indirect,
            LeakKind::Possible => &mut self.possible,
            LeakKind::Reachable => &mut self.reachable,
        }
    }

    /// The bytes that nothing can free any more.
    pub fn lost_bytes(&self) -> u64 {
        self.definite.bytes.saturating_add(self.indirect.bytes)
    }

    pub fn add(&mut self, other: &Self) {
        for kind in LeakKind::ALL {
            self.of_mut(kind).add(other.of(kind));
        }
        self.suppressed.add(other.suppressed);
    }
}

/// Why the lost bytes are only a lower bound: a freed block's address was used again, so a dangling pointer may have
/// claimed a lost block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HiddenLeaks {
    UnpreparedRun,
    ObservedAllocator,
}

impl HiddenLeaks {
    /// A sentence with the cause and the cure.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::UnpreparedRun => {
                "More may be lost, since dangling pointers can hide leaks; start the run with --leak-check=summary for the exact figure"
            }
            Self::ObservedAllocator => {
                "More may be lost, since the program's own allocator reuses addresses that dangling pointers still have; \
                 a dynamic build on malloc with --allocator=replace gives the exact figure"
            }
        }
    }
}
