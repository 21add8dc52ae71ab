//! The part of a diff that compares retainers, to say which variable grew.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::changes::{Bytes, markdown_heading};
use crate::naming::holder::Holder;
use crate::naming::names::{shorten, shorten_all};
use crate::profile::processes::JsonProcess;
use crate::profile::retainers::Retainer;
use crate::report::grouping::Groups;
use crate::report::markdown;
use crate::report::model::{MomentChoice, RunRecord};

/// A process with this percentage of a variable's change is the one to look at, and keeps a row of its own.
const ONE_PROCESS_PERCENT: u128 = 75;

/// From the largest growth to the largest shrinkage.
#[derive(serde::Serialize)]
#[serde(transparent)]
pub struct VariablesDiff {
    changes: Vec<VariableChange>,
    /// One side's graph is of an instant near its peak, rather than of the peak itself.
    #[serde(skip)]
    is_near_peak: bool,
}

/// How the bytes changed that a path keeps itself, without those of the paths that go on from it.
struct VariableChange {
    /// A root, and the fields that lead on from it.
    path: Vec<String>,
    /// Its type in the new build, unless it keeps nothing there.
    type_name: Option<String>,
    /// The type that kept the old bytes, if that is another.
    old_type: Option<String>,
    bytes: Bytes,
    /// The holder whose blocks did most for the change.
    allocated_by: Option<Rc<str>>,
}

#[derive(Default)]
struct PathSum<'a> {
    /// Each side has a type only if the path keeps bytes there.
    old_type: Option<&'a str>,
    new_type: Option<&'a str>,
    bytes: Bytes,
    by_holder: BTreeMap<Rc<str>, Bytes>,
}

type PathChange<'a> = (Vec<String>, PathSum<'a>);

/// Adds both sides' rows up by their paths.
struct PathSums<'a> {
    sums: BTreeMap<Vec<&'a str>, PathSum<'a>>,
    groups: &'a Groups,
}

impl<'a> PathSums<'a> {
    /// `on_side` makes a figure the old or the new one. The JSON parser's limit on nesting bounds the recursion.
    fn add(&mut self, run: &RunRecord, parent: &[&'a str], rows: &'a [Retainer], on_side: fn(u64) -> Bytes) {
        for row in rows {
            let path = [parent, &[row.name.as_str()]].concat();
            self.add(run, &path, &row.children, on_side);
            let sum = self.sums.entry(path).or_default();
            let own = on_side(row.own_bytes());
            sum.old_type = row.type_name.as_deref().filter(|_| own.old > 0).or(sum.old_type);
            sum.new_type = row.type_name.as_deref().filter(|_| own.new > 0).or(sum.new_type);
            sum.bytes.add(own);
            for held in &row.allocated_at {
                let holder = Holder::of(run.sites[held.stack].iter().cloned());
                sum.by_holder
                    .entry(self.groups.titles.of(&holder.frame))
                    .or_default()
                    .add(on_side(held.bytes));
            }
        }
    }
}

impl VariablesDiff {
    /// Returns `None` unless both moments have retainers.
    pub fn between(
        (old, from): (&RunRecord, MomentChoice),
        (new, to): (&RunRecord, MomentChoice),
        groups: &Groups,
    ) -> Option<Self> {
        // A server may fork between two snapshots, and then only one has its roots under their processes.
        let has_processes = !old.json.processes.is_empty() || !new.json.processes.is_empty();
        let [old_root, new_root] = [old, new]
            .map(|run| run.json.snapshot_of.as_ref().filter(|_| has_processes).map(JsonProcess::root_name));
        let mut paths = PathSums { sums: BTreeMap::new(), groups };
        paths.add(old, old_root.as_deref().as_slice(), old.retainers(from)?, Bytes::before);
        paths.add(new, new_root.as_deref().as_slice(), new.retainers(to)?, Bytes::after);
        let changed = paths.sums.into_iter().filter(|(_, sum)| sum.bytes.change() != 0);
        let changed = changed.map(|(path, sum)| (Vec::from_iter(path.into_iter().map(String::from)), sum));
        let mut changes = Vec::new();
        for (path, sum) in if has_processes { over_processes(changed) } else { changed.collect() } {
            let direction = sum.bytes.change().signum();
            let helping = sum.by_holder.into_iter().filter(|(_, bytes)| bytes.change().signum() == direction);
            let type_name = if sum.bytes.new == 0 { sum.old_type } else { sum.new_type };
            changes.push(VariableChange {
                path,
                type_name: type_name.map(String::from),
                old_type: sum.old_type.filter(|&old| Some(old) != type_name).map(String::from),
                bytes: sum.bytes,
                allocated_by: helping.max_by_key(|(_, bytes)| bytes.change().abs()).map(|(holder, _)| holder),
            });
        }
        changes.sort_by_key(|change| -change.bytes.change());
        Some(Self { changes, is_near_peak: is_near_peak(old, from) || is_near_peak(new, to) })
    }

