//! A stored profile, whichever kind of file it came from. The two readers make it, and every report reads it.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::str::FromStr;

use super::tree::{self, TreeNode};
use crate::naming::frame::ReportFrame;
use crate::profile::json::{JsonProfile, JsonStack};
use crate::profile::json_scopes::JsonScope;
use crate::profile::retainers::Retainer;
use crate::profile::types::HeapType;
use crate::profile::{Leaks, Totals};

/// The innermost frame comes first, and each inlined call is a frame of its own.
pub type CallStack = Rc<[Rc<ReportFrame>]>;

pub struct StoredProfile {
    /// What messages call the file.
    pub name: String,
    /// Says that the file does not describe a whole run.
    pub warning: Option<String>,
    /// What follows each `desc:` in a massif.out.
    pub descriptions: Vec<String>,
    pub command: String,
    pub time_unit: String,
    /// Every frame that any stack has.
    pub frames: Vec<Rc<ReportFrame>>,
    /// Inlined functions have their whole paths. They do not in a massif.out or an early JSON profile.
    pub has_full_names: bool,
    /// Massif's snapshots, in order of time.
    pub snapshots: Vec<Moment>,
    /// A massif.out has none.
    pub run: Option<RunRecord>,
}

/// What a JSON profile knows of the run as a whole.
pub struct RunRecord {
    pub exact_peak: Moment,
    /// The exit, or the instant of an unfinished save.
    pub end: Moment,
    /// Only a run with `--leak-check` has this.
    pub leak_check: Option<StoredLeakCheck>,
    /// Each scope's own peak, by the scope's name.
    pub scopes: BTreeMap<String, Moment>,
    /// The frames of each of the file's stacks, even of one that holds nothing at any moment.
    pub sites: Rc<[CallStack]>,
    /// The calls in each of the file's frames: the inlined ones, and then the real one.
    pub calls_by_frame: Vec<Vec<Rc<ReportFrame>>>,
    /// The file itself, less what the fields above and the snapshots have taken: its stacks' frames, and its
    /// timeline's trees.
    pub json: JsonProfile,
}

pub struct StoredLeakCheck {
    pub totals: Leaks,
    /// The bytes that are definitely or indirectly lost at the end.
    pub lost: Moment,
}

/// The bytes held by each call stack at one instant.
pub struct Moment {
    pub time: u64,
    pub totals: Totals,
    /// It is the exact peak, or the snapshot that Massif marks as its peak.
    pub is_peak: bool,
    pub detail: Detail,
}

/// A moment's call stacks, in the form that its file has.
pub enum Detail {
    /// It is a snapshot that is not detailed.
    Absent,
    /// A massif.out's nodes, in preorder.
    Tree(Vec<TreeNode>),
    /// A JSON profile's stacks. A tree of them would be several times as large, and few reports need one.
    Sites {
        /// What a tree's root would be.
        root: Rc<ReportFrame>,
        sites: Rc<[CallStack]>,
        /// Pairs of an index into `sites` and its bytes.
        held: Vec<(usize, u64)>,
    },
}

/// One call stack at a moment.
pub struct HeldStack {
    pub frames: CallStack,
    pub bytes: u64,
    /// Its index among a JSON profile's stacks.
    pub site: Option<usize>,
}

/// Which of a profile's moments a report is about.
#[derive(Clone, Copy, PartialEq)]
pub enum MomentChoice {
    /// The exact peak, or Massif's, or else the largest detailed snapshot.
    Peak,
    /// The snapshot with this number.
    Snapshot(usize),
    /// The end of a JSON profile's run, or a massif.out's last snapshot.
    End,
}

impl FromStr for MomentChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "peak" => Ok(Self::Peak),
            "end" => Ok(Self::End),
            _ => text.parse().map(Self::Snapshot).map_err(|_| "it must be peak, end or a snapshot's number"),
        }
    }
}

impl fmt::Display for MomentChoice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Peak => write!(out, "peak"),
            Self::Snapshot(number) => write!(out, "{number}"),
            Self::End => write!(out, "end"),
        }
    }
}

impl MomentChoice {
    /// Its name at the start of a heading.
    pub fn title(self) -> String {
        match self {
            Self::Peak => "Peak".to_owned(),
            Self::Snapshot(number) => format!("Snapshot {number}"),
            Self::End => "End".to_owned(),
        }
    }

    /// Its name within a sentence.
    pub fn phrase(self) -> String {
        match self {
            Self::Peak => "the peak".to_owned(),
            Self::Snapshot(number) => format!("snapshot {number}"),
            Self::End => "the end".to_owned(),
        }
    }
}

impl StoredProfile {
    /// Only a profile of `--tests` has one.
    pub fn suite(&self) -> Option<&str> {
        self.run.as_ref()?.json.suite.as_deref()
    }

