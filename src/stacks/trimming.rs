//! Massif's rules for which frames of a stack go into the profile. `Sites` applies them once to each stack.

use std::borrow::Cow;

use super::frames::{BELOW_MAIN, Frames};
use crate::profile::FrameId;

pub const GREATEST_DEPTH: usize = 200;

const C_ALLOCATION_FUNCTIONS: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "memalign",
    "posix_memalign",
    "valloc",
    "aligned_alloc",
    "__builtin_new",
    "__builtin_vec_new",
];

/// Gives those of a stack's frames that are to be kept, or `None` to ignore it.
pub type StackCut = fn(&Frames, &[FrameId]) -> Option<Vec<FrameId>>;

/// `--depth`, `--alloc-fn` and `--ignore-fn`.
pub struct Trimming {
    pub depth: usize,
    pub allocation_functions: Vec<String>,
    pub ignored_functions: Vec<String>,
    /// Whether even the built-in allocation functions stay.
    pub keeps_all: bool,
    pub cut: Option<StackCut>,
}

/// Whether it is one of the standard forms of `new` and `new[]`.
fn is_operator_new(name: &str) -> bool {
    let starts = ["operator new(unsigned long", "operator new[](unsigned long"];
    let Some(rest) = starts.iter().find_map(|start| name.strip_prefix(start)) else { return false };
    let rest = rest.strip_prefix(", std::align_val_t").unwrap_or(rest);
    matches!(rest, ")" | ", std::nothrow_t const&)")
}

fn is_built_in(name: &str) -> bool {
    is_operator_new(name) || C_ALLOCATION_FUNCTIONS.contains(&name)
}

/// Whether `name` is the function that the user meant by `given`, but with its path or its parameters.
fn is_longer_form(name: &str, given: &str) -> bool {
    let given = given.split('(').next().unwrap_or(given);
    name.match_indices(given).any(|(start, _)| {
        let before = &name[..start];
        let after = &name[start + given.len()..];
        (before.is_empty() || before.ends_with([':', '.', ' ']))
            && (after.is_empty() || after.starts_with(['(', '<', '.', '@']))
    })
}

/// The warning for a function that an option names, unless some frame has that name.
fn warning_unless_seen(option: &str, given: &str, frames: &Frames) -> Option<String> {
    // Real functions are tried first, because they need no debug information.
    if frames.all().any(|frame| frames.function(frame) == Some(given)) {
        return None;
    }
    let mut likely = None;
    for call in frames.all().flat_map(|frame| frames.calls(frame)) {
        let Some(name) = call.function.as_deref() else { continue };
        if name == given {
            return None;
        }
        let whole_name = call.whole_name.as_deref().unwrap_or(name);
        if likely.is_none() && is_longer_form(whole_name, given) {
            likely = Some(name);
        }
    }
    let cure = match likely {
        Some(name) => format!("did you mean '{name}'?"),
        None => "give a name exactly as massif.out shows it, with no wildcards".to_owned(),
    };
    Some(format!("{option}={given} matched no function in any call stack; {cure}"))
}

impl Trimming {
    /// Trims only at `main`, and at the greatest depth.
    pub fn least() -> Self {
        Self {
            depth: GREATEST_DEPTH,
            allocation_functions: Vec::new(),
            ignored_functions: Vec::new(),
            keeps_all: true,
            cut: None,
        }
    }

    /// A warning for each `--alloc-fn` and `--ignore-fn` that has named no frame in the whole run.
    pub fn unmatched(&self, frames: &Frames) -> Vec<String> {
        let mut warnings = Vec::new();
        // The allocator's own entry point is never a frame, and naming it does no harm.
        for name in self.allocation_functions.iter().filter(|name| !is_built_in(name)) {
            warnings.extend(warning_unless_seen("--alloc-fn", name, frames));
        }
        for name in &self.ignored_functions {
            warnings.extend(warning_unless_seen("--ignore-fn", name, frames));
        }
        warnings
    }

    fn is_allocation_function(&self, name: &str) -> bool {
        is_built_in(name) || self.allocation_functions.iter().any(|listed| listed == name)
    }

    /// A frame is dropped only if every function in it, inlined or real, is an allocation function.
    pub(super) fn drops(&self, frames: &Frames, frame: FrameId) -> bool {
        let is_listed = |name: Option<&str>| name.is_some_and(|name| self.is_allocation_function(name));
        // The real function is tested first, because that needs no debug information.
        !self.keeps_all
            && is_listed(frames.function(frame))
            && frames.calls(frame).iter().all(|call| is_listed(call.function.as_deref()))
    }

    /// Whether the first function that has a name and is no allocation function is to be ignored.
    fn ignores(&self, frames: &Frames, stack: &[FrameId]) -> bool {
        if self.ignored_functions.is_empty() {
            return false;
        }
        for call in stack.iter().flat_map(|&frame| frames.calls(frame)) {
            if let Some(name) = &call.function
                && !self.is_allocation_function(name)
            {
                return self.ignored_functions.contains(name);
            }
        }
        false
    }

    /// The frames that go into the profile, or `None` for a stack to ignore.
    pub(super) fn apply<'a>(&self, frames: &Frames, stack: &'a [FrameId]) -> Option<Cow<'a, [FrameId]>> {
        let first = stack.iter().position(|&frame| !self.drops(frames, frame))?;
        if self.ignores(frames, &stack[first..]) {
            return None;
        }
        let last = last_shown(frames, stack).clamp(first, first + self.depth - 1);
        match self.cut {
            Some(cut) => cut(frames, &stack[first..=last]).map(Cow::Owned),
            None => Some(Cow::Borrowed(&stack[first..=last])),
        }
    }
}

/// Where a stack ends if `--depth` allows: at its outermost `main`, or else at the code that would call one.
fn last_shown(frames: &Frames, stack: &[FrameId]) -> usize {
    let outermost = stack.len() - 1;
    if !frames.trims_at_main() {
        return outermost;
    }
    let main = stack.iter().rposition(|&frame| frames.native_function(frame) == Some("main"));
    let below_main = stack.iter().position(|&frame| frames.native_function(frame) == Some(BELOW_MAIN));
    main.or(below_main).unwrap_or(outermost)
}
