//! Numbers the call stacks of a page's profiles, with their frames, holders and groups. Every stack is kept, so
//! that each total on the page is exact. They are stored as a prefix tree, since most share their outer frames.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::holder::Holder;
use crate::naming::line_match::LineMatch;
use crate::naming::names::shorten;
use crate::naming::paths::longer_end;
use crate::profile::FrameKind;
use crate::report::grouping::{Grouping, Groups};
use crate::report::holder_table::{label, place_text};
use crate::report::model::{CallStack, StoredProfile};
use crate::report::moved_lines::{MovedLines, Side};
use crate::report::titles::Titles;

/// An index into one of the page's arrays, or `NONE`.
type Link = i64;
const NONE: Link = -1;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StackTableData {
    frames: Vec<PageFrame>,
    /// The source files' whole paths, for a search.
    paths: Vec<String>,
    path_of_frame: Vec<Link>,
    holders: Vec<PageHolder>,
    groupings: Vec<PageGrouping>,
    calls: Calls,
    stacks: Stacks,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct PageFrame {
    place: String,
    line: Option<u64>,
    #[serde(skip_serializing_if = "String::is_empty")]
    remark: String,
    /// It stands for lines that could not be paired with the baseline's.
    #[serde(rename = "isNet", skip_serializing_if = "std::ops::Not::not")]
    is_net: bool,
    kind: PageFrameKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
enum PageFrameKind {
    Own,
    /// It is the user's own code, but has no symbol.
    Unnamed,
    Library,
    /// It is a thread or a process.
    Context,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageHolder {
    frame: usize,
    label: String,
    full_label: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct PageGrouping {
    id: &'static str,
    names: Vec<String>,
    full_names: Vec<String>,
    qualifiers: Vec<String>,
    of_frame: Vec<Link>,
    of_stack: Vec<Link>,
}

#[derive(Default, Serialize)]
struct Calls {
    callers: Vec<Link>,
    frames: Vec<usize>,
}

#[derive(Default, Serialize)]
struct Stacks {
    calls: Vec<Link>,
    holders: Vec<usize>,
    /// For each stack with a line that has moved since the baseline, the one that stands for it in a comparison.
    moved: BTreeMap<usize, usize>,
    /// For a stack of the baseline's, an earlier one with the same functions on the same lines. They differ only in
    /// where they were built, or in what the program was called.
    twins: BTreeMap<usize, usize>,
}

/// Numbers the groups of one grouping.
struct GroupTable {
    groups: Groups,
    indices: FxHashMap<Rc<str>, Link>,
    data: PageGrouping,
}

impl GroupTable {
    fn new(groups: Groups) -> Self {
        let id = match groups.grouping {
            // A frame names the program that a process runs. The section on processes tells those apart.
            Grouping::Process => "program",
            grouping => grouping.noun(),
        };
        Self { groups, indices: FxHashMap::default(), data: PageGrouping { id, ..PageGrouping::default() } }
    }

    /// The group that a frame is charged as.
    fn index_of(&mut self, frame: &ReportFrame) -> Link {
        *self.indices.entry(self.groups.of_frame(frame)).or_insert_with_key(|title| {
            let titles = &self.groups.titles;
            let qualifier = titles.qualifier(frame).filter(|_| self.groups.grouping == Grouping::Function);
            let name = if qualifier.is_some() { titles.name(frame) } else { title };
            self.data.names.push(shorten(name));
            self.data.full_names.push(name.to_string());
            self.data.qualifiers.push(qualifier.unwrap_or_default());
            self.data.names.len() as Link - 1
        })
    }

    fn of_frame(&mut self, frame: &ReportFrame) -> Link {
        match self.groups.grouping {
            Grouping::Thread if frame.kind != FrameKind::Thread => NONE,
            Grouping::Process if frame.kind != FrameKind::Process => NONE,
            _ => self.index_of(frame),
        }
    }

    fn of_stack(&mut self, stack: &[Rc<ReportFrame>]) -> Link {
        let (charged, _) = self.groups.charged(stack);
        self.index_of(&charged)
    }
}

#[derive(Default)]
pub struct StackTable {
    data: StackTableData,
    /// The first is by function.
    group_tables: Vec<GroupTable>,
    /// It keeps each frame alive, so that no other can get its address.
    frames_by_address: FxHashMap<*const ReportFrame, (Rc<ReportFrame>, usize)>,
    /// Frames with the same place and the same groups are one.
    frames: FxHashMap<(PageFrame, Vec<Link>), usize>,
    paths: FxHashMap<String, Link>,
    /// This run's path for each file that the baseline has elsewhere, so that a search takes the two for one.
    moved_paths: FxHashMap<String, String>,
    /// A holder's key is its function and its label.
    holders: FxHashMap<(Link, String), usize>,
    /// A call's key is its caller and its frame.
    calls: FxHashMap<(Link, usize), Link>,
    /// A stack's key is its innermost call and its holder.
    stacks: FxHashMap<(Link, usize), usize>,
    moved_lines: MovedLines,
    /// For each call, the first call that has the same functions and lines from the outermost to itself.
    like_calls: Vec<Link>,
    /// The key is the caller's entry in `like_calls`, the function, and the line with its remark.
    first_calls: FxHashMap<(Link, Link, Option<u64>, String), Link>,
    /// The key is the innermost call's entry in `like_calls`, and the holder's position.
    first_stacks: FxHashMap<(Link, usize), usize>,
}

impl StackTable {
    /// It has each grouping that both profiles can give.
    pub fn new(profile: &StoredProfile, baseline: Option<&StoredProfile>) -> Result<Self, String> {
        let profiles = Vec::from_iter(std::iter::once(profile).chain(baseline));
        let functions = Groups::new(&profiles, Grouping::Function)?;
        let moved_lines = MovedLines::between(baseline.unwrap_or(profile), profile, &functions.titles);
        let moved_paths =
            baseline.map(|old| moved_paths(old, profile, &functions.titles)).unwrap_or_default();
        let mut group_tables = vec![GroupTable::new(functions)];
        for grouping in [Grouping::File, Grouping::Package, Grouping::Thread, Grouping::Process] {
            group_tables.extend(Groups::new(&profiles, grouping).map(GroupTable::new));
        }
        Ok(Self { group_tables, moved_paths, moved_lines, ..Self::default() })
    }

    pub fn finish(self) -> StackTableData {
        StackTableData {
            groupings: self.group_tables.into_iter().map(|table| table.data).collect(),
            ..self.data
        }
    }

    fn titles(&self) -> &Titles {
        &self.group_tables[0].groups.titles
    }

    /// The index for a stack's figures. The baseline's are only ever compared, so they go straight to the stack that
    /// stands for theirs in a comparison.
    pub fn index_of(&mut self, side: Side, stack: &CallStack) -> usize {
        let in_common = self.moved_lines.in_common(side, stack);
        if matches!(side, Side::Old) || Rc::ptr_eq(&in_common, stack) {
            return self.stack_index(side, &in_common);
        }
        let own = self.stack_index(side, stack);
        let compared = self.stack_index(side, &in_common);
        self.data.stacks.moved.insert(own, compared);
        own
    }

    /// `stack` starts with the innermost frame.
    fn stack_index(&mut self, side: Side, stack: &[Rc<ReportFrame>]) -> usize {
        let mut call = NONE;
        for frame in stack.iter().rev() {
            let frame = self.frame_index(frame);
            call = self.call_index(call, frame);
        }
        let charged = Holder::of(stack.iter().cloned());
        let holder = self.holder_index(&charged);
        let next = self.stacks.len();
        let index = *self.stacks.entry((call, holder)).or_insert(next);
        if index == next {
            self.data.stacks.calls.push(call);
            self.data.stacks.holders.push(holder);
            for table in &mut self.group_tables {
                let group = table.of_stack(stack);
                table.data.of_stack.push(group);
            }
            let twin = *self.first_stacks.entry((self.like_call(call), charged.position)).or_insert(index);
            if twin != index && matches!(side, Side::Old) {
                self.data.stacks.twins.insert(index, twin);
            }
        }
        index
    }

    fn like_call(&self, call: Link) -> Link {
        if call == NONE { NONE } else { self.like_calls[call as usize] }
    }

    fn call_index(&mut self, caller: Link, frame: usize) -> Link {
        let next = self.calls.len() as Link;
        let call = *self.calls.entry((caller, frame)).or_insert(next);
        if call == next {
            self.data.calls.callers.push(caller);
            self.data.calls.frames.push(frame);
            let PageFrame { line, remark, .. } = &self.data.frames[frame];
            let key =
                (self.like_call(caller), self.group_tables[0].data.of_frame[frame], *line, remark.clone());
            self.like_calls.push(*self.first_calls.entry(key).or_insert(call));
        }
        call
    }

    fn frame_index(&mut self, frame: &Rc<ReportFrame>) -> usize {
        if let Some(&(_, index)) = self.frames_by_address.get(&Rc::as_ptr(frame)) {
            return index;
        }
        let groups: Vec<Link> = self.group_tables.iter_mut().map(|table| table.of_frame(frame)).collect();
        let key = (PageFrame::new(frame, self.titles()), groups);
        let index = *self.frames.entry(key).or_insert_with_key(|(page_frame, groups)| {
            for (table, &group) in self.group_tables.iter_mut().zip(groups) {
                table.data.of_frame.push(group);
            }
            let path = frame.source_path().map_or(NONE, |path| {
                let path = self.moved_paths.get(path).map_or(path, String::as_str);
                *self.paths.entry(path.to_owned()).or_insert_with(|| {
                    self.data.paths.push(path.to_owned());
                    self.data.paths.len() as Link - 1
                })
            });
            self.data.path_of_frame.push(path);
            self.data.frames.push(page_frame.clone());
            self.data.frames.len() - 1
        });
        self.frames_by_address.insert(Rc::as_ptr(frame), (frame.clone(), index));
        index
    }

    fn holder_index(&mut self, holder: &Holder) -> usize {
        let function = self.group_tables[0].of_frame(&holder.frame);
        let place = place_text(&holder.frame, &self.titles().qualifier(&holder.frame).unwrap_or_default());
        let full_label = label(self.titles().name(&holder.frame), holder.via.as_deref(), &place);
        let key = (function, full_label);
        if let Some(&index) = self.holders.get(&key) {
            return index;
        }
        let frame = self.frame_index(&holder.frame);
        let index = self.holders.len();
        self.data.holders.push(PageHolder { frame, label: shorten(&key.1), full_label: key.1.clone() });
        self.holders.insert(key, index);
        index
    }
}

fn moved_paths(old: &StoredProfile, new: &StoredProfile, titles: &Titles) -> FxHashMap<String, String> {
    let [old, new] = [old, new].map(|profile| {
        let files = profile.frames.iter().filter_map(|frame| frame.source_path().zip(titles.of_file(frame)));
        BTreeMap::from_iter(files)
    });
    let by_title = FxHashMap::from_iter(new.iter().map(|(&path, title)| (title, path)));
    let gone = old.iter().filter(|(path, _)| !new.contains_key(*path));
    gone.filter_map(|(&path, title)| Some((path.to_owned(), (*by_title.get(title)?).to_owned()))).collect()
}

impl PageFrame {
    fn new(frame: &ReportFrame, titles: &Titles) -> Self {
        let kind = match frame.kind {
            FrameKind::Thread | FrameKind::Process => PageFrameKind::Context,
            _ if frame.is_library => PageFrameKind::Library,
            _ if frame.is_named() => PageFrameKind::Own,
            _ => PageFrameKind::Unnamed,
        };
        let FramePlace::Line(file, line) = frame.place() else {
            return Self {
                place: place_text(frame, ""),
                line: None,
                remark: String::new(),
                is_net: false,
                kind,
            };
        };
        let place = longer_end(file, &titles.qualifier(frame).unwrap_or_default()).to_owned();
        let is_net = matches!(frame.line_match(), Some(LineMatch::Net { .. }));
        Self { place, line: Some(line), remark: frame.line_remark(), is_net, kind }
    }
}
