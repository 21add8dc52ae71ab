//! Numbers the call stacks of a page's profiles, with their frames, holders and groups. Every stack is kept, so
//! that each total on the page is exact. They are stored as a prefix tree, since most share their outer frames.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::holder::Holder;
use crate::naming::names::shorten;
use crate::profile::FrameKind;
use crate::report::grouping::{Grouping, Groups};
use crate::report::holder_table::HolderRow;
use crate::report::model::StoredProfile;

/// An index into one of the page's arrays, or `NONE`.
type Link = i64;
const NONE: Link = -1;

#[derive(Default, Serialize)]
pub struct StackTableData {
    frames: Vec<PageFrame>,
    holders: Vec<PageHolder>,
    groupings: Vec<PageGrouping>,
    calls: Calls,
    stacks: Stacks,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct PageFrame {
    place: String,
    line: Option<u64>,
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
    /// The first stack that has the same functions, whatever their lines. A comparison matches stacks by this.
    chains: Vec<usize>,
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

    fn index_of(&mut self, name: Rc<str>) -> Link {
        *self.indices.entry(name).or_insert_with_key(|name| {
            self.data.names.push(shorten(name));
            self.data.full_names.push(name.to_string());
            self.data.names.len() as Link - 1
        })
    }

    fn of_frame(&mut self, frame: &ReportFrame) -> Link {
        match self.groups.grouping {
            Grouping::Thread if frame.kind != FrameKind::Thread => NONE,
            Grouping::Process if frame.kind != FrameKind::Process => NONE,
            _ => self.index_of(self.groups.of_frame(frame)),
        }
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
    holders: FxHashMap<HolderRow, usize>,
    /// A call's key is its caller and its frame.
    calls: FxHashMap<(Link, usize), Link>,
    /// A stack's key is its innermost call.
    stacks: FxHashMap<Link, usize>,
    /// For each call, the first call that has the same functions from the outermost to itself.
    like_calls: Vec<Link>,
    /// The key is the caller's entry in `like_calls`, and the function.
    first_calls: FxHashMap<(Link, Link), Link>,
    /// The key is the innermost call's entry in `like_calls`.
    first_stacks: FxHashMap<Link, usize>,
}

impl StackTable {
    /// It has each grouping that all of the profiles can give.
    pub fn new(profiles: &[&StoredProfile]) -> Result<Self, String> {
        let mut group_tables = vec![GroupTable::new(Groups::new(profiles, Grouping::Function)?)];
        for grouping in [Grouping::File, Grouping::Package, Grouping::Thread, Grouping::Process] {
            group_tables.extend(Groups::new(profiles, grouping).map(GroupTable::new));
        }
        Ok(Self { group_tables, ..Self::default() })
    }

    pub fn finish(self) -> StackTableData {
        StackTableData {
            groupings: self.group_tables.into_iter().map(|table| table.data).collect(),
            ..self.data
        }
    }

    /// `stack` starts with the innermost frame.
    pub fn index_of(&mut self, stack: &[Rc<ReportFrame>]) -> usize {
        let mut call = NONE;
        for frame in stack.iter().rev() {
            let frame = self.frame_index(frame);
            call = self.call_index(call, frame);
        }
        if let Some(&index) = self.stacks.get(&call) {
            return index;
        }
        let index = self.stacks.len();
        self.stacks.insert(call, index);
        let holder = self.holder_index(stack);
        let chain = *self.first_stacks.entry(self.like_call(call)).or_insert(index);
        self.data.stacks.calls.push(call);
        self.data.stacks.holders.push(holder);
        self.data.stacks.chains.push(chain);
        for table in &mut self.group_tables {
            let group = table.index_of(table.groups.of_stack(stack));
            table.data.of_stack.push(group);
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
            let function = self.group_tables[0].data.of_frame[frame];
            let like_call = *self.first_calls.entry((self.like_call(caller), function)).or_insert(call);
            self.like_calls.push(like_call);
        }
        call
    }

    fn frame_index(&mut self, frame: &Rc<ReportFrame>) -> usize {
        if let Some(&(_, index)) = self.frames_by_address.get(&Rc::as_ptr(frame)) {
            return index;
        }
        let groups: Vec<Link> = self.group_tables.iter_mut().map(|table| table.of_frame(frame)).collect();
        let key = (PageFrame::new(frame), groups);
        let index = *self.frames.entry(key).or_insert_with_key(|(page_frame, groups)| {
            for (table, &group) in self.group_tables.iter_mut().zip(groups) {
                table.data.of_frame.push(group);
            }
            self.data.frames.push(page_frame.clone());
            self.data.frames.len() - 1
        });
        self.frames_by_address.insert(Rc::as_ptr(frame), (frame.clone(), index));
        index
    }

    fn holder_index(&mut self, stack: &[Rc<ReportFrame>]) -> usize {
        let row = HolderRow::of(stack.iter().cloned());
        if let Some(&index) = self.holders.get(&row) {
            return index;
        }
        let frame = self.frame_index(&Holder::of(stack.iter().cloned()).frame);
        let index = self.holders.len();
        self.data.holders.push(PageHolder { frame, label: row.short_label(), full_label: row.full_label() });
        self.holders.insert(row, index);
        index
    }
}

impl PageFrame {
    fn new(frame: &ReportFrame) -> Self {
        let kind = match frame.kind {
            FrameKind::Thread | FrameKind::Process => PageFrameKind::Context,
            _ if frame.is_library => PageFrameKind::Library,
            _ if frame.is_named() => PageFrameKind::Own,
            _ => PageFrameKind::Unnamed,
        };
        match frame.place() {
            FramePlace::Line(file, line) => Self { place: file.to_owned(), line: Some(line), kind },
            // The name of such a frame already says which object it is in.
            FramePlace::Object(_) if !frame.is_named() => Self { place: String::new(), line: None, kind },
            place => Self { place: place.to_string(), line: None, kind },
        }
    }
}
