//! Scans a process's memory for its leaks and its retainers: at its end, or for a snapshot.

use emumassif_syscalls::{Context, Interruption, Memory, Pid};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Pause, ThreadRoots};
use super::leaks::{self, LeakReport};
use super::profiler::Profiler;
use super::recorder::Scene;
use super::retainers::{Search, SiteNames};
use crate::profile::retainers::Retention;

/// What the scans have found. Without any, it is empty.
#[derive(Default)]
pub struct Findings {
    pub leaks: Option<LeakReport>,
    pub retention: Retention,
}

/// A signal has asked the run to end, so a scan was given up.
pub struct Interrupted;

pub(super) fn resting_threads(threads: &[(Pid, Context)], memory: &Memory) -> Vec<ThreadRoots> {
    threads.iter().map(|(id, context)| ThreadRoots::resting(*id, context, Pause::Anywhere, memory)).collect()
}

impl Profiler {
    /// The process has begun to end, in the thread `last`. Only the first call counts, which comes before its cleanup.
    pub fn note_final_threads(
        &mut self,
        (id, context): (Pid, &Context),
        has_exited: bool,
        others: &[(Pid, Context)],
        memory: &Memory,
    ) {
        if self.checks_leaks() && self.final_threads.is_empty() {
            let pause = if has_exited { Pause::Exiting } else { Pause::Anywhere };
            self.final_threads = resting_threads(others, memory);
            self.final_threads.push(ThreadRoots::resting(id, context, pause, memory));
            self.note_exit();
        }
    }

    /// Makes the scans that the user asked for, and enters the results in the books.
    pub fn scan_at_end(&mut self, memory: &mut Memory, scene: Scene) -> Result<(), Interrupted> {
        let watch = self.books.borrow_mut().peak_watch.take();
        let threads = std::mem::take(&mut self.final_threads);
        let interruption = Interruption::watch();
        let retention = watch.map(|watch| self.retention_at_peak(*watch, memory, scene, interruption));
        memory.thaw();
        let findings = self.scan_present(threads, retention, memory, scene, interruption)?;
        self.books.borrow_mut().findings = findings;
        Ok(())
    }

    /// The leaks and the retainers of now. It changes nothing that the final profile shows.
    pub fn scan_now(
        &self,
        threads: &[(Pid, Context)],
        memory: &mut Memory,
        scene: Scene,
    ) -> Result<Findings, Interrupted> {
        let watch = self.books.borrow().peak_watch.clone();
        let interruption = Interruption::watch();
        let retention = watch.map(|watch| self.retention_at_peak(*watch, memory, scene, interruption));
        let retention = Some(retention.unwrap_or_default());
        self.scan_present(resting_threads(threads, memory), retention, memory, scene, interruption)
    }

    /// With `None` for the peak's retainers, this looks for leaks only.
    fn scan_present(
        &self,
        threads: Vec<ThreadRoots>,
        at_peak: Option<Retention>,
        memory: &Memory,
        scene: Scene,
        interruption: Interruption,
    ) -> Result<Findings, Interrupted> {
        let unless_interrupted = || if interruption.is_due() { Err(Interrupted) } else { Ok(()) };
        unless_interrupted()?;
        let roots = self.roots(threads);
        let graph = Graph::new(self.live_blocks(), &roots, memory, scene.modules, interruption);
        let profile = &self.books.borrow().profile;
        let suppressions = self.settings.leak_suppressions.clone().unwrap_or_default();
        let leaks = Some(leaks::check(&graph, &suppressions, profile, &scene.frames.borrow()));
        unless_interrupted()?;
        let Some(mut retention) = at_peak else { return Ok(Findings { leaks, ..Findings::default() }) };

        let search = Search { graph: &graph, sites: &SiteNames::new(profile, scene.frames), growth: None };
        let retainers = search.retainers();
        if retention.retainers.is_none() && profile.totals().heap == profile.peak().totals.heap {
            retention = search.as_peak(retainers.clone(), scene.now.instructions, &FxHashMap::default());
        }
        retention.retainers_at_exit = Some(retainers);
        unless_interrupted()?;
        Ok(Findings { leaks, retention })
    }
}
