//! `emumassif-report diff`: what grew and shrank between two moments, by function. `check` names growth with
//! it too.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::frame::{FramePlace, ReportFrame};
use super::holder::{Holder, with_via};
use super::model::{CallStack, Moment, MomentChoice, StoredProfile};
use super::titles::Titles;
use super::with_commas;
use crate::profile::one_line;

const CALLERS_SHOWN: usize = 3;
const BARE_NAMES: &str = "a massif.out or an early JSON profile gives inlined functions no paths, so those of \
                          one name count as one; compare two new JSON profiles";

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
    /// Says why a change may be missing.
    #[serde(skip)]
    pub warning: Option<&'static str>,
}

#[derive(Default, Serialize)]
pub struct HolderChange {
    /// The holder's title.
    function: String,
    old_bytes: u64,
    new_bytes: u64,
    pub change_bytes: i128,
    /// The callers in the stack that changed most.
    callers: Vec<String>,
    /// The wrapper in that stack.
    via: Option<String>,
    /// By how much that stack changed.
    #[serde(skip)]
    largest_change: u64,
}

/// The stacks in either moment that have the same functions, whatever their lines and addresses.
#[derive(Default)]
struct MatchedStacks {
    /// The last of them stands for all.
    frames: CallStack,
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
        let titles = Titles::new(&[old, new]);
        Ok(Self::between(Some(old.moment(choice)?), new.moment(choice)?, choice, &titles))
    }

    /// Each holder's bytes, as growth from nothing.
    pub(super) fn from_nothing(profile: &StoredProfile, choice: MomentChoice) -> Result<Self, String> {
        Ok(Self::between(None, profile.moment(choice)?, choice, &Titles::new(&[profile])))
    }

    fn between(old: Option<&Moment>, new: &Moment, choice: MomentChoice, titles: &Titles) -> Self {
        let mut by_holder: BTreeMap<Rc<str>, HolderChange> = BTreeMap::new();
        let mut warning = None;
        for stacks in match_stacks(old, new, titles) {
            let holder = Holder::of(stacks.frames.iter().cloned());
            if !titles.uses_full_names && may_have_namesakes(&holder, &stacks.frames) {
                warning = Some(BARE_NAMES);
            }
            let change = by_holder.entry(titles.of(&holder.frame)).or_insert_with_key(|title| HolderChange {
                function: title.to_string(),
                ..HolderChange::default()
            });
            change.add(&stacks, &holder, titles);
        }
        let mut changes: Vec<HolderChange> = by_holder.into_values().collect();
        changes.retain(|change| change.change_bytes != 0);
        changes.sort_by_key(|change| -change.change_bytes);
        let old_bytes = old.map_or(0, |old| old.totals.heap);
        Self { choice, old_bytes, new_bytes: new.totals.heap, changes, warning }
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

/// Whether the holder is inlined, in a language that lets one file have several functions of one name.
fn may_have_namesakes(holder: &Holder, stack: &[Rc<ReportFrame>]) -> bool {
    let frame = &holder.frame;
    let caller = stack.get(holder.position + 1);
    let is_inlined =
        caller.is_some_and(|caller| caller.address == frame.address && caller.name != frame.name);
    is_inlined
        && !frame.is_library
        && matches!(frame.place(), FramePlace::Line(file, _) if !file.ends_with(".c"))
}

/// The result is in the order of the functions' titles.
fn match_stacks(
    old: Option<&Moment>,
    new: &Moment,
    titles: &Titles,
) -> impl Iterator<Item = MatchedStacks> + use<> {
    let mut matched: BTreeMap<Vec<Rc<str>>, MatchedStacks> = BTreeMap::new();
    let mut add = |frames: CallStack, old_bytes, new_bytes| {
        let entry = matched.entry(frames.iter().map(|frame| titles.of(frame)).collect()).or_default();
        entry.frames = frames;
        entry.old_bytes = entry.old_bytes.saturating_add(old_bytes);
        entry.new_bytes = entry.new_bytes.saturating_add(new_bytes);
    };
    if let Some(old) = old {
        for stack in old.stacks() {
            add(stack.frames, stack.bytes, 0);
        }
    }
    for stack in new.stacks() {
        add(stack.frames, 0, stack.bytes);
    }
    matched.into_values()
}

impl HolderChange {
    fn add(&mut self, stacks: &MatchedStacks, holder: &Holder, titles: &Titles) {
        self.old_bytes = self.old_bytes.saturating_add(stacks.old_bytes);
        self.new_bytes = self.new_bytes.saturating_add(stacks.new_bytes);
        self.change_bytes = i128::from(self.new_bytes) - i128::from(self.old_bytes);
        let change = stacks.old_bytes.abs_diff(stacks.new_bytes);
        if change > self.largest_change {
            self.largest_change = change;
            self.via = holder.via.as_deref().map(String::from);
            let callers = stacks.frames.iter().skip(holder.position + 1);
            let own = callers.filter(|frame| !frame.is_library && frame.is_named());
            self.callers = own.take(CALLERS_SHOWN).map(|frame| titles.of(frame).to_string()).collect();
        }
    }

    pub fn line(&self) -> String {
        let mut chain = with_via(&self.function, self.via.as_deref());
        for caller in &self.callers {
            chain += &format!(" <- {caller}");
        }
        format!("{:>14} B  {}\n", signed(self.change_bytes), one_line(&chain))
    }

    fn markdown_row(&self) -> String {
        let callers: Vec<String> = self.callers.iter().map(|name| markdown_code(name)).collect();
        let via = self.via.as_deref().map(markdown_code);
        format!(
            "| {} | {} | {} | {} | {} |\n",
            signed(self.change_bytes),
            with_commas(self.old_bytes),
            with_commas(self.new_bytes),
            with_via(&markdown_code(&self.function), via.as_deref()),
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
