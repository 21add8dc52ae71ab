//! The line that a change is on, for `changes`.

use std::fmt;
use std::rc::Rc;

use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::holder::Holder;
use crate::naming::line_match::LineMatch;
use crate::naming::paths::longer_end;
use crate::report::titles::Titles;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    file: String,
    line: u64,
    pub line_match: Option<LineMatch>,
    /// As much of the file's path as tells the function from its namesakes.
    path_end: String,
}

impl Place {
    pub fn of_holder(stack: &[Rc<ReportFrame>], titles: &Titles) -> Option<Self> {
        let holder = Holder::of(stack.iter().cloned()).frame;
        let FramePlace::Line(file, line) = holder.place() else { return None };
        let path_end = longer_end(file, &titles.qualifier(&holder).unwrap_or_default()).to_owned();
        Some(Self { file: file.to_owned(), line, line_match: holder.line_match(), path_end })
    }

    /// Whether its text makes this qualifier of a title needless.
    pub fn shows(&self, qualifier: &str) -> bool {
        self.path_end == qualifier
    }

    /// The plain `file:line`, unless it stands for several lines.
    pub fn plain(&self) -> Option<String> {
        match self.line_match {
            Some(LineMatch::Net { new, .. }) => new.only_line().map(|line| self.at(line)),
            _ => Some(self.at(self.line)),
        }
    }

    /// The same for the old run.
    pub fn plain_before(&self) -> Option<String> {
        let line = match self.line_match {
            None | Some(LineMatch::OldOnly) => self.line,
            Some(LineMatch::Moved { from }) => from,
            Some(LineMatch::Net { old, .. }) => old.only_line()?,
            Some(LineMatch::NewOnly) => return None,
        };
        Some(self.at(line))
    }

    fn at(&self, line: u64) -> String {
        FramePlace::Line(&self.file, line).to_string()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", FramePlace::Line(&self.path_end, self.line))?;
        self.line_match.map_or(Ok(()), |line_match| line_match.fmt(out))
    }
}
