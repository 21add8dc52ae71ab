//! Writes a profile's massif.out, JSON, page and xtree: at its end, for a save, or on request.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use super::json::{self, Subject};
use super::records::Records;
use super::space::ProfileRecord;
use crate::analyses::VIEWS;
use crate::analyses::xtree::XTree;
use crate::files::output::{Destination, write_file};
use crate::heap::MonitorCommand;
use crate::options::Pattern;
use crate::profile::{Draft, Header, LiveSnapshot, ProgramTime};
use crate::report::{html, input};
use crate::symbols::Object;

/// The paths of a profile's JSON and page.
#[derive(Default)]
pub struct DraftFiles {
    json: Option<PathBuf>,
    page: Option<PathBuf>,
}

impl DraftFiles {
    /// Pipes and devices can be written only once.
    fn rewritable(&self) -> Self {
        let if_regular = |path: &Option<PathBuf>| {
            path.clone().filter(|path| matches!(Destination::of(path), Destination::File(_)))
        };
        Self { json: if_regular(&self.json), page: if_regular(&self.page) }
    }
}

impl Records {
    /// Returns a line for the user about each file, or an error. A run that needs JSON must give its `draft`.
    pub fn write_final_files(
        &self,
        profile: &ProfileRecord,
        draft: Option<&mut Draft>,
    ) -> (Vec<Result<String, String>>, DraftFiles) {
        let next_file = |pattern| profile.next_file(pattern, &profile.names_counted);
        let path = next_file(&self.options.out_file);
        let written = self.write_massif(&path, profile, profile.books().profile.snapshots());
        let mut results = vec![
            written.map(|()| format!("Profile of {}: {}", profile.owner.program_path(), path.display())),
        ];
        let files = DraftFiles {
            json: self.options.json_file.as_ref().map(next_file),
            page: self.options.html_file.as_ref().map(next_file),
        };
        match draft {
            // They are written again with the pointers' histories, and are there meanwhile in case that is cut short.
            Some(draft) if self.tracking.is_some() => {
                _ = self.write_draft(&files.rewritable(), draft, profile)
            }
            Some(draft) => results.extend(self.write_draft(&files, draft, profile)),
            None => {}
        }
        let paths = Vec::from_iter([path].into_iter().chain(files.json.clone()).chain(files.page.clone()));
        self.saves.borrow_mut().withdraw(profile.id, &paths);
        if self.options.analyses.xtree.is_some() {
            let path = next_file(&self.options.xtree_file);
            let written = self.write_xtree(&path, profile, profile.time_at(self.now.get()));
            results.push(written.map(|()| format!("xtree memory report: {}", path.display())));
        }
        (results, files)
    }

    pub fn write_draft(
        &self,
        files: &DraftFiles,
        draft: &mut Draft,
        profile: &ProfileRecord,
    ) -> Vec<Result<String, String>> {
        let books = profile.books();
        let snapshots = books.profile.snapshots();
        let mut results = Vec::new();
        if let Some(path) = &files.json {
            let written = self.write_json(path, draft, &profile.objects, snapshots);
            results.push(written.map(|()| format!("JSON profile: {}", path.display())));
        }
        if let Some(path) = &files.page {
            let written = self.write_page(path, draft, &profile.objects, snapshots);
            results.push(written.map(|()| format!("Page: {}", path.display())));
        }
        results
    }

    /// The file that a command names. `names_counted` is the count for its `%n`.
    pub fn requested_path(
        command: &MonitorCommand,
        profile: &ProfileRecord,
        names_counted: &Cell<u32>,
    ) -> Result<PathBuf, String> {
        Ok(match command {
            MonitorCommand::Snapshot { file, .. } | MonitorCommand::AllSnapshots { file } => file.into(),
            MonitorCommand::XTree { pattern } => profile.next_file(&Pattern::new(pattern)?, names_counted),
        })
    }

    pub fn write_on_request(
        &self,
        command: &MonitorCommand,
        path: &Path,
        profile: &ProfileRecord,
        now: ProgramTime,
    ) -> Result<(), String> {
        let live = &profile.books().profile;
        match *command {
            MonitorCommand::Snapshot { is_detailed, .. } => {
                self.write_massif(path, profile, &[live.snapshot(now, is_detailed)])
            }
            MonitorCommand::AllSnapshots { .. } => self.write_massif(path, profile, live.snapshots()),
            MonitorCommand::XTree { .. } => self.write_xtree(path, profile, now),
        }
    }

    pub fn write_massif(
        &self,
        path: &Path,
        profile: &ProfileRecord,
        snapshots: &[LiveSnapshot],
    ) -> Result<(), String> {
        let header = Header { options: &self.options.described, command: &profile.owner.command() };
        write_file(path, |out| {
            profile.books().profile.write_massif(out, &header, snapshots, &*self.frames.borrow())
        })
    }

    /// The JSON profile of an account, with its analyses' parts.
    pub fn draft(&self, subject: &Subject, profile: &ProfileRecord) -> Draft {
        let mut draft = json::begin(subject, self);
        profile.account.store(&mut draft, &subject.state(&self.frames.borrow()));
        draft
    }

    pub fn write_json(
        &self,
        path: &Path,
        draft: &mut Draft,
        objects: &[&'static Object],
        snapshots: &[LiveSnapshot],
    ) -> Result<(), String> {
        write_file(path, |out| json::write(out, draft, objects, snapshots, &self.frames.borrow()))
    }

    /// The page is read from the JSON's own bytes, so it is the one that `emumassif-report html` would make of them.
    pub fn write_page(
        &self,
        path: &Path,
        draft: &mut Draft,
        objects: &[&'static Object],
        snapshots: &[LiveSnapshot],
    ) -> Result<(), String> {
        write_file(path, |out| {
            let mut text = Vec::new();
            json::write(&mut text, draft, objects, snapshots, &self.frames.borrow())?;
            let page = input::parse("", &text).and_then(|stored| html::page(&stored, None, VIEWS));
            out.write_all(page.map_err(io::Error::other)?.as_bytes())
        })
    }

    fn write_xtree(&self, path: &Path, profile: &ProfileRecord, now: ProgramTime) -> Result<(), String> {
        let xtree = profile
            .account
            .analysis::<XTree>()
            .ok_or("an xtree report needs --xtree-memory=allocs or =full")?;
        let command = profile.owner.command();
        let frames = self.frames.borrow();
        write_file(path, |out| {
            if path.extension().is_some_and(|extension| extension == "ms") {
                xtree.write_massif(out, &command, now, &*frames)
            } else {
                xtree.write_callgrind(
                    out,
                    profile.owner.pid.0,
                    &command,
                    self.options.xtree_compresses,
                    &*frames,
                )
            }
        })
    }
}
