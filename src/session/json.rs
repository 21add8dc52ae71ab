//! Gathers what an address space knows into its JSON profile.

use std::io::{self, Write};

use emumassif_syscalls::ExitStatus;
use rustc_hash::FxHashMap;

use super::space::Space;
use crate::options::Options;
use crate::profile::json::{self, JsonProfile};
use crate::profile::{FrameId, FrameNames, LiveSnapshot, SiteId};
use crate::stacks::Frames;

/// What only the kernel knows.
pub struct Ending {
    /// `None` while the process runs.
    pub status: Option<ExitStatus>,
    pub touched_peak: u64,
    pub outside_influence: Option<String>,
}

pub fn write(
    out: &mut dyn Write,
    space: &Space,
    snapshots: &[LiveSnapshot],
    ending: &Ending,
    options: &Options,
    names: &Frames,
) -> io::Result<()> {
    let Some(profiler) = &space.profiler else { return Ok(()) };
    let (profile, peak) = (&profiler.books.profile, profiler.books.profile.peak());
    // Frames are numbered afresh, since other processes share the run's own numbers.
    let (mut sites, mut stacks, mut frames, mut indices) =
        (Vec::new(), Vec::new(), Vec::new(), FxHashMap::default());
    for (site, stack, figures) in profile.stacks() {
        let index_of = |id: FrameId| {
            *indices.entry(id).or_insert_with(|| {
                frames.push(frame(id, space, names));
                frames.len() - 1
            })
        };
        sites.push(site);
        stacks.push(json::JsonStack {
            frames: stack.into_iter().map(index_of).collect(),
            peak_bytes: figures.bytes_at_peak,
            at_exit_bytes: figures.bytes,
            allocations: figures.allocations,
            allocated_bytes: figures.allocated_bytes,
        });
    }
    let sum = |figure: fn(&json::JsonStack) -> u64| stacks.iter().map(figure).fold(0, u64::saturating_add);
    let objects = space.objects.iter().map(|object| json::JsonObject {
        path: object.path().display().to_string(),
        build_id: object.build_id.clone(),
        system_library: object.is_system_library(),
    });
    let whole = JsonProfile {
        format_version: json::FORMAT_VERSION,
        command: space
            .program
            .arguments
            .iter()
            .map(|argument| String::from_utf8_lossy(argument).into_owned())
            .collect(),
        options: options.described.iter().filter(|option| !Options::names_a_file(option)).cloned().collect(),
        mode: json::JsonMode {
            measure: options.profile.measure,
            allocators: profiler.entry_points.allocators.iter().cloned().collect(),
            stacks: options.profile.stacks,
            hermetic: options.is_hermetic,
        },
        finished: ending.status.is_some(),
        reproducible: ending.outside_influence.is_none(),
        outside_influence: ending.outside_influence.clone(),
        exit: match ending.status {
            None => json::JsonExit { status: None, signal: None },
            Some(ExitStatus::Exited(status)) => json::JsonExit { status: Some(status), signal: None },
            Some(ExitStatus::Killed(info)) => json::JsonExit { status: None, signal: Some(info.number) },
        },
        instructions: space.instructions,
        allocations: sum(|stack| stack.allocations),
        allocated_bytes: sum(|stack| stack.allocated_bytes),
        peak: json::JsonPeak {
            bytes: peak.totals.heap,
            extra_bytes: peak.totals.extra,
            instructions: peak.when.instructions,
            touched_anonymous_bytes: ending.touched_peak,
        },
        at_exit: json::JsonAtExit { bytes: sum(|stack| stack.at_exit_bytes) },
        objects: objects.collect(),
        frames,
        time_unit: options.profile.time_unit.symbol().to_owned(),
        timeline: timeline(snapshots, &sites),
        stacks,
    };
    serde_json::to_writer(&mut *out, &whole)?;
    writeln!(out)
}

fn frame(id: FrameId, space: &Space, names: &Frames) -> json::JsonFrame {
    let object = names.object(id);
    let calls = names.calls(id).iter().map(|call| json::JsonCall {
        function: call.function.clone(),
        file: call.source.as_ref().map(|source| source.file.clone()),
        line: call.source.as_ref().map(|source| source.line),
        library: names.is_library(id, call),
    });
    json::JsonFrame {
        address: format!("0x{:X}", names.address(id)),
        object: object.and_then(|object| space.objects.iter().position(|&known| std::ptr::eq(known, object))),
        calls: calls.collect(),
    }
}

fn timeline(snapshots: &[LiveSnapshot], sites: &[SiteId]) -> Vec<json::JsonSnapshot> {
    let snapshots = snapshots.iter().map(|snapshot| {
        let holding = sites
            .iter()
            .enumerate()
            .filter_map(|(index, &site)| Some((index, snapshot.bytes_of(site).filter(|&bytes| bytes > 0)?)));
        json::JsonSnapshot {
            time: snapshot.time,
            heap_bytes: snapshot.totals.heap,
            extra_bytes: snapshot.totals.extra,
            stack_bytes: snapshot.totals.stacks,
            massif_peak: snapshot.is_peak,
            tree: snapshot.bytes_of(SiteId::ROOT).map(|_| holding.collect()),
        }
    });
    snapshots.collect()
}
