//! The few lines that a session prints when a profiled program ends.

use std::rc::Rc;

use super::holder_table::HolderTable;
use super::model::CallStack;
use super::section::{RowLimit, Section, SectionView, StackSource};
use super::{AnalysisView, with_commas};
use crate::naming::FrameCache;
use crate::naming::frame::ReportFrame;
use crate::profile::json::JsonProfile;
use crate::profile::numbers::counted;
use crate::profile::{Draft, FrameId, LiveProfile, Measure};
use crate::stacks::Frames;

const ROWS_SHOWN: RowLimit = RowLimit::Notable(5);

/// `draft` is the finished JSON profile of `profile`.
pub fn lines(profile: &LiveProfile, draft: &Draft, names: &Frames, views: &[AnalysisView]) -> Vec<String> {
    let stacks = DraftStacks { draft, names, cache: FrameCache::default() };
    let mut lines = vec![headline(profile)];
    lines.extend(stacks.holders_at_peak().lines(ROWS_SHOWN, " B"));
    lines.extend(peak_of_stacks(profile));
    lines.extend(note_on_the_files_peak(profile));
    lines.extend(touched_memory(&draft.json));
    lines.extend(stacks.section_lines(views));
    lines.extend(draft.hints.iter().cloned());
    lines
}

/// Only the sections of some analyses.
pub fn section_lines(draft: &Draft, names: &Frames, views: &[AnalysisView]) -> Vec<String> {
    DraftStacks { draft, names, cache: FrameCache::default() }.section_lines(views)
}

/// Names only the frames that are asked for, since looking a name up is slow.
struct DraftStacks<'a> {
    draft: &'a Draft,
    names: &'a Frames,
    cache: FrameCache,
}

impl DraftStacks<'_> {
    fn section_lines(&self, views: &[AnalysisView]) -> Vec<String> {
        let sections = SectionView::at_end_of_run(self, ROWS_SHOWN).sections(&self.draft.json, views);
        sections.iter().flat_map(Section::lines).collect()
    }

    fn frame_ids(&self, numbers: &[usize]) -> Vec<FrameId> {
        numbers.iter().map(|&number| self.draft.frames()[number]).collect()
    }

    fn holders_at_peak(&self) -> HolderTable {
        let mut holders = HolderTable::default();
        for stack in &self.draft.json.stacks {
            holders.charge(self.cache.stack(self.frame_ids(&stack.frames), self.names), stack.peak_bytes);
        }
        holders
    }
}

impl StackSource for DraftStacks<'_> {
    fn stack(&self, index: usize) -> Option<CallStack> {
        let frames = self.frame_ids(&self.draft.json.stacks.get(index)?.frames);
        Some(self.cache.stack(frames, self.names).collect())
    }

    fn calls(&self, frame: usize) -> Vec<Rc<ReportFrame>> {
        self.cache.calls(self.draft.frames()[frame], self.names)
    }
}

fn touched_memory(json: &JsonProfile) -> Vec<String> {
    let mut headline =
        format!("Peak of touched anonymous memory: {} B", with_commas(json.peak.touched_anonymous_bytes));
    if json.mode.replaces_allocator() {
        headline += " as we placed the blocks";
    }
    if !json.mode.allocators.is_empty() {
        headline += &format!("; allocator: {}", json.mode.allocators.join(", "));
    }
    let mut lines = vec![headline];
    if json.mode.replaces_allocator() {
        lines.push("The program's own allocator may need much more or less: --explain-resident=yes gives the real figure".to_owned());
    }
    lines
}

fn headline(profile: &LiveProfile) -> String {
    let peak = profile.peak();
    let bytes = with_commas(peak.totals.heap);
    let when = with_commas(peak.when.instructions);
    match profile.settings().measure {
        Measure::Nothing => "The heap was not profiled, because of --heap=no".to_owned(),
        Measure::Blocks if peak.totals.heap == 0 && profile.settings().stacks => {
            "Only the stacks held memory, since no allocation was seen that was not ignored".to_owned()
        }
        Measure::Blocks if peak.totals.heap == 0 => {
            "Peak heap: 0 B, since no allocation was seen that was not ignored".to_owned()
        }
        Measure::Blocks => {
            let blocks = counted(peak.blocks, "block");
            let extra = with_commas(peak.totals.extra);
            format!(
                "Peak heap: {bytes} B in {blocks}, plus {extra} B of allocator overhead, \
                 after {when} instructions"
            )
        }
        Measure::MappedPages => format!("Peak of mapped pages: {bytes} B, after {when} instructions"),
        Measure::ResidentPages => format!("Peak of resident pages: {bytes} B, after {when} instructions"),
    }
}

/// The threads' stacks have a peak of their own, which may be all that there is to see.
fn peak_of_stacks(profile: &LiveProfile) -> Option<String> {
    let most = profile.snapshots().iter().map(|snapshot| snapshot.totals.stacks).max()?;
    (most > 0).then(|| format!("The stacks reach {} B in the snapshots", with_commas(most)))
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
