//! What grew and shrank between two peaks, by function.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::input::Input;
use super::timeline::Snapshot;
use super::with_commas;
use crate::profile::one_line;

const CALLERS_SHOWN: usize = 3;

#[derive(Serialize)]
pub struct Diff {
    pub old_peak_bytes: u64,
    pub new_peak_bytes: u64,
    /// From the largest growth to the largest shrinkage.
    pub changes: Vec<Change>,
}

#[derive(Default, Serialize)]
pub struct Change {
    /// The innermost function of the user's own.
    pub function: String,
    pub old_bytes: u64,
    pub new_bytes: u64,
    pub change_bytes: i128,
    /// Of the stack that changed most.
    pub callers: Vec<String>,
    #[serde(skip)]
    largest: u64,
}

pub fn signed(change: i128) -> String {
    format!("{}{}", if change < 0 { '-' } else { '+' }, with_commas(change.unsigned_abs() as u64))
}

impl Diff {
    pub fn new(old: &Input, new: &Input) -> Result<Self, String> {
        Ok(Self::between([Some((old, old.peak()?)), Some((new, new.peak()?))]))
    }

    /// Each holder's bytes, as growth from nothing.
    pub(super) fn from_nothing(input: &Input) -> Result<Self, String> {
        Ok(Self::between([None, Some((input, input.peak()?))]))
    }

    fn between(sides: [Option<(&Input, &Snapshot)>; 2]) -> Self {
        // By function names: one such stack, and the bytes before and after.
        let mut stacks = BTreeMap::new();
        for (side, (input, peak)) in
            sides.into_iter().enumerate().filter_map(|(side, input)| Some((side, input?)))
        {
            input.timeline.for_each_stack(&peak.tree, |stack, held| {
                let names: Vec<Rc<str>> = stack.iter().map(|function| function.name.clone()).collect();
                let bytes = &mut stacks.entry(names).or_insert_with(|| (stack.to_vec(), [0_u64; 2])).1[side];
                *bytes = bytes.saturating_add(held);
            });
        }
        let mut by_holder: BTreeMap<&str, Change> = BTreeMap::new();
        for &(ref stack, [before, after]) in stacks.values() {
            let own = &stack[stack.iter().position(|function| !function.is_library).unwrap_or(0)..];
            let name = own.first().map_or("???", |function| &function.name);
            let change = by_holder
                .entry(name)
                .or_insert_with(|| Change { function: name.to_owned(), ..Change::default() });
            (change.old_bytes, change.new_bytes) =
                (change.old_bytes.saturating_add(before), change.new_bytes.saturating_add(after));
            change.change_bytes = i128::from(change.new_bytes) - i128::from(change.old_bytes);
            if before.abs_diff(after) > change.largest {
                change.largest = before.abs_diff(after);
                let callers = own.iter().skip(1).filter(|function| !function.is_library).take(CALLERS_SHOWN);
                change.callers = callers.map(|function| function.name.to_string()).collect();
            }
        }
        let mut changes: Vec<Change> =
            by_holder.into_values().filter(|change| change.change_bytes != 0).collect();
        changes.sort_by_key(|change| -change.change_bytes);
        let [old_peak_bytes, new_peak_bytes] = sides.map(|side| side.map_or(0, |(_, peak)| peak.totals.heap));
        Self { old_peak_bytes, new_peak_bytes, changes }
    }

    fn headline(&self) -> String {
        let (old, new) = (self.old_peak_bytes, self.new_peak_bytes);
        match self.changes.is_empty() {
            true => format!("No change: the peak is {} B, held by the same functions", with_commas(new)),
            false => format!(
                "Peak: {} B, from {} B ({} B)",
                with_commas(new),
                with_commas(old),
                signed(i128::from(new) - i128::from(old))
            ),
        }
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", self.headline(), self.changes.iter().map(Change::line).collect::<String>())
    }

    pub fn markdown(&self) -> String {
        // Names are full of what Markdown and HTML would act on.
        let plain = |name: &str| -> String {
            one_line(name)
                .chars()
                .map(|c| {
                    if c.is_ascii_punctuation() && !":,.".contains(c) {
                        format!("&#{};", c as u32)
                    } else {
                        c.into()
                    }
                })
                .collect()
        };
        let rows = self.changes.iter().map(|change| {
            let callers: Vec<String> =
                change.callers.iter().map(|name| format!("<code>{}</code>", plain(name))).collect();
            let [old, new] = [change.old_bytes, change.new_bytes].map(with_commas);
            format!(
                "| {} | {old} | {new} | <code>{}</code> | {} |\n",
                signed(change.change_bytes),
                plain(&change.function),
                callers.join(" ← ")
            )
        });
        let heading =
            "\n| Change (B) | Before | After | Function | Mostly called from |\n|---:|---:|---:|---|---|\n";
        format!(
            "**{}**\n{}{}",
            self.headline(),
            if self.changes.is_empty() { "" } else { heading },
            rows.collect::<String>()
        )
    }

    pub fn json(&self) -> String {
        serde_json::to_string_pretty(self).expect("it holds only strings and numbers") + "\n"
    }
}

impl Change {
    pub fn line(&self) -> String {
        let callers: String = self.callers.iter().map(|name| format!(" <- {name}")).collect();
        format!("{:>14} B  {}\n", signed(self.change_bytes), one_line(&format!("{}{callers}", self.function)))
    }
}
