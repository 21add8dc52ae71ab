//! Turns a JSON profile into the reports' model. `input` calls this.

use std::cmp::Reverse;
use std::rc::Rc;

use super::model::{CallStack, Detail, Moment, RunRecord, StoredLeakCheck, StoredProfile};
use crate::naming::frame::{FrameFacts, ReportFrame};
use crate::naming::library::looks_like_system_library;
use crate::profile::json::{JsonFrame, JsonProfile, JsonSnapshot};
use crate::profile::json_scopes::JsonScope;
use crate::profile::{TimeUnit, Totals};

/// An error reads on from the file's name.
pub fn read(name: &str, text: &str) -> Result<StoredProfile, String> {
    let mut json = JsonProfile::parse(text)?;
    let frames: Vec<_> = json.frames.iter().map(|frame| report_frames(&json, frame)).collect();
    let root_label = json.mode.measure.root_label();
    let sites = Sites {
        root: Rc::new(ReportFrame::stand_in(root_label, root_label, true)),
        stacks: take_stacks(&mut json, &frames),
    };
    let snapshots = json.timeline.iter_mut().map(|snapshot| take_snapshot(snapshot, &sites)).collect();
    let exact_peak = exact_peak(&json, &sites);
    let end = end(&json, &sites);
    let leak_check = leak_check(&json, &end, &sites);
    let scopes =
        json.scopes.iter().map(|scope| (scope.name.clone(), scope_peak(&json, scope, &sites))).collect();
    let options = if json.options.is_empty() { "(none)".to_owned() } else { json.options.join(" ") };
    Ok(StoredProfile {
        name: name.to_owned(),
        warning: json.is_cut_off().then(|| format!("{name} was saved before its program ended")),
        descriptions: vec![format!(" {options}")],
        command: json.command.join(" "),
        time_unit: json.time_unit.clone(),
        frames: frames.concat(),
        has_full_names: json.full_names,
        snapshots,
        run: Some(RunRecord {
            exact_peak,
            end,
            leak_check,
            scopes,
            sites: sites.stacks,
            calls_by_frame: frames,
            json,
        }),
    })
}

/// What all of a profile's moments share.
struct Sites {
    root: Rc<ReportFrame>,
    stacks: Rc<[CallStack]>,
}

impl Sites {
    /// `held` pairs a stack's index with its bytes.
    fn holding(&self, held: Vec<(usize, u64)>) -> Detail {
        Detail::Sites { root: self.root.clone(), sites: self.stacks.clone(), held }
    }

    /// `bytes` has a figure for every stack.
    fn each_holding(&self, bytes: impl Iterator<Item = u64>) -> Detail {
        self.holding(bytes.enumerate().filter(|&(_, bytes)| bytes > 0).collect())
    }
}

fn take_stacks(json: &mut JsonProfile, frames: &[Vec<Rc<ReportFrame>>]) -> Rc<[CallStack]> {
    let indices = json.stacks.iter_mut().map(|stack| std::mem::take(&mut stack.frames));
    indices.map(|stack| stack.iter().flat_map(|&index| &frames[index]).cloned().collect()).collect()
}

fn report_frames(json: &JsonProfile, frame: &JsonFrame) -> Vec<Rc<ReportFrame>> {
    let object = frame.object.map(|index| &json.objects[index]);
    // Early profiles took an executable under /usr/lib for a system library.
    let is_misjudged = !json.full_names
        && object.is_some_and(|object| object.system_library && !looks_like_system_library(&object.path));
    let facts = frame.calls.iter().map(|call| FrameFacts {
        kind: frame.kind,
        address: Some(&frame.address),
        symbol: call.function.as_deref(),
        full_name: call.full_name.as_deref(),
        file_and_line: call.file.as_deref().zip(call.line),
        directory: call.directory.as_deref(),
        defined_in: call.defined_in.as_deref(),
        object: object.map(|object| object.path.as_str()),
        is_library: call.library && !is_misjudged,
        is_judged_by_source: (call.file.is_some() || call.defined_in.is_some()) && !is_misjudged,
    });
    facts.map(ReportFrame::new).map(Rc::new).collect()
}

fn take_snapshot(snapshot: &mut JsonSnapshot, sites: &Sites) -> Moment {
    Moment {
        time: snapshot.time,
        totals: Totals {
            heap: snapshot.heap_bytes,
            extra: snapshot.extra_bytes,
            stacks: snapshot.stack_bytes,
        },
        is_peak: snapshot.massif_peak,
        detail: snapshot.tree.take().map_or(Detail::Absent, |held| sites.holding(held)),
    }
}

fn exact_peak(json: &JsonProfile, sites: &Sites) -> Moment {
    // The first of the largest snapshots supplies what the file does not record about the peak.
    let nearest = json.timeline.iter().min_by_key(|snapshot| Reverse(snapshot.heap_bytes));
    Moment {
        time: time_of(json, json.peak.instructions, nearest),
        totals: Totals {
            heap: json.peak.bytes,
            extra: json.peak.extra_bytes,
            stacks: nearest.map_or(0, |snapshot| snapshot.stack_bytes),
        },
        is_peak: true,
        detail: sites.each_holding(json.stacks.iter().map(|stack| stack.peak_bytes)),
    }
}

/// The file does not record the overhead or the stacks at its end, so they are zero.
fn end(json: &JsonProfile, sites: &Sites) -> Moment {
    Moment {
        time: time_of(json, json.instructions, json.timeline.last()),
        totals: Totals { heap: json.at_exit.bytes, ..Totals::default() },
        is_peak: false,
        detail: sites.each_holding(json.stacks.iter().map(|stack| stack.at_exit_bytes)),
    }
}

fn leak_check(json: &JsonProfile, end: &Moment, sites: &Sites) -> Option<StoredLeakCheck> {
    let totals = json.leaks?;
    let lost_by_stack = json.stacks.iter().map(|stack| stack.leaks.map_or(0, |leaks| leaks.lost_bytes()));
    let lost = Moment {
        time: end.time,
        totals: Totals { heap: totals.lost_bytes(), ..Totals::default() },
        is_peak: false,
        detail: sites.each_holding(lost_by_stack),
    };
    Some(StoredLeakCheck { totals, lost })
}

fn scope_peak(json: &JsonProfile, scope: &JsonScope, sites: &Sites) -> Moment {
    Moment {
        time: time_of(json, scope.peak_instructions, None),
        totals: Totals { heap: scope.peak_bytes, ..Totals::default() },
        is_peak: false,
        detail: sites.holding(scope.tree.clone()),
    }
}

/// The file times its peak and its end in instructions only. In another unit, a snapshot's time must do.
fn time_of(json: &JsonProfile, instructions: u64, nearest: Option<&JsonSnapshot>) -> u64 {
    if json.time_unit == TimeUnit::Instructions.symbol() {
        instructions
    } else {
        nearest.map_or(0, |snapshot| snapshot.time)
    }
}
