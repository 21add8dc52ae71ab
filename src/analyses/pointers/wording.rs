//! The section and the tab of `--track-pointers`.

use std::cmp::Reverse;

use crate::naming::names::{FunctionPath, shorten};
use crate::profile::json::JsonProfile;
use crate::profile::numbers::counted;
use crate::profile::pointers::{EventKind, PointerEvent, PointerHistory, RowMoment, SourceCall};
use crate::report::holder_table::HolderTable;
use crate::report::html::tabs::{Column, Part, Row, Tab};
use crate::report::model::{CallStack, MomentChoice, RunRecord};
use crate::report::section::{Section, SectionView};
use crate::report::with_commas;

/// The summary has this many times as many rows as a table of holders, since a row may go several ways.
const WAYS_PER_ROW: usize = 2;
/// Kept blocks whose line is unknown are mentioned if they are one part in this many of the largest row.
const UNKNOWN_PARTS: u64 = 3;
/// A function with one of these in its name only does what its caller says, so that one's line is shown too.
#[rustfmt::skip]
const HELPERS: [&str; 12] =
    ["push", "pop", "insert", "append", "add", "put", "set", "link", "enqueue", "free", "release", "destroy"];

/// The histories that read alike.
struct Way<'a> {
    first: &'a PointerHistory,
    /// The row, or for lost blocks who has allocated them.
    subject: String,
    text: String,
    bytes: u64,
    blocks: u64,
    is_sample: bool,
    instructions: u64,
}

fn with_line(call: &SourceCall) -> String {
    match (&call.file, call.line) {
        (Some(file), Some(line)) => format!("{} ({file}:{line})", shorten(&call.function)),
        _ => shorten(&call.function),
    }
}

fn chain(calls: &[SourceCall]) -> String {
    let mut text = calls.first().map(with_line).unwrap_or_default();
    for (callee, caller) in calls.iter().zip(calls.iter().skip(1)) {
        let name = FunctionPath::of(&callee.function).path.to_lowercase();
        let needs_line = callee.file != caller.file || HELPERS.iter().any(|word| name.contains(word));
        text += &format!(" <- {}", if needs_line { with_line(caller) } else { shorten(&caller.function) });
    }
    text
}

fn sentence(event: &PointerEvent, is_lost: bool) -> String {
    let chain = chain(&event.calls);
    let own = event.calls.first().map(with_line).unwrap_or_default();
    let variable = |before: &str| event.variable.as_ref().map(|name| format!("{before}`{name}`"));
    let earlier = |before: &str| {
        event.earlier.as_ref().map(|call| format!("{before}{}", with_line(call))).unwrap_or_default()
    };
    let with = variable(", with ").unwrap_or_default();
    let text = match event.kind {
        EventKind::Stored => format!("stored at {chain}{}", earlier(", within what was filled at ")),
        EventKind::Overwritten => {
            let name = variable(if event.is_part { "a pointer in " } else { "" });
            format!("lost at {chain}, which overwrote {}", name.as_deref().unwrap_or("the last pointer"))
        }
        EventKind::Removed => format!("lost at {chain}, which took it out of a container"),
        EventKind::Reused => {
            format!("lost before {chain}, which reused the place that it had had in a container")
        }
        EventKind::HolderFreed => format!("lost at {chain}, which freed the block that held it"),
        EventKind::Returned => {
            let unseen = event.earlier.as_ref().filter(|&seen| Some(seen) == event.calls.first());
            let function = unseen.map_or(own, |call| shorten(&call.function));
            format!("lost when {function} returned{with}{}", earlier(", last seen at "))
        }
        EventKind::Unwound => format!("lost when an exception or a jump left {own}{with}"),
        EventKind::LastSeen => {
            format!("lost after {chain}, where it was last seen{}", variable(", in ").unwrap_or_default())
        }
        EventKind::Unknown if is_lost => "lost at a line that could not be found".to_owned(),
        EventKind::Unknown => "stored at a line that could not be found".to_owned(),
    };
    if event.is_guess && event.kind != EventKind::Unknown { text + " [a guess]" } else { text }
}

impl Way<'_> {
    fn is_lost(&self) -> bool {
        self.first.path.is_empty()
    }

    /// How to stop there, and how far the bytes can be trusted.
    fn notes(&self, json: &JsonProfile) -> Vec<String> {
        let mut notes = Vec::new();
        if self.first.event.kind != EventKind::Unknown {
            let process = self.first.process;
            let is_first = process == 0 || !json.processes.is_empty();
            let place = if is_first { String::new() } else { format!(" --stop-in={process}") };
            notes.push(format!("first at --stop-after={}{place}", with_commas(self.instructions)));
        }
        if self.is_sample {
            notes.push(format!(
                "the bytes are estimated from a sample, in which {} went this way",
                with_commas(self.blocks)
            ));
        }
        notes
    }
}

