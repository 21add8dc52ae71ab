//! The few lines that a session prints when a profiled program ends.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::{FrameFacts, ReportFrame};
use super::holder::Holder;
use super::holder_table::HolderTable;
use super::model::{CallStack, MomentChoice};
use super::names::{FunctionPath, shorten};
use super::section::{RowLimit, Section, SectionView, StackSource};
use super::{resident, with_commas};
use crate::profile::{FrameId, LiveProfile, Measure, SiteId};
use crate::stacks::Frames;

const ROWS_SHOWN: RowLimit = RowLimit::Notable(5);

/// `touched` is the peak of written anonymous memory, and `allocators` those that were found.
pub fn lines(
    profile: &LiveProfile,
    touched: u64,
    allocators: &BTreeSet<String>,
    is_whole_tree: bool,
    names: &Frames,
) -> Vec<String> {
    let mut lines = vec![headline(profile)];
    lines.extend(holders_at_peak(profile, names).lines(ROWS_SHOWN, " B"));
    lines.extend(note_on_the_files_peak(profile));
    lines.extend(resident::touched_memory(profile, touched, allocators, is_whole_tree));
    lines
}

/// The lines of an analysis's sections. A stack's index is its position in [`LiveProfile::stacks`].
pub fn section_lines(
    profile: &LiveProfile,
    names: &Frames,
    sections: impl FnOnce(&SectionView) -> Vec<Section>,
) -> Vec<String> {
    let stacks = LiveStacks { profile, names, sites: OnceCell::new(), named: RefCell::default() };
    let view = SectionView::new(&stacks, ROWS_SHOWN, MomentChoice::Peak, true);
    sections(&view).iter().flat_map(Section::lines).collect()
}

/// Names only the frames that a section asks for, since looking a name up is slow.
struct LiveStacks<'a> {
    profile: &'a LiveProfile,
    names: &'a Frames,
    /// The site of each stack's index.
    sites: OnceCell<Vec<SiteId>>,
    named: RefCell<FxHashMap<FrameId, Vec<Rc<ReportFrame>>>>,
}

impl StackSource for LiveStacks<'_> {
    fn stack(&self, index: usize) -> Option<CallStack> {
        let sites = self.sites.get_or_init(|| self.profile.allocating_sites().collect());
        let frames = self.profile.stack_of(*sites.get(index)?);
        Some(frames.into_iter().flat_map(|id| self.calls(id.index())).collect())
    }

    fn calls(&self, frame: usize) -> Vec<Rc<ReportFrame>> {
        let id = FrameId(frame as u32);
        self.named.borrow_mut().entry(id).or_insert_with(|| report_frames(id, self.names)).clone()
    }
}

fn headline(profile: &LiveProfile) -> String {
    let peak = profile.peak();
    let bytes = with_commas(peak.totals.heap);
    let when = with_commas(peak.when.instructions);
    match profile.settings().measure {
        Measure::Nothing => "The heap was not profiled, because of --heap=no".to_owned(),
        Measure::Blocks if peak.totals.heap == 0 => {
            "Peak heap: 0 B, since no allocation was seen that was not ignored".to_owned()
        }
        Measure::Blocks => {
            let blocks = with_commas(peak.blocks);
            let plural = if peak.blocks == 1 { "" } else { "s" };
            let extra = with_commas(peak.totals.extra);
            format!(
                "Peak heap: {bytes} B in {blocks} block{plural}, plus {extra} B of allocator overhead, \
                 after {when} instructions"
            )
        }
        Measure::MappedPages => format!("Peak of mapped pages: {bytes} B, after {when} instructions"),
        Measure::ResidentPages => format!("Peak of resident pages: {bytes} B, after {when} instructions"),
    }
}

/// Looking a name up is slow, so each frame is named once, and only if it is near a stack's holder or before it.
fn holders_at_peak(profile: &LiveProfile, names: &Frames) -> HolderTable {
    let mut holders = HolderTable::default();
    let mut named = FxHashMap::default();
    for (_, stack, figures) in profile.stacks() {
        let frames = stack
            .into_iter()
            .flat_map(|id| named.entry(id).or_insert_with(|| report_frames(id, names)).clone());
        holders.charge(frames, figures.bytes_at_peak);
    }
    holders
}

/// Names the holders of a live profile's stacks.
#[derive(Default)]
pub struct HolderNames(FxHashMap<FrameId, Vec<Rc<ReportFrame>>>);

impl HolderNames {
    pub fn of(&mut self, stack: &[FrameId], names: &Frames) -> String {
        let named = |&id: &FrameId| self.0.entry(id).or_insert_with(|| report_frames(id, names)).clone();
        shorten(&Holder::of(stack.iter().flat_map(named)).frame.name)
    }
}

/// The innermost function at an address that is the user's own and has a name.
pub fn own_function(id: FrameId, names: &Frames) -> Option<Rc<str>> {
    if names.object(id).is_none_or(|object| object.is_system_library()) {
        return None;
    }
    let own = report_frames(id, names).into_iter().find(|frame| frame.is_named() && !frame.is_library)?;
    Some(FunctionPath::of(&own.name).path.into())
}

/// The inlined calls at an address, and then the real function.
pub(super) fn report_frames(id: FrameId, names: &Frames) -> Vec<Rc<ReportFrame>> {
    let object = names.object(id).map(|object| object.path().to_string_lossy());
    let mut frames = Vec::new();
    for call in names.calls(id) {
        let file = call.source.as_ref().map(|source| names.shown_file(source));
        let line = call.source.as_ref().map(|source| source.line);
        frames.push(Rc::new(ReportFrame::new(FrameFacts {
            kind: names.kind(id),
            address: None,
            symbol: call.function.as_deref(),
            full_name: call.whole_name.as_deref(),
            file_and_line: file.as_deref().zip(line),
            directory: None,
            defined_in: call.declared_in.as_deref(),
            object: object.as_deref(),
            is_library: names.is_library(id, call),
            is_judged_by_source: call.source.is_some() || call.declared_in.is_some(),
        })));
    }
    frames
}

/// Explains why massif.out's peak snapshot differs from the exact peak, if it does.
fn note_on_the_files_peak(profile: &LiveProfile) -> Option<String> {
    let exact = profile.peak().totals.heap;
    match profile.snapshots().iter().find(|snapshot| snapshot.is_peak) {
        Some(marked) if marked.totals.heap != exact => Some(format!(
            "The file's peak snapshot has {} B: like Massif's, it is taken before a free, counts overhead, \
             and allows --peak-inaccuracy",
            with_commas(marked.totals.heap)
        )),
        None if exact > 0 => Some(
            "The file marks no peak: like Massif, it takes one before a free, and nothing was freed"
                .to_owned(),
        ),
        _ => None,
    }
}
