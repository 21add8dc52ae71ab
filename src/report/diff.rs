//! `emumassif-report diff`: what grew and shrank between two moments, by function. `check` names growth with
//! it too.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::frame::{ReportFrame, UNNAMED};
use super::model::{Moment, MomentChoice, StoredProfile};
use super::with_commas;
use crate::profile::one_line;

const CALLERS_SHOWN: usize = 3;

#[derive(Serialize)]
pub struct Diff {
    #[serde(skip)]
    choice: MomentChoice,
    #[serde(rename = "old_peak_bytes")]
    old_bytes: u64,
    #[serde(rename = "new_peak_bytes")]
    new_bytes: u64,
    /// They run from the largest growth to the largest shrinkage.
    pub changes: Vec<HolderChange>,
}

#[derive(Default, Serialize)]
pub struct HolderChange {
    /// The innermost function of the user's own.
    function: String,
    old_bytes: u64,
    new_bytes: u64,
    pub change_bytes: i128,
    /// The callers in the stack that changed most.
    callers: Vec<String>,
    /// By how much that stack changed.
    #[serde(skip)]
    largest_change: u64,
}

/// The stacks in either moment that have the same functions, whatever their lines and addresses.
struct MatchedStacks {
    /// The first of them stands for all.
    frames: Vec<Rc<ReportFrame>>,
    old_bytes: u64,
    new_bytes: u64,
}

pub fn signed(change: i128) -> String {
    let sign = if change < 0 { '-' } else { '+' };
    format!("{sign}{}", with_commas(change.unsigned_abs() as u64))
}

impl Diff {
    /// Compares the same moment of two profiles.
    pub fn new(old: &StoredProfile, new: &StoredProfile, choice: MomentChoice) -> Result<Self, String> {
        Ok(Self::between(Some(old.moment(choice)?), new.moment(choice)?, choice))
    }

    /// Each holder's bytes, as growth from nothing.
    pub(super) fn from_nothing(profile: &StoredProfile, choice: MomentChoice) -> Result<Self, String> {
        Ok(Self::between(None, profile.moment(choice)?, choice))
    }

    fn between(old: Option<&Moment>, new: &Moment, choice: MomentChoice) -> Self {
        let mut by_holder: BTreeMap<String, HolderChange> = BTreeMap::new();
        for stacks in match_stacks(old, new) {
            let first_own = stacks.frames.iter().position(|frame| !frame.is_library).unwrap_or(0);
            let (function, callers) = match stacks.frames[first_own..].split_first() {
                Some((holder, callers)) => (&*holder.name, callers),
                None => (UNNAMED, &[][..]),
            };
            let change = by_holder
                .entry(function.to_owned())
                .or_insert_with(|| HolderChange { function: function.to_owned(), ..HolderChange::default() });
            change.add(&stacks, callers);
        }
        let mut changes: Vec<HolderChange> = by_holder.into_values().collect();
        changes.retain(|change| change.change_bytes != 0);
        changes.sort_by_key(|change| -change.change_bytes);
        Self { choice, old_bytes: old.map_or(0, |old| old.totals.heap), new_bytes: new.totals.heap, changes }
    }

    fn headline(&self) -> String {
        let new = with_commas(self.new_bytes);
        if self.changes.is_empty() {
            return format!("No change: {} is {new} B, held by the same functions", self.choice.phrase());
        }
        let old = with_commas(self.old_bytes);
        let change = signed(i128::from(self.new_bytes) - i128::from(self.old_bytes));
        format!("{}: {new} B, from {old} B ({change} B)", self.choice.title())
    }

    pub fn text(&self) -> String {
        let mut text = format!("{}\n", self.headline());
        text.extend(self.changes.iter().map(HolderChange::line));
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("**{}**\n", self.headline());
        if !self.changes.is_empty() {
            text += "\n| Change (B) | Before | After | Function | Mostly called from |\n";
            text += "|---:|---:|---:|---|---|\n";
        }
        text.extend(self.changes.iter().map(HolderChange::markdown_row));
        text
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it holds only strings and numbers") + "\n"
    }
}

/// The result is in the order of the functions' names.
fn match_stacks(old: Option<&Moment>, new: &Moment) -> impl Iterator<Item = MatchedStacks> {
    fn matching(
        matched: &mut BTreeMap<Vec<Rc<str>>, MatchedStacks>,
        frames: Vec<Rc<ReportFrame>>,
    ) -> &mut MatchedStacks {
        let names = frames.iter().map(|frame| frame.name.clone()).collect();
        matched.entry(names).or_insert(MatchedStacks { frames, old_bytes: 0, new_bytes: 0 })
    }
    let mut matched = BTreeMap::new();
    if let Some(old) = old {
        for stack in old.stacks() {
            let entry = matching(&mut matched, stack.frames);
            entry.old_bytes = entry.old_bytes.saturating_add(stack.bytes);
        }
    }
    for stack in new.stacks() {
        let entry = matching(&mut matched, stack.frames);
        entry.new_bytes = entry.new_bytes.saturating_add(stack.bytes);
    }
    matched.into_values()
}

impl HolderChange {
    /// `callers` are the frames of `stacks` beyond the holder.
    fn add(&mut self, stacks: &MatchedStacks, callers: &[Rc<ReportFrame>]) {
        self.old_bytes = self.old_bytes.saturating_add(stacks.old_bytes);
        self.new_bytes = self.new_bytes.saturating_add(stacks.new_bytes);
        self.change_bytes = i128::from(self.new_bytes) - i128::from(self.old_bytes);
        let change = stacks.old_bytes.abs_diff(stacks.new_bytes);
        if change > self.largest_change {
            self.largest_change = change;
            let own = callers.iter().filter(|frame| !frame.is_library);
            self.callers = own.take(CALLERS_SHOWN).map(|frame| frame.name.to_string()).collect();
        }
    }

    pub fn line(&self) -> String {
        let mut chain = self.function.clone();
        for caller in &self.callers {
            chain += &format!(" <- {caller}");
        }
        format!("{:>14} B  {}\n", signed(self.change_bytes), one_line(&chain))
    }

    fn markdown_row(&self) -> String {
        let callers: Vec<String> = self.callers.iter().map(|name| markdown_code(name)).collect();
        format!(
            "| {} | {} | {} | {} | {} |\n",
            signed(self.change_bytes),
            with_commas(self.old_bytes),
            with_commas(self.new_bytes),
            markdown_code(&self.function),
            callers.join(" ← ")
        )
    }
}

/// Names are full of punctuation that Markdown and HTML would act on, so it is written as entities.
fn markdown_code(name: &str) -> String {
    let mut code = String::from("<code>");
    for character in one_line(name).chars() {
        if character.is_ascii_punctuation() && !":,.".contains(character) {
            code += &format!("&#{};", u32::from(character));
        } else {
            code.push(character);
        }
    }
    code + "</code>"
}
