//! Begins a JSON profile from its books, and writes it once the analyses have added their parts.

use std::io::{self, Write};

use emumassif_syscalls::ExitStatus;

use super::records::Records;
use super::space::ProfileRecord;
use crate::heap::Books;
use crate::heap::events::AccountState;
use crate::options::Options;
use crate::profile::json::{self, JsonProfile};
use crate::profile::{Draft, FrameId, FrameNames, LiveSnapshot, Measure, ProgramTime, SiteId};
use crate::stacks::Frames;
use crate::symbols::Object;

/// What a JSON profile is of, and at which instant.
pub struct Subject<'a> {
    pub record: &'a ProfileRecord,
    /// They are the record's own, but for a snapshot of several profiles.
    pub books: &'a Books,
    pub now: ProgramTime,
    /// The time of its last snapshot, in its own unit.
    pub end_time: u64,
    /// `None` while it runs.
    pub status: Option<ExitStatus>,
}

impl<'a> Subject<'a> {
    pub fn of(record: &'a ProfileRecord, books: &'a Books, now: ProgramTime, end_time: u64) -> Self {
        Self { record, books, now, end_time, status: None }
    }

    pub fn state(&self, frames: &'a Frames) -> AccountState<'a> {
        AccountState { books: self.books, frames, now: self.now, end_time: self.end_time }
    }
}

pub fn begin(subject: &Subject, records: &Records) -> Draft {
    let Subject { record, books, now, status, .. } = *subject;
    let options = &records.options;
    let peak = books.profile.peak();
    let outside_influence = records.outside_influence.get().cloned();
    let words = record.owner.program.arguments.iter().map(|word| String::from_utf8_lossy(word).into_owned());
    let mut draft = Draft::new(JsonProfile {
        format_version: json::FORMAT_VERSION,
        command: words.collect(),
        options: options.described.iter().filter(|option| !Options::names_a_file(option)).cloned().collect(),
        mode: json::JsonMode {
            measure: options.profile.measure,
            allocators: books.allocators.iter().cloned().collect(),
            stacks: options.profile.stacks,
            hermetic: options.is_hermetic,
        },
        finished: status.is_some(),
        reproducible: outside_influence.is_none() && records.real_inputs.get().is_empty(),
        outside_influence,
        real_inputs: records.real_inputs.get(),
        warnings: records.log.kept_warnings(),
        blind: books.blindness.clone(),
        exit: match status {
            None => json::JsonExit { status: None, signal: None },
            Some(ExitStatus::Exited(status)) => json::JsonExit { status: Some(status), signal: None },
            Some(ExitStatus::Killed(info)) => json::JsonExit { status: None, signal: Some(info.number) },
        },
        instructions: now.instructions,
        peak: json::JsonPeak {
            bytes: peak.totals.heap,
            extra_bytes: peak.totals.extra,
            instructions: peak.when.instructions,
            touched_anonymous_bytes: record.touched_peak.get(),
        },
        processes: books.processes.iter().flat_map(|shares| shares.list(peak.totals.heap)).collect(),
        full_names: true,
        time_unit: options.profile.time_unit.symbol().to_owned(),
        ..JsonProfile::default()
    });
    add_stacks(&mut draft, books);
    draft
}

fn add_stacks(draft: &mut Draft, books: &Books) {
    for (site, frames, figures) in books.profile.stacks() {
        let stack = json::JsonStack {
            peak_bytes: figures.bytes_at_peak,
            peak_blocks: (draft.json.mode.measure == Measure::Blocks).then_some(figures.blocks_at_peak),
            at_exit_bytes: figures.bytes,
            allocations: figures.allocations,
            allocated_bytes: figures.allocated_bytes,
            temporary_allocations: books.temporaries.at(site),
            ..json::JsonStack::default()
        };
        draft.add_stack(site, frames, stack);
    }
    let json = &mut draft.json;
    let sum =
        |figure: fn(&json::JsonStack) -> u64| json.stacks.iter().map(figure).fold(0, u64::saturating_add);
    json.allocations = sum(|stack| stack.allocations);
    json.allocated_bytes = sum(|stack| stack.allocated_bytes);
    json.temporary_allocations =
        (json.mode.measure == Measure::Blocks).then(|| sum(|stack| stack.temporary_allocations));
    json.at_exit.bytes = sum(|stack| stack.at_exit_bytes);
}

/// Adds what only a file needs, and writes the whole.
pub fn write(
    out: &mut dyn Write,
    draft: &mut Draft,
    objects: &[&'static Object],
    snapshots: &[LiveSnapshot],
    names: &Frames,
) -> io::Result<()> {
    let listed = objects.iter().map(|object| json::JsonObject {
        path: object.path().display().to_string(),
        build_id: object.build_id.clone(),
        system_library: object.is_system_library(),
    });
    draft.json.objects = listed.collect();
    draft.json.frames = draft.frames().iter().map(|&id| frame(id, objects, names)).collect();
    draft.json.timeline = snapshots.iter().map(|snapshot| timeline_entry(snapshot, draft.sites())).collect();
    serde_json::to_writer(&mut *out, &draft.json)?;
    writeln!(out)
}

fn frame(id: FrameId, objects: &[&'static Object], names: &Frames) -> json::JsonFrame {
    let object = names.object(id);
    let calls = names.calls(id).iter().map(|call| json::JsonCall {
        function: call.function.clone(),
        file: call.source.as_ref().map(|source| source.file.clone()),
        line: call.source.as_ref().map(|source| source.line),
        library: names.is_library(id, call),
        full_name: call.whole_name.as_deref().map(String::from),
        defined_in: call.declared_in.as_deref().map(String::from),
        directory: call.source.as_ref().map(|source| source.directory.clone()),
    });
    json::JsonFrame {
        kind: names.kind(id),
        address: format!("0x{:X}", names.address(id)),
        object: object.and_then(|object| objects.iter().position(|&known| std::ptr::eq(known, object))),
        calls: calls.collect(),
    }
}

fn timeline_entry(snapshot: &LiveSnapshot, sites: &[SiteId]) -> json::JsonSnapshot {
    json::JsonSnapshot {
        time: snapshot.time,
        heap_bytes: snapshot.totals.heap,
        extra_bytes: snapshot.totals.extra,
        stack_bytes: snapshot.totals.stacks,
        massif_peak: snapshot.is_peak,
        tree: held_bytes(snapshot, sites),
    }
}

/// The index and the bytes of each stack that holds any, or `None` if the snapshot is not detailed.
fn held_bytes(snapshot: &LiveSnapshot, sites: &[SiteId]) -> Option<Vec<(usize, u64)>> {
    snapshot.bytes_of(SiteId::ROOT)?;
    let mut held = Vec::new();
    for (index, &site) in sites.iter().enumerate() {
        let bytes = snapshot.bytes_of(site)?;
        if bytes > 0 {
            held.push((index, bytes));
        }
    }
    Some(held)
}
