//! One caller in a stack, as every report sees it. The readers and the end-of-run summary make frames.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::rc::Rc;

use super::library;
use super::line_match::LineMatch;
use super::names::{self, FunctionPath};
use super::wrappers::MemoryRole;
use crate::profile::FrameKind;

/// What Massif calls a function that has no symbol.
pub const UNNAMED: &str = "???";
/// What reports call the small callers that a massif.out has collapsed into one node.
pub const BELOW_THRESHOLD: &str = "(below the threshold)";

/// What a profile says about a frame.
#[derive(Clone, Copy, Default)]
pub struct FrameFacts<'a> {
    pub kind: FrameKind,
    pub address: Option<&'a str>,
    /// The function, as massif.out spells it, or the name of the thread or the process.
    pub symbol: Option<&'a str>,
    /// The function with its whole path, if that says more than `symbol`.
    pub full_name: Option<&'a str>,
    pub file_and_line: Option<(&'a str, u64)>,
    /// The directory that this file is relative to.
    pub directory: Option<&'a str>,
    /// The whole path of the file that defines the function.
    pub defined_in: Option<&'a str>,
    pub object: Option<&'a str>,
    /// Its object or its source is known to be a library's.
    pub is_library: bool,
    /// The source's whole path went into `is_library`, so the name has nothing to add.
    pub is_judged_by_source: bool,
}

/// A real or an inlined function, or anything else that can stand in a stack.
#[derive(Clone)]
pub struct ReportFrame {
    pub kind: FrameKind,
    /// The function, with nothing in it that moves when code is edited or built elsewhere.
    pub name: Rc<str>,
    /// The same, but as massif.out would give it: an inlined function has no path there.
    pub massif_name: Rc<str>,
    /// It is not the user's own code.
    pub is_library: bool,
    pub role: MemoryRole,
    /// Inlined calls share it with their real function. A frame that is not code has none.
    pub address: Option<String>,
    /// The function, as massif.out spells it.
    symbol: String,
    file_and_line: Option<(String, u64)>,
    /// In a comparison of two builds, this says what the line stands for, unless it is the same in both.
    line_match: Option<Box<LineMatch>>,
    source_path: Option<String>,
    defined_in: Option<String>,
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

impl FrameFacts<'_> {
    /// One of the function's spellings, without what would change in another build.
    fn stable_name(&self, spelling: &str) -> Rc<str> {
        match (spelling, self.file_and_line, self.object) {
            (UNNAMED, None, Some(path)) => format!("{UNNAMED} (in {})", names::object_name(path)).into(),
            (_, Some((file, _)), _) if file.ends_with(".go") || self.kind == FrameKind::Python => {
                spelling.into()
            }
            _ => names::without_copy_marks(spelling).into(),
        }
    }

    /// What the function does with memory, and whether it is library code.
    fn judge(&self, name: &str) -> (MemoryRole, bool) {
        // The rules about names are for compiled code. Python's `__init__` is no part of a runtime.
        if self.kind == FrameKind::Python {
            return (MemoryRole::Ordinary, self.is_library);
        }
        let function = FunctionPath::of(name);
        let role = MemoryRole::of(&function);
        (role, role == MemoryRole::Allocator || library::is_library(self, &function))
    }

    /// As much as is known of the path of the line's file.
    fn source_path(&self) -> Option<String> {
        let (file, _) = self.file_and_line?;
        match (self.directory, self.defined_in) {
            (Some(directory), _) => Some(Path::new(directory).join(file).display().to_string()),
            (None, Some(path)) if Path::new(path).ends_with(file) => Some(path.to_owned()),
            (None, _) => Some(file.to_owned()),
        }
    }
}

fn is_outer(kind: FrameKind) -> bool {
    matches!(kind, FrameKind::Thread | FrameKind::Process)
}

impl ReportFrame {
    pub fn new(facts: FrameFacts) -> Self {
        let symbol = facts.symbol.unwrap_or(UNNAMED);
        if is_outer(facts.kind) {
            let label = format!("{}{symbol}", facts.kind.label_prefix());
            let address = facts.address.map(String::from);
            return Self { kind: facts.kind, address, ..Self::stand_in(&label, &label, false) };
        }
        let massif_name = facts.stable_name(symbol);
        let name = facts.full_name.map_or(massif_name.clone(), |full_name| facts.stable_name(full_name));
        let (role, is_library) = facts.judge(&name);
        Self {
            kind: facts.kind,
            name,
            massif_name,
            is_library,
            role,
            address: facts.address.map(String::from),
            symbol: symbol.to_owned(),
            file_and_line: facts.file_and_line.map(|(file, line)| (file.to_owned(), line)),
            line_match: None,
            source_path: facts.source_path(),
            defined_in: facts.defined_in.map(String::from),
            object: facts.object.map(String::from),
        }
    }

    /// A frame that stands for something other than a function. massif.out would call it `label`.
    pub fn stand_in(name: &str, label: &str, is_library: bool) -> Self {
        Self {
            kind: FrameKind::Code,
            name: name.into(),
            massif_name: name.into(),
            is_library,
            role: MemoryRole::Ordinary,
            address: None,
            symbol: label.to_owned(),
            file_and_line: None,
            line_match: None,
            source_path: None,
            defined_in: None,
            object: None,
        }
    }

    /// The same call on another line of its file.
    pub fn on_line(&self, line: u64, line_match: LineMatch) -> Self {
        let file_and_line = self.file_and_line.as_ref().map(|(file, _)| (file.clone(), line));
        Self { file_and_line, line_match: Some(line_match.into()), ..self.clone() }
    }

    pub fn line_match(&self) -> Option<LineMatch> {
        self.line_match.as_deref().copied()
    }

    /// What follows the line's number in a comparison.
    pub fn line_remark(&self) -> String {
        self.line_match().map(|line_match| line_match.to_string()).unwrap_or_default()
    }

    /// It is a thread or a process. Those come after all of a stack's functions.
    pub fn is_outer(&self) -> bool {
        is_outer(self.kind)
    }

    pub fn is_named(&self) -> bool {
        !self.name.starts_with(UNNAMED)
    }

    /// Whether it is in the user's source. Code without lines may be anyone's.
    pub fn is_users_line(&self) -> bool {
        !self.is_library && self.file_and_line.is_some()
    }

    pub fn place(&self) -> FramePlace<'_> {
        match (&self.file_and_line, &self.object) {
            (Some((file, line)), _) => FramePlace::Line(file, *line),
            (None, Some(path)) => FramePlace::Object(path),
            (None, None) => FramePlace::Unknown,
        }
    }

    /// The whole path of the file that defines the function, if the profile has it.
    pub fn defined_in(&self) -> Option<&str> {
        self.defined_in.as_deref()
    }

    /// The path of the line's file. A massif.out usually has only its last component.
    pub fn source_path(&self) -> Option<&str> {
        self.source_path.as_deref()
    }

    /// The path of the executable or the shared library. A massif.out has it only where it has no line.
    pub fn object(&self) -> Option<&str> {
        self.object.as_deref()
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
        self.0.name == other.0.name
            && self.0.place() == other.0.place()
            && self.0.defined_in == other.0.defined_in
            && self.0.source_path == other.0.source_path
    }
}

impl Eq for ByLine {}

impl Hash for ByLine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
        self.0.place().hash(state);
    }
}
