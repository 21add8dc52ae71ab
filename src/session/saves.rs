//! Saves each profile so far every few seconds, so that a run which is killed leaves something behind.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use emumassif_syscalls::{Kernel, address_space_limit, tape};

use super::json::Subject;
use super::records::Records;
use super::space::{ProfileId, ProfileRecord};
use crate::files::output::{Destination, write_file};
use crate::files::staged;
use crate::options::{Options, Pattern};

const INTERVAL: Duration = Duration::from_secs(4);
/// A save that would cost too much is considered again after this long.
const POSTPONEMENT: Duration = Duration::from_secs(1);
/// Saving takes at most one part in this many of the run, which matters for very large profiles.
const SHARE: u32 = 40;
/// It may take this much more, since the first save reads debug information that the final file needs anyway.
const ALLOWANCE: Duration = Duration::from_millis(300);

/// Under `ulimit -v`, the first save that growth calls for is at twice this many nodes of a call tree.
const FEW_NODES: usize = 2000;

/// Guesses at what a save costs, in nanoseconds.
struct Prices {
    per_process: usize,
    per_node: usize,
    per_node_of_each_tree: usize,
}

const MASSIF_PRICES: Prices = Prices { per_process: 200_000, per_node: 100, per_node_of_each_tree: 3 };
const JSON_PRICES: Prices = Prices { per_process: 200_000, per_node: 600, per_node_of_each_tree: 30 };
const PAGE_PRICES: Prices = Prices { per_process: 1_000_000, per_node: 3000, per_node_of_each_tree: 100 };

pub struct Saves {
    began: Instant,
    pub due: Instant,
    spent: Duration,
    /// Each profile's instructions when it was last saved.
    saved_at: BTreeMap<ProfileId, u64>,
    files: BTreeMap<PathBuf, SavedFile>,
    /// Under `ulimit -v`, the size of the largest call tree that has been saved for its growth.
    nodes_saved: Option<usize>,
}

struct SavedFile {
    owner: ProfileId,
    /// The file that was there before the first save. It stays readable while it is open.
    earlier: Option<File>,
}

/// Pipes and devices can be written only once, so only a last save goes to them.
#[derive(Clone, Copy, PartialEq)]
pub enum SaveKind {
    Periodic,
    Last,
}

/// A sweep keeps only runs that have ended, and a replay may yet turn out to have departed.
fn are_wanted() -> bool {
    !staged::is_active() && !tape::is_replaying()
}

impl Saves {
    pub fn new() -> Self {
        let began = Instant::now();
        Self {
            began,
            due: began + INTERVAL,
            spent: Duration::ZERO,
            saved_at: BTreeMap::new(),
            files: BTreeMap::new(),
            nodes_saved: address_space_limit().map(|_| FEW_NODES),
        }
    }

    /// Undoes a profile's saves, but for those whose place its final files take. Those are nobody's saves now.
    pub fn withdraw(&mut self, id: ProfileId, final_files: &[PathBuf]) {
        for path in final_files {
            self.files.remove(path);
        }
        if self.saved_at.remove(&id).is_none() {
            return;
        }
        for (path, saved) in self.files.extract_if(.., |_, saved| saved.owner == id) {
            if let Some(mut earlier) = saved.earlier {
                let _ = write_file(&path, |out| std::io::copy(&mut earlier, out).map(drop));
            } else if let Destination::File(real) = Destination::of(&path) {
                let _ = std::fs::remove_file(real);
            }
        }
    }

    /// The files that hold a save of this profile.
    pub fn files_of(&self, id: ProfileId) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(move |(_, saved)| saved.owner == id).map(|(path, _)| path)
    }

    /// Under `ulimit -v` our memory may run out within seconds, most likely as a call tree grows, and then the last
    /// resort cannot write that tree. So it is saved whenever it has doubled, which at most doubles the cost.
    fn has_outgrown(&mut self, profile: &ProfileRecord) -> bool {
        let Some(nodes_saved) = self.nodes_saved else { return false };
        let (nodes, _) = profile.books().profile.extent();
        if nodes < 2 * nodes_saved {
            return false;
        }
        self.nodes_saved = Some(nodes);
        true
    }

    fn is_up_to_date(&self, profile: &ProfileRecord) -> bool {
        self.saved_at.get(&profile.id) == Some(&profile.instructions)
    }

    /// Where to save a profile's file, unless that would do harm. This advances `names_counted`.
    fn claim(
        &mut self,
        pattern: &Pattern,
        options: &Options,
        profile: &ProfileRecord,
        names_counted: &mut u32,
        kind: SaveKind,
    ) -> Option<PathBuf> {
        let first_label = options.run_label();
        let path_of_first_process =
            pattern.expand(&first_label, options.program(), &mut names_counted.clone());
        let path = pattern.expand(&profile.owner.label, &profile.owner.program.path, names_counted);
        if profile.owner.label != first_label && path == path_of_first_process {
            return None;
        }
        if let Destination::File(_) = Destination::of(&path) {
            let first_save = || SavedFile { owner: profile.id, earlier: File::open(&path).ok() };
            self.files.entry(path.clone()).or_insert_with(first_save);
        } else if kind == SaveKind::Periodic {
            return None;
        }
        Some(path)
    }
}

