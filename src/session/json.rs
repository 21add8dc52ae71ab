//! Gathers what an address space knows into its JSON profile, at its end and for each save before that.

use std::io::{self, Write};

use emumassif_syscalls::ExitStatus;
use rustc_hash::FxHashMap;

use super::space::SpaceRecord;
use crate::heap::Books;
use crate::options::Options;
use crate::profile::json::{self, JsonProfile};
use crate::profile::{FrameId, FrameNames, LiveSnapshot, Measure, RealInputs, SiteId};
use crate::report::scope_table;
use crate::stacks::Frames;

/// What only the kernel knows.
pub struct Ending {
    /// `None` while the process runs.
    pub status: Option<ExitStatus>,
    pub touched_peak: u64,
    pub outside_influence: Option<String>,
    pub real_inputs: RealInputs,
}

pub fn write(
    out: &mut dyn Write,
    space: &SpaceRecord,
    snapshots: &[LiveSnapshot],
    ending: &Ending,
    options: &Options,
    names: &Frames,
) -> io::Result<()> {
    let Some(books) = space.books() else { return Ok(()) };
    let profile = &books.profile;
    let peak = profile.peak();
    let counts_blocks = options.profile.measure == Measure::Blocks;
    let mut numbered = NumberedStacks::of(&books);
    let end_time = snapshots.last().map_or(0, |snapshot| snapshot.time);
    let resident = books.explain_resident(end_time, space.instructions);
    let resident =
        resident.map(|resident| resident.numbered(&numbered.sites, |id| numbered.frames.number_of(id)));
    let NumberedStacks { sites, stacks, frames } = numbered;
    let sum = |figure: fn(&json::JsonStack) -> u64| stacks.iter().map(figure).fold(0, u64::saturating_add);
    let words = space.program.arguments.iter().map(|word| String::from_utf8_lossy(word).into_owned());
    let objects = space.objects.iter().map(|object| json::JsonObject {
        path: object.path().display().to_string(),
        build_id: object.build_id.clone(),
        system_library: object.is_system_library(),
    });
    let whole = JsonProfile {
        format_version: json::FORMAT_VERSION,
        command: words.collect(),
        options: options.described.iter().filter(|option| !Options::names_a_file(option)).cloned().collect(),
        mode: json::JsonMode {
            measure: options.profile.measure,
            allocators: books.allocators.iter().cloned().collect(),
            stacks: options.profile.stacks,
            hermetic: options.is_hermetic,
        },
        finished: ending.status.is_some(),
        reproducible: ending.outside_influence.is_none() && ending.real_inputs.is_empty(),
        outside_influence: ending.outside_influence.clone(),
        real_inputs: ending.real_inputs,
        exit: match ending.status {
            None => json::JsonExit { status: None, signal: None },
            Some(ExitStatus::Exited(status)) => json::JsonExit { status: Some(status), signal: None },
            Some(ExitStatus::Killed(info)) => json::JsonExit { status: None, signal: Some(info.number) },
        },
        instructions: space.instructions,
        allocations: sum(|stack| stack.allocations),
        allocated_bytes: sum(|stack| stack.allocated_bytes),
        temporary_allocations: counts_blocks.then(|| sum(|stack| stack.temporary_allocations)),
        peak: json::JsonPeak {
            bytes: peak.totals.heap,
            extra_bytes: peak.totals.extra,
            instructions: peak.when.instructions,
            touched_anonymous_bytes: ending.touched_peak,
        },
        at_exit: json::JsonAtExit { bytes: sum(|stack| stack.at_exit_bytes) },
        leaks: books.findings.leaks.as_ref().map(|report| report.totals),
        retention: books.findings.retention.clone(),
        processes: books.processes.list(peak.totals.heap),
        resident,
        objects: objects.collect(),
        frames: frames.ids.into_iter().map(|id| frame(id, space, names)).collect(),
        full_names: true,
        scopes: scope_table::with_holders(books.scope_figures(), profile, names),
        time_unit: options.profile.time_unit.symbol().to_owned(),
        timeline: snapshots.iter().map(|snapshot| timeline_entry(snapshot, &sites)).collect(),
        stacks,
    };
    serde_json::to_writer(&mut *out, &whole)?;
    writeln!(out)
}

/// The stacks that have allocated. Their frames are numbered afresh, since other processes share the run's own
/// numbers.
#[derive(Default)]
struct NumberedStacks {
    stacks: Vec<json::JsonStack>,
    /// Each stack's site in the live profile.
    sites: Vec<SiteId>,
    frames: NumberedFrames,
}

#[derive(Default)]
struct NumberedFrames {
    /// The frame that each new number stands for.
    ids: Vec<FrameId>,
    numbers: FxHashMap<FrameId, usize>,
}

impl NumberedFrames {
    fn number_of(&mut self, id: FrameId) -> usize {
        *self.numbers.entry(id).or_insert_with(|| {
            self.ids.push(id);
            self.ids.len() - 1
        })
    }
}

impl NumberedStacks {
    fn of(books: &Books) -> Self {
        let mut numbered = Self::default();
        for (site, stack, figures) in books.profile.stacks() {
            numbered.sites.push(site);
            numbered.stacks.push(json::JsonStack {
                frames: stack.into_iter().map(|id| numbered.frames.number_of(id)).collect(),
                peak_bytes: figures.bytes_at_peak,
                at_exit_bytes: figures.bytes,
                allocations: figures.allocations,
                allocated_bytes: figures.allocated_bytes,
                temporary_allocations: books.temporaries.at(site),
                leaks: books.findings.leaks.as_ref().and_then(|report| report.by_site.get(&site).copied()),
            });
        }
        numbered
    }
}

fn frame(id: FrameId, space: &SpaceRecord, names: &Frames) -> json::JsonFrame {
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
        object: object.and_then(|object| space.objects.iter().position(|&known| std::ptr::eq(known, object))),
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