/// The largest comes first.
fn ways<'a>(
    histories: impl Iterator<Item = &'a PointerHistory>,
    stack: impl Fn(usize) -> CallStack,
) -> Vec<Way<'a>> {
    let mut ways: Vec<Way> = Vec::new();
    for history in histories {
        let is_lost = history.path.is_empty();
        let subject = if is_lost {
            let mut holders = HolderTable::default();
            holders.charge(stack(history.stack).iter().cloned(), 1);
            format!("allocated {}", holders.largest().unwrap_or_default())
        } else {
            Vec::from_iter(history.path.iter().map(|name| shorten(name))).join(" -> ")
        };
        let text = sentence(&history.event, is_lost);
        let instructions = history.event.instructions;
        let index =
            ways.iter().position(|way| way.subject == subject && way.text == text).unwrap_or_else(|| {
                ways.push(Way {
                    first: history,
                    subject,
                    text,
                    bytes: 0,
                    blocks: 0,
                    is_sample: false,
                    instructions,
                });
                ways.len() - 1
            });
        let way = &mut ways[index];
        way.bytes = way.bytes.saturating_add(history.bytes);
        way.blocks = way.blocks.saturating_add(history.followed_blocks);
        way.is_sample |= history.is_sample;
        way.instructions = way.instructions.min(instructions);
    }
    ways.sort_by_key(|way| Reverse(way.bytes));
    ways
}

fn lost(all: &[PointerHistory]) -> impl Iterator<Item = &PointerHistory> {
    all.iter().filter(|history| history.path.is_empty())
}

fn kept(all: &[PointerHistory], moment: RowMoment) -> impl Iterator<Item = &PointerHistory> {
    all.iter().filter(move |history| !history.path.is_empty() && history.moment == moment)
}

fn section(heading: String, ways: &[Way], json: &JsonProfile, view: &SectionView) -> Option<Section> {
    let largest = ways.first()?.bytes;
    let is_notable = |way: &&Way| {
        way.is_lost() || way.first.event.kind != EventKind::Unknown || way.bytes > largest / UNKNOWN_PARTS
    };
    let mut shown = Vec::from_iter(ways.iter().filter(is_notable));
    let left_out = shown.split_off(shown.len().min(view.rows.saturating_mul(WAYS_PER_ROW)));
    shown.sort_by_cached_key(|way| ways.iter().position(|other| other.subject == way.subject));
    let width = with_commas(largest).len();
    let indent = " ".repeat(width + "   B ".len());
    let mut rows = Vec::new();
    let mut last_subject = None;
    for way in shown {
        let start = format!("  {:>width$} B", with_commas(way.bytes));
        let is_repeated = last_subject.replace(&way.subject) == Some(&way.subject);
        if is_repeated {
            rows.push(format!("{start} {}", way.text));
        } else {
            rows.push(format!("{start} {}{}", if way.is_lost() { "lost, " } else { "" }, way.subject));
            rows.push(format!("{indent}{}", way.text));
        }
        let notes = way.notes(json);
        rows.extend((!notes.is_empty()).then(|| format!("{indent}({})", notes.join("; "))));
    }
    if !left_out.is_empty() {
        let bytes = left_out.iter().map(|way| way.bytes).fold(0, u64::saturating_add);
        let count = counted(left_out.len() as u64, "smaller row");
        rows.push(format!("  {:>width$} B in {count}, which the JSON and the page have", with_commas(bytes)));
    }
    Some(Section::new(heading, rows))
}

pub fn sections(json: &JsonProfile, view: &SectionView) -> Vec<Section> {
    let Some(all) = &json.pointers else { return Vec::new() };
    let stack = |index| view.stack(index);
    let at_peak = ways(kept(all, RowMoment::Peak).filter(|_| view.moment == MomentChoice::Peak), stack);
    let mut at_exit = ways(kept(all, RowMoment::Exit), stack);
    at_exit
        .retain(|way| at_peak.iter().all(|other| (&other.subject, &other.text) != (&way.subject, &way.text)));
    let sections = [
        section("Where the pointers were lost:".to_owned(), &ways(lost(all), stack), json, view),
        section("Where the peak's pointers were stored:".to_owned(), &at_peak, json, view),
        section(format!("Where those held {} were stored:", view.end_phrase()), &at_exit, json, view),
    ];
    sections.into_iter().flatten().collect()
}

pub fn tab(run: &RunRecord) -> Tab {
    let all = run.json.pointers.as_deref().unwrap_or_default();
    let stack = |index: usize| run.sites.get(index).cloned().unwrap_or_default();
    let groups = [
        ("Where the pointers were lost", ways(lost(all), stack)),
        ("Where the peak's pointers were stored", ways(kept(all, RowMoment::Peak), stack)),
        ("Where those held at exit were stored", ways(kept(all, RowMoment::Exit), stack)),
    ];
    let row = |way: &Way| {
        let mut facts = vec![way.subject.clone()];
        facts.extend(way.notes(&run.json));
        Row { note: facts.join("; "), ..Row::new(&way.text, [way.bytes]) }
    };
    let parts = groups.iter().filter(|(_, ways)| !ways.is_empty()).map(|(heading, ways)| Part {
        heading: (*heading).to_owned(),
        row_title: "Line",
        columns: vec![Column::bytes("Bytes")],
        rows: ways.iter().map(row).collect(),
        ..Part::default()
    });
    Tab { id: "pointers", title: "Pointers", parts: parts.collect() }
}
