//! The leak entries of Memcheck's suppression files. Entries for other errors and other tools are skipped.

use std::collections::BTreeSet;
use std::path::Path;

use crate::glob::{glob_matches, prefixes_matched};
use crate::profile::{FrameId, LeakKind};
use crate::stacks::Frames;

const LARGEST_FILE: u64 = 16 << 20;
/// Memcheck's stacks start in its own allocator, and ours at the caller. These are what that first frame may be.
#[rustfmt::skip]
const ALLOCATOR_FUNCTIONS: [&str; 17] = [
    "malloc", "calloc", "realloc", "reallocarray", "memalign", "posix_memalign", "aligned_alloc", "valloc", "pvalloc",
    "_Znwm", "_Znam", "_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t",
    "_ZnwmSt11align_val_tRKSt9nothrow_t", "_ZnamSt11align_val_tRKSt9nothrow_t",
];
/// The names that a frame outside `main` may have. Our stacks end at the first of them, and Memcheck's may go on.
const STARTUP_FUNCTIONS: [&str; 5] =
    [BELOW_MAIN, "__libc_start_call_main", "__libc_start_main", "generic_start_main", "_start"];
const BELOW_MAIN: &str = "(below main)";
const MOST_STARTUP_FRAMES: usize = 3;
const ALLOCATOR_OBJECT: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";

#[derive(Default)]
pub struct Suppressions(Vec<Suppression>);

struct Suppression {
    kinds: Vec<LeakKind>,
    frames: Vec<FramePattern>,
}

enum FramePattern {
    Function(String),
    Object(String),
    Source {
        file: String,
        line: Option<u64>,
    },
    /// `...` matches any number of frames.
    Any,
}

/// A frame as a suppression sees it. An inlined call is a frame of its own.
enum NamedFrame {
    Allocator,
    Startup,
    Code { function: String, object: String, source: Option<(String, u64)> },
}

impl Suppressions {
    /// Adds a file's entries. An error is one line for the user.
    pub fn read(&mut self, path: &Path) -> Result<(), String> {
        let name = path.display();
        if path.metadata().is_ok_and(|file| file.len() > LARGEST_FILE) {
            return Err(format!(
                "{name} is larger than 16 MiB, so it is no list of suppressions; check its name"
            ));
        }
        let text = std::fs::read_to_string(path).map_err(|error| {
            format!("cannot read the suppressions in {name}: {error}; name a file of UTF-8 text")
        })?;
        self.parse(&text).map_err(|(line, cause)| format!("{name}, line {line}: {cause}"))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// An error has its line's number.
    fn parse(&mut self, text: &str) -> Result<(), (usize, String)> {
        let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
        let numbered = (1..).zip(lines.map(str::trim));
        let mut lines = numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        while let Some((start, line)) = lines.next() {
            if line != "{" {
                return Err((start, "a suppression must start with a line that has only {".to_owned()));
            }
            let mut body = Vec::new();
            loop {
                match lines.next() {
                    Some((_, "}")) => break,
                    Some(line) => body.push(line),
                    None => return Err((start, "this suppression is not closed; end it with }".to_owned())),
                }
            }
            let [_name, (_, tools_and_kind), rest @ ..] = &body[..] else {
                return Err((
                    start,
                    "a suppression needs a name, a kind such as Memcheck:Leak, and frames".to_owned(),
                ));
            };
            if let Some((tools, "Leak")) = tools_and_kind.split_once(':')
                && tools.split(',').any(|tool| tool == "Memcheck")
            {
                self.0.push(Suppression::parse(start, rest)?);
            }
        }
        Ok(())
    }

    /// The kinds of leak that are suppressed for a stack, whose innermost frame comes first.
    pub fn kinds_for(&self, stack: &[FrameId], is_announced: bool, frames: &Frames) -> BTreeSet<LeakKind> {
        // A block that the program has announced has no allocator's frame.
        let mut named = if is_announced { Vec::new() } else { vec![NamedFrame::Allocator] };
        for &frame in stack.iter().filter(|&&frame| frames.kind(frame).is_code()) {
            name_frame(frame, frames, &mut named);
        }
        let outermost = stack.iter().rfind(|&&frame| frames.kind(frame).is_code());
        if let Some("main" | BELOW_MAIN) = outermost.and_then(|&frame| frames.function(frame)) {
            named.extend([const { NamedFrame::Startup }; MOST_STARTUP_FRAMES]);
        }
        let matching = self.0.iter().filter(|suppression| suppression.matches(&named));
        matching.flat_map(|suppression| suppression.kinds.iter().copied()).collect()
    }
}

/// Leaves out a symbol's version. Valgrind refuses `clone3`, so its threads start in `clone`.
fn plain_name(name: &str) -> &str {
    match name.split('@').next().unwrap_or(name) {
        "clone3" | "__clone3" | "__clone" => "clone",
        plain => plain,
    }
}

fn name_frame(frame: FrameId, frames: &Frames, named: &mut Vec<NamedFrame>) {
    const UNKNOWN: &str = "???";
    let object =
        frames.object(frame).map_or(UNKNOWN.to_owned(), |object| object.path().display().to_string());
    let calls = frames.calls(frame);
    for (index, call) in calls.iter().enumerate() {
        // Suppressions have mangled names, but for inlined functions, which have no symbol.
        let is_inlined = index + 1 < calls.len();
        if !is_inlined && frames.function(frame) == Some(BELOW_MAIN) {
            return named.push(NamedFrame::Startup);
        }
        let function = if is_inlined { call.function.clone() } else { frames.symbol(frame) };
        named.push(NamedFrame::Code {
            function: plain_name(function.as_deref().unwrap_or(UNKNOWN)).to_owned(),
            object: object.clone(),
            source: call.source.as_ref().map(|source| (source.file.clone(), source.line)),
        });
    }
}

impl Suppression {
    fn parse(start: usize, lines: &[(usize, &str)]) -> Result<Self, (usize, String)> {
        let mut suppression = Self { kinds: LeakKind::ALL.into(), frames: Vec::new() };
        for &(number, line) in lines {
            if let Some(kinds) = line.strip_prefix("match-leak-kinds:") {
                suppression.kinds = LeakKind::parse_list(kinds.trim()).map_err(|cause| (number, cause))?;
            } else {
                suppression.frames.push(FramePattern::parse(line).map_err(|cause| (number, cause))?);
            }
        }
        if suppression.frames.is_empty() {
            return Err((start, "this suppression has no frame; add one such as fun:malloc".to_owned()));
        }
        Ok(suppression)
    }

