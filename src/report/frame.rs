//! One caller in a stack, as every report sees it. The readers and the end-of-run summary make frames.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::{library, names};

/// What Massif calls a function that has no symbol.
pub const UNNAMED: &str = "???";

/// What a profile says about a frame.
#[derive(Clone, Copy, Default)]
pub struct FrameFacts<'a> {
    pub address: Option<&'a str>,
    /// The function, as massif.out spells it.
    pub symbol: Option<&'a str>,
    pub file_and_line: Option<(&'a str, u64)>,
    pub object: Option<&'a str>,
    /// The profile marks it as library code.
    pub is_library: bool,
}

/// A real or an inlined function, or anything else that can stand in a stack.
#[derive(Clone)]
pub struct ReportFrame {
    /// The function, with nothing in it that moves when code is edited or built elsewhere.
    pub name: Rc<str>,
    /// It is not the user's own code.
    pub is_library: bool,
    /// Inlined calls share it with their real function. A frame that is not code has none.
    pub address: Option<String>,
    /// The function, as massif.out spells it.
    symbol: String,
    file_and_line: Option<(String, u64)>,
    object: Option<String>,
}

/// Where a frame is, as exactly as that is known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FramePlace<'a> {
    Line(&'a str, u64),
    Object(&'a str),
    Unknown,
}

impl fmt::Display for FramePlace<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(out, "{file}:{line}"),
            Self::Object(path) => write!(out, "in {path}"),
            Self::Unknown => Ok(()),
        }
    }
}

impl ReportFrame {
    pub fn new(facts: FrameFacts) -> Self {
        let symbol = facts.symbol.unwrap_or(UNNAMED);
        let mut frame = Self {
            name: names::without_copy_marks(symbol).into(),
            is_library: facts.is_library,
            address: facts.address.map(String::from),
            symbol: symbol.to_owned(),
            file_and_line: facts.file_and_line.map(|(file, line)| (file.to_owned(), line)),
            object: facts.object.map(String::from),
        };
        if let (UNNAMED, FramePlace::Object(path)) = (symbol, frame.place()) {
            frame.name = format!("{UNNAMED} (in {})", names::object_name(path)).into();
        }
        frame.is_library |= library::is_library(&frame.name, frame.place());
        frame
    }

    /// A frame that stands for something other than a function. massif.out would call it `label`.
    pub fn stand_in(name: &str, label: &str, is_library: bool) -> Self {
        Self {
            name: name.into(),
            is_library,
            address: None,
            symbol: label.to_owned(),
            file_and_line: None,
            object: None,
        }
    }

    pub fn is_named(&self) -> bool {
        !self.name.starts_with(UNNAMED)
    }

    pub fn place(&self) -> FramePlace<'_> {
        match (&self.file_and_line, &self.object) {
            (Some((file, line)), _) => FramePlace::Line(file, *line),
            (None, Some(path)) => FramePlace::Object(path),
            (None, None) => FramePlace::Unknown,
        }
    }

    /// The name without template arguments, and the place.
    pub fn short_label(&self) -> String {
        let name = names::shorten(&self.name);
        match self.place() {
            FramePlace::Unknown => name,
            // The name of such a frame already says which object it is in.
            FramePlace::Object(_) if !self.is_named() => name,
            place => format!("{name} ({place})"),
        }
    }

    /// The text of its node in a massif.out.
    pub fn massif_label(&self) -> impl fmt::Display {
        fmt::from_fn(|out| {
            if let Some(address) = &self.address {
                write!(out, "{address}: ")?;
            }
            match self.place() {
                FramePlace::Unknown => write!(out, "{}", self.symbol),
                place => write!(out, "{} ({place})", self.symbol),
            }
        })
    }
}

/// Compares and hashes frames by name and place, so that two addresses in one line count as one.
pub struct ByLine(pub Rc<ReportFrame>);

impl PartialEq for ByLine {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name && self.0.place() == other.0.place()
    }
}

impl Eq for ByLine {}

impl Hash for ByLine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
        self.0.place().hash(state);
    }
}