    fn heading(&self) -> String {
        let caveat = if self.is_near_peak { ", at an instant within 5% of the peak" } else { "" };
        let outcome = if self.changes.is_empty() { " no change" } else { "" };
        format!("By the variables that retain it{caveat}:{outcome}")
    }

    pub fn text(&self) -> String {
        let mut text = format!("\n{}\n", self.heading());
        for change in &self.changes {
            let mut subject = change.label();
            // A row that has no variable may be named after that very function.
            if let Some(holder) = change.allocated_by.as_deref().map(shorten)
                && !subject.ends_with(&format!(" {holder})"))
            {
                subject += &format!(", allocated by {holder}");
            }
            text += &change.bytes.line(&subject);
        }
        text
    }

    pub fn markdown(&self) -> String {
        let mut text = format!("\n**{}**\n", self.heading());
        if !self.changes.is_empty() {
            text += &markdown_heading("Variable", "Mostly allocated by");
        }
        for change in &self.changes {
            let holder = change.allocated_by.as_deref().map(|holder| markdown::code(&shorten(holder)));
            text += &change.bytes.markdown_row(&markdown::code(&change.label()), &holder.unwrap_or_default());
        }
        text
    }
}

/// A server's workers run the same code, so a variable that has changed alike in several is one row.
fn over_processes<'a>(changed: impl Iterator<Item = PathChange<'a>>) -> Vec<PathChange<'a>> {
    let mut alike: BTreeMap<(Vec<String>, bool), Vec<PathChange>> = BTreeMap::new();
    for (path, sum) in changed {
        alike.entry((path[1..].to_vec(), sum.bytes.change() > 0)).or_default().push((path, sum));
    }
    let mut rows = Vec::new();
    for ((within, _), parts) in alike {
        let sizes = parts.iter().map(|(_, sum)| sum.bytes.change().unsigned_abs());
        let largest = sizes.clone().max().unwrap_or(0);
        if largest * 100 >= sizes.sum::<u128>() * ONE_PROCESS_PERCENT {
            rows.extend(parts);
            continue;
        }
        let path = [vec![format!("({} processes)", parts.len())], within].concat();
        let mut total = PathSum::default();
        for (_, sum) in parts {
            total.old_type = sum.old_type.or(total.old_type);
            total.new_type = sum.new_type.or(total.new_type);
            total.bytes.add(sum.bytes);
            for (holder, bytes) in sum.by_holder {
                total.by_holder.entry(holder).or_default().add(bytes);
            }
        }
        rows.push((path, total));
    }
    rows
}

fn is_near_peak(run: &RunRecord, choice: MomentChoice) -> bool {
    let graph = run.json.retention.retainers_moment;
    choice == MomentChoice::Peak && graph.is_some_and(|graph| graph.bytes != run.exact_peak.totals.heap)
}

impl VariableChange {
    /// As in `server (global) -> sessions: std::map<…>`.
    fn label(&self) -> String {
        let mut label = Vec::from_iter(self.path.iter().map(|step| shorten(step))).join(" -> ");
        let mut types =
            shorten_all(self.type_name.iter().chain(&self.old_type).map(String::as_str)).into_iter();
        if self.type_name.is_some() {
            label.extend(types.next().map(|type_name| format!(": {type_name}")));
        }
        label.extend(types.next().map(|old_type| format!(" (was {old_type})")));
        label
    }
}

impl Serialize for VariableChange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("path", &self.path)?;
        object.serialize_entry("type", &self.type_name)?;
        if let Some(old_type) = &self.old_type {
            object.serialize_entry("old_type", old_type)?;
        }
        self.bytes.serialize_into(&mut object)?;
        object.serialize_entry("allocated_by", &self.allocated_by.as_deref())?;
        object.end()
    }
}
