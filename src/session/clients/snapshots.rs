//! Writes a JSON profile of now for a client: of one profile, or of every process of the run.

use std::path::Path;

use emumassif_syscalls::{Kernel, SpaceId};

use crate::heap::graph::resting_threads;
use crate::heap::{Analyses, Books, Gathering, Profiler, Scanner};
use crate::profile::processes::JsonProcess;
use crate::profile::{Draft, LiveSnapshot, ProgramTime};
use crate::report::with_commas;
use crate::session::json::{self, Subject};
use crate::session::processes::Processes;
use crate::session::records::Records;
use crate::session::space::{ProfileRecord, SpaceRecord};

/// A turn that a debugger has suspended. The records count its instructions only at its end.
#[derive(Clone, Copy)]
pub struct SuspendedTurn {
    pub space: SpaceId,
    pub instructions: u64,
}

pub struct Snapshots<'a> {
    pub kernel: &'a mut Kernel,
    pub records: &'a Records,
    pub processes: &'a Processes,
    pub turn: Option<SuspendedTurn>,
    /// Memory is scanned for leaks and retainers.
    pub scans: bool,
}

/// A profile's time, with what a suspended turn has run.
pub fn time_of(
    profile: &ProfileRecord,
    now: u64,
    turn: Option<SuspendedTurn>,
    records: &Records,
) -> ProgramTime {
    let own_turn = turn.filter(|turn| records.clock_of(&records.space(turn.space)) == Some(profile.id));
    let time = profile.time_at(now);
    ProgramTime { instructions: time.instructions + own_turn.map_or(0, |turn| turn.instructions), ..time }
}

fn end_time(snapshots: &[LiveSnapshot]) -> u64 {
    snapshots.last().map_or(0, |snapshot| snapshot.time)
}

fn what_is_held(holder: &str, draft: &Draft) -> String {
    format!(
        "{holder} {} B after {} instructions",
        with_commas(draft.json.at_exit.bytes),
        with_commas(draft.json.instructions)
    )
}

impl<'a> Snapshots<'a> {
    /// Returns what to tell the client.
    pub fn of_profile(&mut self, profile: &ProfileRecord, path: &Path) -> Result<String, String> {
        let records = self.records;
        records.catch_up(self.kernel, profile);
        let now = time_of(profile, self.kernel.now(), self.turn, records);
        let books = profile.books();
        let snapshots = books.profile.snapshots_until(now);
        let subject = Subject::of(profile, &books, now, end_time(&snapshots));
        let mut draft = records.draft(&subject, profile);
        draft.json.requested = true;
        if records.whole_tree().is_none() {
            let listing = profile.owner.listing();
            draft.json.snapshot_of = Some(JsonProcess {
                at_exit_bytes: draft.json.at_exit.bytes,
                peak_bytes: draft.json.peak.bytes,
                own_peak_bytes: draft.json.peak.bytes,
                ..listing
            });
        }
        if self.scans {
            let analyses = records.options.analyses.for_snapshot(Some(&profile.account));
            let members = self
                .processes
                .profilers
                .iter()
                .filter(|(id, _)| records.space(**id).profile == Some(profile.id));
            for (&id, profiler) in members {
                self.scan(profiler.scanner(), &records.space(id), (&analyses, &books))?;
            }
            analyses.store_all(&mut draft, &subject.state(&records.frames.borrow()));
        }
        records.write_json(path, &mut draft, &profile.objects, &snapshots)?;
        let holder = match records.whole_tree() {
            Some(_) => "The whole tree holds".to_owned(),
            None => format!("Process {} holds", profile.owner.label),
        };
        Ok(what_is_held(&holder, &draft))
    }

    /// One file for all the processes that have profiles of their own. `oldest` is the first of those.
    pub fn of_all(&mut self, oldest: &ProfileRecord, path: &Path) -> Result<String, String> {
        let records = self.records;
        records.catch_up(self.kernel, oldest);
        let mut merged = oldest.clone();
        merged.touched_peak.set(self.kernel.memory().tree_peak_resident_bytes());
        for &object in records.profiles.borrow().values().flat_map(|profile| &profile.objects) {
            merged.add_object(object);
        }
        let (members, instructions) = self.members();
        let now = ProgramTime { instructions, ..oldest.time_at(self.kernel.now()) };
        let count = members.len();
        let gathering = Gathering::new(
            members,
            &self.processes.past,
            records.options.profile.clone(),
            now,
            &mut records.frames.borrow_mut(),
        );
        let books = gathering.books();
        let snapshots = [books.profile.snapshot(now, true)];
        let subject = Subject::of(&merged, books, now, end_time(&snapshots));
        let mut draft = json::begin(&subject, records);
        draft.json.requested = true;
        draft.json.only_now = true;
        if self.scans {
            let analyses = records.options.analyses.for_snapshot(None);
            for (&id, profiler) in &self.processes.profilers {
                self.scan(gathering.scanner(profiler), &records.space(id), (&analyses, books))?;
            }
            analyses.store_all(&mut draft, &subject.state(&records.frames.borrow()));
        }
        records.write_json(path, &mut draft, &merged.objects, &snapshots)?;
        Ok(what_is_held(&format!("The {count} profiled processes hold"), &draft))
    }

    /// The profiled processes under their present titles, and the instructions that they have run between them.
    fn members(&mut self) -> (Vec<(&'a Profiler, JsonProcess)>, u64) {
        let mut members = Vec::new();
        let mut instructions = self.turn.map_or(0, |turn| turn.instructions);
        for (&id, profiler) in &self.processes.profilers {
            let space = self.records.space(id);
            let mut listing = space.owner.listing();
            listing.command = self.kernel.memory().title_of(id).unwrap_or(listing.command);
            instructions +=
                space.instructions - if members.is_empty() { 0 } else { space.inherited_instructions };
            members.push((&**profiler, listing));
        }
        (members, instructions)
    }

    fn scan(
        &mut self,
        scanner: Scanner,
        space: &SpaceRecord,
        snapshot: (&Analyses, &Books),
    ) -> Result<(), String> {
        let contexts = self.kernel.contexts_of(space.owner.pid);
        let scene = self.records.scene(space, self.kernel.now());
        let scanned = self.kernel.with_memory_of(space.owner.pid, |memory| {
            scanner.scan_now(snapshot, resting_threads(&contexts), memory, scene)
        });
        let scanned = scanned.ok_or_else(|| format!("process {} is ending; try again", space.owner.label))?;
        scanned.or(Err("a signal to the run has interrupted the scan".to_owned()))
    }
}
