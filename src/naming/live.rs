//! Names the frames of a profile that is still in memory, for the analyses and for the summary that ends a run.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::{FrameFacts, ReportFrame};
use super::holder::Holder;
use super::names::FunctionPath;
use crate::profile::FrameId;
use crate::stacks::Frames;

/// Looking a name up is slow, so each frame is named once, and only when it is asked for.
#[derive(Default)]
pub struct FrameCache(RefCell<FxHashMap<FrameId, Vec<Rc<ReportFrame>>>>);

impl FrameCache {
    /// The inlined calls at an address, and then the real function.
    pub fn calls(&self, id: FrameId, names: &Frames) -> Vec<Rc<ReportFrame>> {
        self.0.borrow_mut().entry(id).or_insert_with(|| report_frames(id, names)).clone()
    }

    /// A stack's calls, innermost first. A search for the holder ends long before most of them.
    pub fn stack(&self, stack: Vec<FrameId>, names: &Frames) -> impl Iterator<Item = Rc<ReportFrame>> {
        stack.into_iter().flat_map(move |id| self.calls(id, names))
    }

    pub fn holder(&self, stack: Vec<FrameId>, names: &Frames) -> Holder {
        Holder::of(self.stack(stack, names))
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

fn report_frames(id: FrameId, names: &Frames) -> Vec<Rc<ReportFrame>> {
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
            directory: call.source.as_ref().map(|source| source.directory.as_str()),
            defined_in: call.declared_in.as_deref(),
            object: object.as_deref(),
            is_library: names.is_library(id, call),
            is_judged_by_source: call.source.is_some() || call.declared_in.is_some(),
        })));
    }
    frames
}