    /// Whether the profile holds one moment of a running job, and no history.
    pub fn is_only_now(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.json.only_now)
    }

    /// A snapshot that knows only its own instant has no peak, so a report on that is about its end.
    pub fn known_moment(&self, choice: MomentChoice) -> MomentChoice {
        if self.is_only_now() && choice == MomentChoice::Peak { MomentChoice::End } else { choice }
    }

    /// The chosen moment, which always has its call stacks.
    pub fn moment(&self, choice: MomentChoice) -> Result<&Moment, String> {
        let moment = match (choice, &self.run) {
            (MomentChoice::Peak, Some(run)) => Some(&run.exact_peak),
            (MomentChoice::Peak, None) => {
                let detailed = self.snapshots.iter().filter(|snapshot| snapshot.is_detailed());
                detailed.max_by_key(|snapshot| (snapshot.is_peak, snapshot.totals.heap))
            }
            (MomentChoice::Snapshot(number), _) => Some(self.snapshot(number)?),
            (MomentChoice::End, _) => self.end(),
        };
        match moment {
            // An empty heap has no stacks to miss.
            Some(moment) if moment.is_detailed() || moment.totals.heap == 0 => Ok(moment),
            _ => Err(self.lack_of_stacks(choice)),
        }
    }

    /// The same, but a massif.out without a single tree still has its snapshots' totals.
    pub fn moment_or_totals(&self, choice: MomentChoice) -> Result<&Moment, String> {
        if self.run.is_some() || self.snapshots.iter().any(Moment::is_detailed) {
            return self.moment(choice);
        }
        let moment = match choice {
            MomentChoice::Peak => self.snapshots.iter().min_by_key(|snapshot| Reverse(snapshot.totals.heap)),
            MomentChoice::Snapshot(number) => Some(self.snapshot(number)?),
            MomentChoice::End => self.end(),
        };
        moment.ok_or_else(|| self.lack_of_stacks(choice))
    }

    /// The first snapshot at which the threads' stacks were largest, if they were measured.
    pub fn peak_of_stacks(&self) -> Option<&Moment> {
        let measured = self.snapshots.iter().filter(|snapshot| snapshot.totals.stacks > 0);
        measured.min_by_key(|snapshot| Reverse(snapshot.totals.stacks))
    }

    /// The end, whether or not it has its call stacks.
    pub fn end(&self) -> Option<&Moment> {
        self.run.as_ref().map(|run| &run.end).or(self.snapshots.last())
    }

    fn lack_of_stacks(&self, choice: MomentChoice) -> String {
        const CURE: &str = "profile the program again with --detailed-freq=1";
        let name = &self.name;
        let detailed = self.snapshots.iter().enumerate().filter(|(_, snapshot)| snapshot.is_detailed());
        let numbers: Vec<String> = detailed.map(|(number, _)| number.to_string()).collect();
        if numbers.is_empty() {
            return format!("{name} has no detailed snapshot; {CURE}");
        }
        format!(
            "{name} has no call stacks for {}; choose a detailed snapshot ({}), or {CURE}",
            choice.phrase(),
            numbers.join(", ")
        )
    }

    /// A snapshot, detailed or not.
    pub fn snapshot(&self, number: usize) -> Result<&Moment, String> {
        self.snapshots.get(number).ok_or_else(|| {
            format!("{} has only {} snapshots, numbered from 0", self.name, self.snapshots.len())
        })
    }
}

impl RunRecord {
    /// The roots at a moment, if the run has them.
    pub fn retainers(&self, choice: MomentChoice) -> Option<&[Retainer]> {
        match choice {
            MomentChoice::Peak => self.json.retention.retainers.as_deref(),
            MomentChoice::End => self.json.retention.retainers_at_exit.as_deref(),
            MomentChoice::Snapshot(_) => None,
        }
    }

    /// The heap by type at a moment, if the run has that.
    pub fn types(&self, choice: MomentChoice) -> Option<&[HeapType]> {
        match choice {
            MomentChoice::Peak => self.json.retention.types.as_deref(),
            MomentChoice::End => self.json.retention.types_at_exit.as_deref(),
            MomentChoice::Snapshot(_) => None,
        }
    }

    pub fn scopes_by_name(&self) -> BTreeMap<&str, &JsonScope> {
        self.json.scopes.iter().map(|scope| (scope.name.as_str(), scope)).collect()
    }

    /// Every stack that ever allocated, with the file's figures for it.
    pub fn stacks(&self) -> impl Iterator<Item = (&CallStack, &JsonStack)> {
        self.sites.iter().zip(&self.json.stacks)
    }
}

/// When a profile's end is, within a sentence.
pub fn end_phrase(is_finished: bool) -> &'static str {
    if is_finished { "at exit" } else { "now" }
}

impl Moment {
    pub fn is_detailed(&self) -> bool {
        !matches!(self.detail, Detail::Absent)
    }

    /// Another figure of the same JSON profile, with each stack's index and share, in a moment's form.
    pub fn with_shares(&self, total: u64, held: Vec<(usize, u64)>) -> Option<Self> {
        let Detail::Sites { root, sites, .. } = &self.detail else { return None };
        Some(Self {
            time: self.time,
            totals: Totals { heap: total, ..Totals::default() },
            is_peak: false,
            detail: Detail::Sites { root: root.clone(), sites: sites.clone(), held },
        })
    }

    /// Each stack that holds bytes of its own, in its file's order.
    pub fn stacks(&self) -> Box<dyn Iterator<Item = HeldStack> + '_> {
        match &self.detail {
            Detail::Absent => Box::new(std::iter::empty()),
            Detail::Tree(nodes) => Box::new(tree::stacks_of(nodes)),
            Detail::Sites { sites, held, .. } => {
                let holding = held.iter().filter(|&&(_, bytes)| bytes > 0);
                Box::new(holding.map(|&(site, bytes)| HeldStack {
                    frames: sites[site].clone(),
                    bytes,
                    site: Some(site),
                }))
            }
        }
    }

    /// The call tree's nodes in preorder, with the largest child first.
    pub fn tree(&self) -> Cow<'_, [TreeNode]> {
        match &self.detail {
            Detail::Absent => Cow::Borrowed(&[]),
            Detail::Tree(nodes) => Cow::Borrowed(nodes),
            Detail::Sites { root, .. } => Cow::Owned(tree::grow(root, &Vec::from_iter(self.stacks()))),
        }
    }

    /// The stacks in the tree's order, which is the same for both kinds of file.
    pub fn stacks_in_tree_order(&self) -> Vec<HeldStack> {
        tree::stacks_of(&self.tree()).collect()
    }
}
