//! Writes a process's massif.out, JSON profile and xtree: at its end, for a save, or at its own request.

use std::path::{Path, PathBuf};

use emumassif_syscalls::ExitStatus;

use super::json;
use super::output::write_file;
use super::records::Records;
use super::space::SpaceRecord;
use crate::heap::{Books, MonitorCommand};
use crate::options::Pattern;
use crate::profile::{Header, LiveSnapshot, ProgramTime};

impl Records {
    /// Returns a line for the user about each file, or an error.
    pub fn write_final_files(&self, space: &SpaceRecord, status: ExitStatus) -> Vec<Result<String, String>> {
        let Some(books) = space.books() else { return Vec::new() };
        let snapshots = books.profile.snapshots();

        let path = space.next_file(&self.options.out_file);
        let written = self.write_massif(&path, space, &books, snapshots);
        let mut results =
            vec![written.map(|()| format!("Profile of {}: {}", space.program_path(), path.display()))];
        let mut paths = vec![path];
        if let Some(pattern) = &self.options.json_file {
            let path = space.next_file(pattern);
            let written = self.write_json(&path, space, snapshots, Some(status));
            results.push(written.map(|()| format!("JSON profile: {}", path.display())));
            paths.push(path);
        }
        self.saves.borrow_mut().withdraw(space.id, &paths);
        if self.options.xtree.is_some() {
            let written =
                self.write_xtree(&self.options.xtree_file, space, &books, space.time_at(self.now.get()));
            results.push(written.map(|path| format!("xtree memory report: {}", path.display())));
        }
        results
    }

    pub fn write_on_request(
        &self,
        command: MonitorCommand,
        space: &SpaceRecord,
        now: ProgramTime,
    ) -> Result<(), String> {
        let Some(books) = space.books() else { return Ok(()) };
        match command {
            MonitorCommand::Snapshot { file, is_detailed } => {
                let snapshot = books.profile.snapshot(now, is_detailed);
                self.write_massif(Path::new(&file), space, &books, &[snapshot])
            }
            MonitorCommand::AllSnapshots { file } => {
                self.write_massif(Path::new(&file), space, &books, books.profile.snapshots())
            }
            MonitorCommand::XTree { pattern } => {
                self.write_xtree(&Pattern::new(&pattern)?, space, &books, now).map(drop)
            }
        }
    }

    pub fn write_massif(
        &self,
        path: &Path,
        space: &SpaceRecord,
        books: &Books,
        snapshots: &[LiveSnapshot],
    ) -> Result<(), String> {
        let header = Header { options: &self.options.described, command: &space.command() };
        write_file(path, |out| books.profile.write_massif(out, &header, snapshots, &*self.frames.borrow()))
    }

    /// `status` is `None` while the process runs.
    pub fn write_json(
        &self,
        path: &Path,
        space: &SpaceRecord,
        snapshots: &[LiveSnapshot],
        status: Option<ExitStatus>,
    ) -> Result<(), String> {
        let ending = self.ending(space, status);
        write_file(path, |out| {
            json::write(out, space, snapshots, &ending, &self.options, &self.frames.borrow())
        })
    }

    fn write_xtree(
        &self,
        pattern: &Pattern,
        space: &SpaceRecord,
        books: &Books,
        now: ProgramTime,
    ) -> Result<PathBuf, String> {
        let path = space.next_file(pattern);
        let xtree = books.xtree().ok_or("an xtree report needs --xtree-memory=allocs or =full")?;
        let command = space.command();
        let frames = self.frames.borrow();
        write_file(&path, |out| {
            if path.extension().is_some_and(|extension| extension == "ms") {
                xtree.write_massif(out, &command, now, &*frames)
            } else {
                xtree.write_callgrind(out, space.owner.0, &command, self.options.xtree_compresses, &*frames)
            }
        })?;
        Ok(path)
    }
}
