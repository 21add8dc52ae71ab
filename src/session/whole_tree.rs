//! The session's side of `--whole-tree`: processes that join the tree, its clock, and its files at the run's end.
//!
//! The tree has a [`SpaceRecord`] of its own, which alone has books. So it is saved as any profile is, and its
//! members write no files.

use std::cell::Ref;
use std::path::Path;

use emumassif_syscalls::{ExitStatus, SpaceId};

use super::Session;
use super::records::Records;
use super::space::SpaceRecord;
use crate::heap::{Newcomer, Profiler};
use crate::options::Verbosity;
use crate::report::{processes, summary, with_commas};

impl Records {
    /// The record whose books count a space's memory for the user: its own, or the whole tree's.
    pub fn profile_of(&self, id: SpaceId) -> Ref<'_, SpaceRecord> {
        self.space(if self.whole_tree.is_some() { SpaceId::WHOLE_TREE } else { id })
    }

    /// `turn_began` is the instruction count of the process whose turn comes now, if one does.
    pub fn set_tree_clock(&self, now: u64, turn_began: Option<u64>) {
        if let Some(tree) = &self.whole_tree
            && let Some(record) = self.spaces.borrow().get(&SpaceId::WHOLE_TREE)
        {
            tree.set_clock(record.time_at(now), turn_began);
        }
    }
}

impl Session {
    pub(super) fn join_tree(&self, profiler: &Profiler, space: &SpaceRecord) {
        let Some(tree) = &self.records.whole_tree else { return };
        let first_record = || space.for_whole_tree(tree.books().clone());
        self.records.spaces.borrow_mut().entry(SpaceId::WHOLE_TREE).or_insert_with(first_record);

        let path = space.program_path();
        let program = Path::new(&path).file_name().unwrap_or_default().display().to_string();
        let newcomer =
            Newcomer { space: space.id, number: space.number(), program, command: space.command() };
        profiler.join(tree, newcomer, &mut self.records.frames.borrow_mut());
    }

    /// Every process's instructions move the tree's time on, whether it is profiled or not.
    pub(super) fn advance_tree(&mut self, executed: u64) {
        if self.records.whole_tree.is_some() {
            let mut record = self.records.space_mut(SpaceId::WHOLE_TREE);
            record.instructions += executed;
            record.touched_peak.set(self.kernel.memory().tree_peak_resident_bytes());
        }
    }

    /// Writes the tree's files, and says what they hold. `status` is the first process's.
    pub(super) fn finish_tree(&mut self, status: ExitStatus) {
        let records = self.records;
        let Some(tree) = &records.whole_tree else { return };
        tree.ended();
        let record = records.space(SpaceId::WHOLE_TREE);
        records.catch_up(&mut self.kernel, &record);
        let files = self.write_final_files(&record, status);
        let is_shown = records.options.verbosity > Verbosity::Quiet;
        if is_shown {
            let books = tree.books().borrow();
            let frames = records.frames.borrow();
            let listed = books.processes.list(books.profile.peak().totals.heap);
            let mut lines = vec![format!("Command: {}", processes::short_command(&record.command()))];
            lines.extend(summary::lines(
                &books.profile,
                record.touched_peak.get(),
                &books.allocators,
                true,
                &frames,
            ));
            lines.extend(summary::section_lines(&books.profile, &frames, |view| {
                processes::sections(&listed, view)
            }));
            for line in lines {
                records.log.always(&line);
            }
        }
        self.report_files(files, is_shown);
    }

    /// Several processes' peaks do not add up, and a container is killed for their sum.
    pub(super) fn point_out_whole_tree(&mut self) {
        if self.later_processes > 0 && self.records.whole_tree.is_none() {
            let count = with_commas(u64::from(self.later_processes) + 1);
            let touched = with_commas(self.kernel.memory().tree_peak_resident_bytes());
            self.records.log.normal(&format!(
                "The {count} processes together had at most {touched} B of touched anonymous memory; \
                 --whole-tree=yes gives one profile for them all"
            ));
        }
    }
}
