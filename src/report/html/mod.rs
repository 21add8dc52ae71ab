//! `emumassif-report html`: one self-contained page, which has the profile as JSON beside page.js and page.css.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::frame::{ByLine, ReportFrame};
use super::holder::holder;
use super::model::{Moment, MomentChoice, StoredProfile};
use super::names::shorten;

/// A moment keeps this many of its largest stacks, so that a huge profile still makes a usable page.
const MOST_STACKS: usize = 2000;
const SMALLER_STACKS: &str = "(smaller stacks)";

/// What page.js reads. It declares the same types.
#[derive(Serialize)]
struct PageData<'a> {
    command: &'a str,
    functions: Vec<PageFrame>,
    snapshots: Vec<PageMoment>,
    unit: &'a str,
}

#[derive(Serialize)]
struct PageFrame {
    full: String,
    library: bool,
    /// The name without its template arguments.
    name: String,
    place: String,
}

#[derive(Serialize)]
struct PageMoment {
    heap: u64,
    peak: bool,
    stacks: Option<Vec<PageStack>>,
    time: u64,
    total: u64,
}

/// The bytes, the holder, and the frames from the innermost outwards. A frame is an index into `functions`.
#[derive(Serialize)]
struct PageStack(u64, usize, Vec<usize>);

/// The page has every moment of the timeline, and the reader chooses among them there.
pub fn page(profile: &StoredProfile) -> Result<String, String> {
    let peak = profile.moment(MomentChoice::Peak)?;
    let mut moments: Vec<&Moment> = profile.snapshots.iter().collect();
    if let Some(run) = &profile.run {
        moments.push(&run.exact_peak);
    }
    moments.sort_by_key(|moment| moment.time);

    let mut table = FrameTable::default();
    let mut snapshots = Vec::new();
    for moment in moments {
        snapshots.push(PageMoment {
            heap: moment.totals.heap,
            peak: std::ptr::eq(moment, peak),
            stacks: moment.is_detailed().then(|| table.largest_stacks(moment)),
            time: moment.time,
            total: moment.totals.sum(),
        });
    }
    let data =
        PageData { command: &profile.command, functions: table.frames, snapshots, unit: &profile.time_unit };
    Ok(fill_template(&data))
}

fn fill_template(data: &PageData) -> String {
    // With no `<` in the data, nothing in it can end its element.
    let data = serde_json::to_string(data).expect("it holds only plain values").replace('<', "\\u003c");
    // The data goes in last, so that it is never searched for a placeholder.
    let template = include_str!("page.html");
    let (before, after) = template.split_once("/* data */").expect("the template has a place for the data");
    let before = before.replace("/* style */", include_str!("page.css"));
    let after = after.replace("/* script */", include_str!("page.js"));
    format!("{before}{data}{after}")
}

/// The frames that the page's stacks refer to.
#[derive(Default)]
struct FrameTable {
    frames: Vec<PageFrame>,
    /// One line can be library code in one stack and not in another, so the flag is part of the key.
    indices: FxHashMap<(ByLine, bool), usize>,
}

impl FrameTable {
    fn index_of(&mut self, frame: &Rc<ReportFrame>) -> usize {
        *self.indices.entry((ByLine(frame.clone()), frame.is_library)).or_insert_with(|| {
            self.frames.push(PageFrame {
                full: frame.name.to_string(),
                library: frame.is_library,
                name: shorten(&frame.name),
                place: frame.place().to_string(),
            });
            self.frames.len() - 1
        })
    }

    fn largest_stacks(&mut self, moment: &Moment) -> Vec<PageStack> {
        let mut stacks = Vec::new();
        for stack in moment.stacks() {
            let holder = self.index_of(&holder(stack.frames.iter().cloned()));
            let frames = stack.frames.iter().map(|frame| self.index_of(frame)).collect();
            stacks.push(PageStack(stack.bytes, holder, frames));
        }
        stacks.sort_by_key(|&PageStack(bytes, ..)| Reverse(bytes));
        if stacks.len() > MOST_STACKS {
            let smaller = stacks.drain(MOST_STACKS..);
            let bytes = smaller.map(|PageStack(bytes, ..)| bytes).fold(0, u64::saturating_add);
            let frame = self.index_of(&Rc::new(ReportFrame::stand_in(SMALLER_STACKS, SMALLER_STACKS, false)));
            stacks.push(PageStack(bytes, frame, vec![frame]));
        }
        stacks
    }
}
