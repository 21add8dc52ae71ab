//! `emumassif-report html`: one self-contained page, which has the profile as JSON beside page.js and page.css.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::frame::{ByLine, ReportFrame};
use super::holder::Holder;
use super::model::{Moment, MomentChoice, StoredProfile};
use super::names::shorten;
use super::titles::Titles;

/// A moment keeps this many of its largest stacks, so that a huge profile still makes a usable page.
const MOST_STACKS: usize = 2000;
const SMALLER_STACKS: &str = "(smaller stacks)";

/// What page.js reads. It declares the same types.
#[derive(Serialize)]
struct HtmlData<'a> {
    command: &'a str,
    functions: Vec<HtmlFrame>,
    snapshots: Vec<HtmlMoment>,
    unit: &'a str,
}

#[derive(Serialize)]
struct HtmlFrame {
    /// The function's title, which no other function has.
    full: String,
    library: bool,
    /// The title without its template arguments.
    name: String,
    place: String,
    /// A holder's frame may name the wrapper that it called.
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<String>,
}

#[derive(Serialize)]
struct HtmlMoment {
    heap: u64,
    peak: bool,
    stacks: Option<Vec<HtmlStack>>,
    time: u64,
    total: u64,
}

/// The bytes, the holder, and the frames from the innermost outwards. A frame is an index into `functions`.
#[derive(Serialize)]
struct HtmlStack(u64, usize, Vec<usize>);

/// The page has every moment of the timeline, and the reader chooses among them there.
pub fn page(profile: &StoredProfile) -> Result<String, String> {
    let peak = profile.moment(MomentChoice::Peak)?;
    let mut moments: Vec<&Moment> = profile.snapshots.iter().collect();
    if let Some(run) = &profile.run {
        moments.push(&run.exact_peak);
    }
    moments.sort_by_key(|moment| moment.time);

    let mut table =
        FrameTable { titles: Titles::new(&[profile]), frames: Vec::new(), indices: FxHashMap::default() };
    let mut snapshots = Vec::new();
    for moment in moments {
        snapshots.push(HtmlMoment {
            heap: moment.totals.heap,
            peak: std::ptr::eq(moment, peak),
            stacks: moment.is_detailed().then(|| table.largest_stacks(moment)),
            time: moment.time,
            total: moment.totals.sum(),
        });
    }
    let data =
        HtmlData { command: &profile.command, functions: table.frames, snapshots, unit: &profile.time_unit };
    Ok(fill_template(&data))
}

fn fill_template(data: &HtmlData) -> String {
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
struct FrameTable {
    titles: Titles,
    frames: Vec<HtmlFrame>,
    indices: FxHashMap<HtmlFrameKey, usize>,
}

#[derive(PartialEq, Eq, Hash)]
struct HtmlFrameKey {
    line: ByLine,
    /// In a massif.out, one line can be library code in one stack and not in another.
    is_library: bool,
    via: Option<Rc<str>>,
}

impl FrameTable {
    fn index_of(&mut self, frame: &Rc<ReportFrame>, via: Option<Rc<str>>) -> usize {
        let key = HtmlFrameKey { line: ByLine(frame.clone()), is_library: frame.is_library, via };
        *self.indices.entry(key).or_insert_with_key(|key| {
            let title = self.titles.of(frame);
            self.frames.push(HtmlFrame {
                full: title.to_string(),
                library: frame.is_library,
                name: shorten(&title),
                place: frame.place().to_string(),
                via: key.via.as_deref().map(String::from),
            });
            self.frames.len() - 1
        })
    }

    fn largest_stacks(&mut self, moment: &Moment) -> Vec<HtmlStack> {
        let mut stacks = Vec::new();
        for stack in moment.stacks() {
            let holder = Holder::of(stack.frames.iter().cloned());
            let holder = self.index_of(&holder.frame, holder.via);
            let frames = stack.frames.iter().map(|frame| self.index_of(frame, None)).collect();
            stacks.push(HtmlStack(stack.bytes, holder, frames));
        }
        stacks.sort_by_key(|&HtmlStack(bytes, ..)| Reverse(bytes));
        if stacks.len() > MOST_STACKS {
            let smaller = stacks.drain(MOST_STACKS..);
            let bytes = smaller.map(|HtmlStack(bytes, ..)| bytes).fold(0, u64::saturating_add);
            let frame =
                self.index_of(&Rc::new(ReportFrame::stand_in(SMALLER_STACKS, SMALLER_STACKS, false)), None);
            stacks.push(HtmlStack(bytes, frame, vec![frame]));
        }
        stacks
    }
}