impl Records {
    /// Saves one profile so far, and returns each file's path or error.
    pub fn save(
        &self,
        saves: &mut Saves,
        profile: &ProfileRecord,
        kind: SaveKind,
    ) -> Vec<Result<PathBuf, String>> {
        let mut results = Vec::new();
        let books = profile.books();
        saves.saved_at.insert(profile.id, profile.instructions);
        let now = profile.time_at(self.now.get());
        let snapshots = books.profile.snapshots_until(now);
        // A save takes the names that the final files will have, so the process's own count stays.
        let mut names_counted = profile.names_counted.get();
        if let Some(path) =
            saves.claim(&self.options.out_file, &self.options, profile, &mut names_counted, kind)
        {
            results.push(self.write_massif(&path, profile, &snapshots).map(|()| path));
        }
        let mut claim = |pattern: &Option<Pattern>| {
            saves.claim(pattern.as_ref()?, &self.options, profile, &mut names_counted, kind)
        };
        let json_path = claim(&self.options.json_file);
        let page_path = claim(&self.options.html_file);
        if json_path.is_none() && page_path.is_none() {
            return results;
        }
        let end_time = snapshots.last().map_or(0, |snapshot| snapshot.time);
        let mut draft = self.draft(&Subject::of(profile, &books, now, end_time), profile);
        if let Some(path) = json_path {
            results.push(self.write_json(&path, &mut draft, &profile.objects, &snapshots).map(|()| path));
        }
        if let Some(path) = page_path {
            results.push(self.write_page(&path, &mut draft, &profile.objects, &snapshots).map(|()| path));
        }
        results
    }

    fn likely_cost(&self, changed: &[&ProfileRecord]) -> Duration {
        let prices = match (&self.options.html_file, &self.options.json_file) {
            (Some(_), _) => PAGE_PRICES,
            (None, Some(_)) => JSON_PRICES,
            (None, None) => MASSIF_PRICES,
        };
        let mut nanoseconds = 0;
        for books in changed.iter().map(|profile| profile.books()) {
            let (nodes, trees) = books.profile.extent();
            nanoseconds +=
                prices.per_process + nodes * (prices.per_node + trees * prices.per_node_of_each_tree);
        }
        Duration::from_nanos(nanoseconds as u64)
    }

    pub fn save_if_due(&self, kernel: &mut Kernel, start: Instant) {
        let mut saves = self.saves.borrow_mut();
        let profiles = self.profiles.borrow();
        let current = self.whole_tree().unwrap_or(ProfileId(kernel.current_space()));
        let is_urgent = profiles.get(&current).is_some_and(|profile| saves.has_outgrown(profile));
        if start < saves.due && !is_urgent {
            return;
        }
        if !are_wanted() {
            saves.due = start + INTERVAL;
            return;
        }
        let changed: Vec<&ProfileRecord> =
            profiles.values().filter(|profile| !profile.is_muted && !saves.is_up_to_date(profile)).collect();
        let affordable = ALLOWANCE + (start - saves.began) / SHARE;
        if saves.spent + self.likely_cost(&changed) > affordable && !is_urgent {
            saves.due = start + POSTPONEMENT;
            return;
        }
        for profile in changed {
            self.save_so_far(kernel, &mut saves, profile);
        }
        saves.spent += start.elapsed();
        saves.due = start + INTERVAL;
    }

    /// No save is made during a scan, which may take longer than the program did.
    pub fn save_before_scan(&self, kernel: &mut Kernel, profile: &ProfileRecord) {
        if are_wanted() {
            self.save_so_far(kernel, &mut self.saves.borrow_mut(), profile);
        }
    }

    fn save_so_far(&self, kernel: &mut Kernel, saves: &mut Saves, profile: &ProfileRecord) {
        self.catch_up(kernel, profile);
        for result in self.save(saves, profile, SaveKind::Periodic) {
            if let Err(message) = result {
                self.log.warn_once_of_host(format!("the profile so far was not saved: {message}"));
            }
        }
    }
}
