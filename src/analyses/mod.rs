//! The analyses. Each is a folder that hears of `heap`'s events, adds its part to the JSON profile, and words that
//! part for the summary and the page. This file lists them.

pub mod failures;
pub mod leaks;
pub mod pointers;
mod processes;
mod resident;
mod retainers;
mod scopes;
pub mod tests;
pub mod xtree;

use std::rc::Rc;

use leaks::{LeakCheck, LeakOptions};
use pointers::{Follower, Following};
use resident::ResidentMemory;
pub use retainers::Retainers;
pub use scopes::ScopeGlobs;
use scopes::Scopes;
use tests::{Suite, Tests};
use xtree::{XTree, XTreeKind};

use crate::heap::events::Analysis;
use crate::heap::{Account, Analyses};
use crate::profile::json::JsonProfile;
use crate::profile::{Measure, Settings};
use crate::report::AnalysisView;

/// Both summaries and the page show the analyses in this order.
pub const VIEWS: &[AnalysisView] = &[
    leaks::VIEW,
    retainers::VIEW,
    pointers::VIEW,
    scopes::VIEW,
    processes::VIEW,
    resident::VIEW,
    failures::VIEW,
];

/// Says so if the heap is only a small part of a finished profile's memory. A profile of tests leaves out the
/// harness's blocks on purpose, and one that explains its resident memory has the rest.
pub fn warning_of(json: &JsonProfile) -> Option<String> {
    let is_of_whole_heap =
        json.mode.measure == Measure::Blocks && json.suite.is_none() && json.resident.is_none();
    resident::summary::note_on_unexplained_memory(json).filter(|_| is_of_whole_heap)
}

/// The analyses that the user has asked for.
#[derive(Default)]
pub struct AnalysisOptions {
    pub leaks: LeakOptions,
    /// It always comes with a leak check.
    pub finds_retainers: bool,
    /// It always comes with the retainers.
    pub tracks_pointers: bool,
    /// In the replay that `--track-pointers` starts, this is the only analysis.
    pub following: Option<Rc<Following>>,
    pub scopes: Option<Rc<ScopeGlobs>>,
    /// In one of the runs that `--tests` starts.
    pub suite: Option<Rc<Suite>>,
    pub explains_resident: bool,
    pub xtree: Option<XTreeKind>,
}

impl AnalysisOptions {
    /// The analyses of a new account.
    pub fn start(&self, settings: &Settings) -> Vec<Box<dyn Analysis>> {
        let mut analyses: Vec<Box<dyn Analysis>> = Vec::new();
        if self.leaks.is_on() {
            analyses.push(Box::new(LeakCheck::new(self.leaks.clone())));
        }
        if self.finds_retainers {
            analyses.push(Box::new(Retainers::new(self.tracks_pointers)));
        }
        if let Some(following) = &self.following {
            analyses.push(Box::new(Follower::new(following.clone())));
        }
        if let Some(globs) = &self.scopes {
            analyses.push(Box::new(Scopes::new(globs.clone())));
        }
        if let Some(suite) = &self.suite {
            analyses.push(Box::new(Tests::new(suite.clone())));
        }
        if self.explains_resident {
            analyses.push(Box::new(ResidentMemory::new(settings.max_snapshots)));
        }
        if let Some(kind) = self.xtree {
            analyses.push(Box::new(XTree::new(kind)));
        }
        analyses
    }

    /// The analyses that scan for a snapshot, whatever the run was asked for. An account adds what it knows of its past.
    pub fn for_snapshot(&self, account: Option<&Account>) -> Analyses {
        let watching = account.and_then(Account::analysis::<Retainers>);
        let retainers = watching.map_or_else(Retainers::default, |retainers| retainers.clone());
        let checking = account.and_then(Account::analysis::<LeakCheck>);
        let leaks =
            checking.map_or_else(|| LeakCheck::new(self.leaks.clone()), |leaks| leaks.without_results());
        Analyses::new(vec![Box::new(leaks), Box::new(retainers)])
    }

    /// What can only be known when the whole run has ended.
    pub fn final_warnings(&self) -> Vec<String> {
        self.scopes.iter().flat_map(|globs| globs.unmatched()).collect()
    }
}
