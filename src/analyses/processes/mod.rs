//! Shows each process's share of a profile of several. The books keep the figures, so it hears of no events.

mod page;
mod summary;

use crate::report::{AnalysisView, Unrecorded};

pub const VIEW: AnalysisView = AnalysisView {
    sections: summary::sections,
    tabs: page::tabs,
    measures: |_| Vec::new(),
    unrecorded: |json| {
        let question = "What do all the processes hold together?";
        json.processes.is_empty().then_some(Unrecorded { question, option: "--whole-tree=yes" })
    },
};