    /// Whether its frames match the innermost ones of a stack.
    fn matches(&self, stack: &[NamedFrame]) -> bool {
        let is_any = |pattern: &FramePattern| matches!(pattern, FramePattern::Any);
        prefixes_matched(&self.frames, stack, is_any, FramePattern::matches).contains(&true)
    }
}

impl FramePattern {
    fn parse(line: &str) -> Result<Self, String> {
        match line.split_once(':') {
            None if line == "..." => Ok(Self::Any),
            Some(("fun", glob)) => Ok(Self::Function(plain_name(glob).to_owned())),
            Some(("obj", glob)) => Ok(Self::Object(glob.to_owned())),
            Some(("src", place)) => {
                let numbered =
                    place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
                let (file, line) = numbered.map_or((place, None), |(file, line)| (file, Some(line)));
                Ok(Self::Source { file: file.to_owned(), line })
            }
            _ => Err(format!("`{line}` is no frame; start it with fun:, obj: or src:, or write ...")),
        }
    }

    fn matches(&self, frame: &NamedFrame) -> bool {
        let fits = |glob: &str, text: &str| glob_matches(glob.as_bytes(), text.as_bytes());
        match (self, frame) {
            (Self::Any, _) => true,
            (Self::Function(glob), NamedFrame::Allocator) => {
                ALLOCATOR_FUNCTIONS.iter().any(|name| fits(glob, name))
            }
            // Systems keep Valgrind's files in different directories.
            (Self::Object(glob), NamedFrame::Allocator) => {
                glob.contains("vgpreload") || fits(glob, ALLOCATOR_OBJECT)
            }
            (Self::Source { file, .. }, NamedFrame::Allocator) => fits(file, "vg_replace_malloc.c"),
            (Self::Function(glob), NamedFrame::Startup) => {
                STARTUP_FUNCTIONS.iter().any(|name| fits(glob, name))
            }
            (Self::Object(glob), NamedFrame::Startup) => glob == "*" || glob.contains("libc"),
            (Self::Source { file, .. }, NamedFrame::Startup) => file.starts_with("libc"),
            (Self::Function(glob), NamedFrame::Code { function, .. }) => fits(glob, function),
            (Self::Object(glob), NamedFrame::Code { object, .. }) => fits(glob, object),
            (Self::Source { file, line }, NamedFrame::Code { source, .. }) => {
                source.as_ref().is_some_and(|(its_file, its_line)| {
                    fits(file, its_file) && line.is_none_or(|line| line == *its_line)
                })
            }
        }
    }
}
