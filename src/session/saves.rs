//! Saves each profile so far every few seconds, so that a run which is killed leaves something behind.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use emumassif_syscalls::SpaceId;

use super::output::{self, Destination};
use super::{Session, json};
use crate::options::Pattern;

const INTERVAL: Duration = Duration::from_secs(4);
/// Saving takes at most one part in this many of the run, which matters for very large profiles.
const SHARE: u32 = 40;
/// Beyond that share, since the first save reads debug information that the final file needs anyway.
const ALLOWANCE: Duration = Duration::from_millis(300);

pub struct Saves {
    began: Instant,
    pub due: Instant,
    spent: Duration,
    /// Each process's instructions when it was last saved.
    saved_at: BTreeMap<SpaceId, u64>,
    /// With its process, and the file that was there before, which stays readable while it is open.
    files: BTreeMap<PathBuf, (SpaceId, Option<File>)>,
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
        }
    }

    /// Undoes a process's saves, but for those whose place its final files take. Those are nobody's saves now.
    pub fn withdraw(&mut self, id: SpaceId, kept: &[PathBuf]) {
        kept.iter().for_each(|path| _ = self.files.remove(path));
        if self.saved_at.remove(&id).is_none() {
            return;
        }
        for (path, (_, earlier)) in self.files.extract_if(.., |_, (owner, _)| *owner == id) {
            match (earlier, Destination::of(&path)) {
                (Some(mut earlier), _) => {
                    _ = output::write(&path, |out| std::io::copy(&mut earlier, out).map(drop))
                }
                (None, Destination::File(real)) => _ = std::fs::remove_file(real),
                _ => {}
            }
        }
    }
}

impl Session {
    pub(super) fn save_if_due(&mut self) {
        let start = Instant::now();
        if start < self.saves.due {
            return;
        }
        let affordable = ALLOWANCE + (start - self.saves.began) / SHARE;
        if self.saves.spent + self.likely_cost() > affordable {
            self.saves.due = start + INTERVAL / 4;
            return;
        }
        for message in self.save(false).into_iter().filter_map(Result::err) {
            self.log.warn_once(format!("the profile so far was not saved: {message}"));
        }
        (self.saves.spent, self.saves.due) = (self.saves.spent + start.elapsed(), start + INTERVAL);
    }

    /// A guess, in nanoseconds for each process, each node, and each node of each tree.
    fn likely_cost(&self) -> Duration {
        const PER_PROCESS: usize = 200_000;
        let (per_node, per_tree) = if self.options.json_file.is_some() { (600, 30) } else { (100, 3) };
        let changed =
            self.spaces.iter().filter(|(id, space)| self.saves.saved_at.get(id) != Some(&space.instructions));
        let profiles = changed.filter_map(|(_, space)| Some(space.profiler.as_ref()?.books.profile.extent()));
        Duration::from_nanos(
            profiles.map(|(nodes, trees)| (PER_PROCESS + nodes * (per_node + per_tree * trees)) as u64).sum(),
        )
    }

    /// Returns each file's path or error. Pipes and devices can be written once, so only the last save does.
    pub(super) fn save(&mut self, is_last: bool) -> Vec<Result<PathBuf, String>> {
        let (host_pid, mut results) = (std::process::id().to_string(), Vec::new());
        for (&id, space) in &self.spaces {
            let Some(profiler) = &space.profiler else { continue };
            if self.saves.saved_at.insert(id, space.instructions) == Some(space.instructions) && !is_last {
                continue;
            }
            let mut names_counted = space.names_counted;
            let mut path_for = |pattern: &Pattern| {
                let first_process = pattern.expand(&host_pid, &mut names_counted.clone());
                let path = pattern.expand(&space.label, &mut names_counted);
                let (is_own, is_file) = (
                    space.label == host_pid || path != first_process,
                    matches!(Destination::of(&path), Destination::File(_)),
                );
                if is_own && is_file {
                    self.saves.files.entry(path.clone()).or_insert_with(|| (id, File::open(&path).ok()));
                }
                (is_own && (is_file || is_last)).then_some(path)
            };
            let snapshots = profiler.books.profile.snapshots_until(space.time_at(self.kernel.now()));
            let ending = json::Ending {
                status: None,
                touched_peak: self.kernel.memory().peak_resident_bytes(id),
                outside_influence: self.kernel.outside_influence().map(String::from),
            };
            let massif = path_for(&self.options.out_file).map(|path| {
                output::write_profile(&path, space, Some(&snapshots), &self.options, &self.frames)
                    .map(|()| path)
            });
            let json = self.options.json_file.as_ref().and_then(path_for).map(|path| {
                output::write(&path, |out| {
                    json::write(out, space, &snapshots, &ending, &self.options, &self.frames)
                })
                .map(|()| path)
            });
            results.extend(massif.into_iter().chain(json));
        }
        results
    }
}
