//! Finds the functions that `--max-function` names.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use crate::naming::frame::ReportFrame;
use crate::naming::names::FunctionPath;
use crate::report::model::{Moment, RunRecord, StoredProfile};
use crate::report::titles::Titles;

/// The frames that a name in `--max-function` stands for.
pub struct FunctionSet(FxHashSet<*const ReportFrame>);

impl FunctionSet {
    /// The name is a function's whole name or the one in massif.out, with or without C++'s parameters. Only if no
    /// function has such a name is it the end of a path, as `Cache::new` is of `app::Cache<T>::new`, or the title
    /// of one of several namesakes, as in `init (net.c)`.
    pub fn named(name: &str, profile: &StoredProfile) -> Option<Self> {
        let is_spelt_so = |spelling: &str| {
            spelling.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        Self::of(profile, |frame| is_spelt_so(&frame.name) || is_spelt_so(&frame.massif_name))
            .or_else(|| Self::of(profile, |frame| FunctionPath::of(&frame.name).ends_with(name)))
            .or_else(|| {
                let titles = Titles::new(&[profile]);
                Self::of(profile, |frame| *titles.of(frame) == *name)
            })
    }

    /// Returns `None` rather than an empty set.
    fn of(profile: &StoredProfile, is_member: impl Fn(&ReportFrame) -> bool) -> Option<Self> {
        let members: FxHashSet<_> =
            profile.frames.iter().filter(|frame| is_member(frame)).map(Rc::as_ptr).collect();
        if members.is_empty() { None } else { Some(Self(members)) }
    }

    /// The bytes in the stacks that pass through any of the functions.
    pub fn bytes_at(&self, moment: &Moment) -> u64 {
        let passing = moment.stacks().filter(|stack| self.is_in(&stack.frames));
        passing.map(|stack| stack.bytes).fold(0, u64::saturating_add)
    }

    /// All that those stacks allocated during the run.
    pub fn allocated_bytes(&self, run: &RunRecord) -> u64 {
        let passing = run.stacks().filter(|(frames, _)| self.is_in(frames));
        passing.map(|(_, figures)| figures.allocated_bytes).fold(0, u64::saturating_add)
    }

    fn is_in(&self, stack: &[Rc<ReportFrame>]) -> bool {
        stack.iter().any(|frame| self.0.contains(&Rc::as_ptr(frame)))
    }
}
