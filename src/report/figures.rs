//! The figures that a program, a scope and a test all have. `check` and `diff` read them through this.

use clap::ValueEnum;

use super::model::{Moment, RunRecord};
use super::with_commas;
use crate::profile::json::JsonStack;
use crate::profile::json_scopes::JsonScope;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Figure {
    /// The most bytes that were live at once
    Peak,
    /// The number of allocations
    Allocations,
    /// The bytes of all allocations together
    Allocated,
    /// The number of instructions
    Instructions,
    /// Only a budget limits this.
    #[value(skip)]
    AtExit,
}

/// What a figure counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    Allocations,
    Instructions,
}

impl Unit {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Bytes => "B",
            Self::Allocations => "allocations",
            Self::Instructions => "instructions",
        }
    }

    /// What follows a number in a sentence that has already said what it counts.
    pub fn suffix(self) -> &'static str {
        if self == Self::Bytes { " B" } else { "" }
    }
}

impl Figure {
    pub const ALL: [Self; 5] =
        [Self::Peak, Self::Allocations, Self::Allocated, Self::Instructions, Self::AtExit];

    /// Each of `given` once, in the order in which reports show them.
    pub fn in_order(given: &[Self]) -> Vec<Self> {
        Self::ALL.into_iter().filter(|figure| given.contains(figure)).collect()
    }

    pub fn unit(self) -> Unit {
        match self {
            Self::Peak | Self::Allocated | Self::AtExit => Unit::Bytes,
            Self::Allocations => Unit::Allocations,
            Self::Instructions => Unit::Instructions,
        }
    }

    /// Its name on the command line and in JSON.
    pub fn key(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::Allocations => "allocations",
            Self::Allocated => "allocated",
            Self::Instructions => "instructions",
            Self::AtExit => "at_exit",
        }
    }

    /// Its name within a sentence.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Peak => "the peak",
            Self::Allocations => "the number of allocations",
            Self::Allocated => "the sum of the allocations",
            Self::Instructions => "the number of instructions",
            Self::AtExit => "the heap at exit",
        }
    }

    /// The same for a scope or a test, which stands for its own peak.
    pub fn phrase_for(self, owner: &str) -> String {
        if self == Self::Peak { owner.to_owned() } else { format!("{} of {owner}", self.phrase()) }
    }
}

/// A whole program, or one of its scopes or tests.
#[derive(Clone, Copy)]
pub enum Measured<'a> {
    Program(&'a RunRecord),
    Scope(&'a RunRecord, &'a JsonScope),
}

impl Measured<'_> {
    /// Only a scope's instructions can be unknown.
    pub fn total(self, figure: Figure) -> Option<u64> {
        match self {
            Self::Program(RunRecord { json, .. }) => Some(match figure {
                Figure::Peak => json.peak.bytes,
                Figure::Allocations => json.allocations,
                Figure::Allocated => json.allocated_bytes,
                Figure::Instructions => json.instructions,
                Figure::AtExit => json.at_exit.bytes,
            }),
            Self::Scope(_, scope) => match figure {
                Figure::Peak => Some(scope.peak_bytes),
                Figure::Allocations => Some(scope.allocations),
                Figure::Allocated => Some(scope.allocated_bytes),
                Figure::Instructions => scope.instructions,
                Figure::AtExit => Some(scope.at_exit_bytes),
            },
        }
    }

    /// Each call stack's share of a figure, where the profile has that.
    pub fn by_stack(self, figure: Figure) -> Option<Moment> {
        let (run, shares) = match self {
            Self::Program(run) => (run, shares_of_program(run, figure)?),
            Self::Scope(run, scope) => (run, shares_of_scope(scope, figure)?),
        };
        run.exact_peak.with_shares(self.total(figure)?, shares)
    }
}

fn shares_of_program(run: &RunRecord, figure: Figure) -> Option<Vec<(usize, u64)>> {
    let share: fn(&JsonStack) -> u64 = match figure {
        Figure::Peak => |stack| stack.peak_bytes,
        Figure::Allocations => |stack| stack.allocations,
        Figure::Allocated => |stack| stack.allocated_bytes,
        Figure::AtExit => |stack| stack.at_exit_bytes,
        Figure::Instructions => return None,
    };
    Some(run.json.stacks.iter().map(share).enumerate().collect())
}

fn shares_of_scope(scope: &JsonScope, figure: Figure) -> Option<Vec<(usize, u64)>> {
    let stacks = scope.allocated_by.iter();
    match figure {
        Figure::Peak => Some(scope.tree.clone()),
        // An early profile has only the sums.
        _ if scope.allocated_by.is_empty() && scope.allocations > 0 => None,
        Figure::Allocations => Some(stacks.map(|&(stack, count, _)| (stack, count)).collect()),
        Figure::Allocated => Some(stacks.map(|&(stack, _, bytes)| (stack, bytes)).collect()),
        Figure::Instructions | Figure::AtExit => None,
    }
}

/// The scopes or tests whose instructions were asked for and are unknown. A suite may have thousands, and gets
/// one error for them all.
#[derive(Default)]
pub struct Uncounted {
    first: Option<String>,
    count: u64,
}

impl Uncounted {
    /// `owner` is a scope or a test, and `input` the file or directory that lacks its figure.
    pub fn add(&mut self, owner: &str, input: &str) {
        self.first.get_or_insert_with(|| format!("{input} has no count of instructions for {owner}"));
        self.count += 1;
    }

    pub fn error(&self) -> Option<String> {
        let others = match self.count {
            0 | 1 => String::new(),
            count => format!(", and {} more are missing", with_commas(count - 1)),
        };
        Some(format!(
            "{}{others}; profile again with --tests, or with --scope on native functions that are not inlined, \
             or leave instructions out",
            self.first.as_ref()?
        ))
    }
}
