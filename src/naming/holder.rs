//! Whom to charge for a stack's bytes: the function that the user would change. Every report asks here.

use std::rc::Rc;

use super::frame::{BELOW_THRESHOLD, FramePlace, ReportFrame, UNNAMED};
use super::library::{EXCEPTION_POOL_INITIALISER, is_named_like_a_runtime, is_programs_own_library};
use super::names::{FunctionPath, object_name};
use super::wrappers::MemoryRole;
use crate::profile::FrameKind;

const EXCEPTION_POOL: &str = "the C++ runtime's start-up pool for exceptions";
/// A function counts as part of a wrapper that calls it through fewer than this many others.
const DEEPEST_HELPER: usize = 3;
/// These start a program, a library or a thread, and so say nothing about its memory.
const STARTERS: [&str; 8] = [
    "(below main)",
    "__libc_start_call_main",
    "__libc_start_main",
    "_start",
    "call_init",
    "_dl_init",
    "start_thread",
    "clone",
];

pub struct Holder {
    pub frame: Rc<ReportFrame>,
    /// The frame's index in its stack.
    pub position: usize,
    /// The wrapper through which it got the memory.
    pub via: Option<Rc<str>>,
}

impl Holder {
    /// Its name, and its line if that is known.
    pub fn with_line(&self) -> String {
        with_line(&with_via(&self.frame.name, self.via.as_deref()), &self.frame)
    }

    /// `stack` starts with the innermost frame. Only a few frames beyond the holder are asked for.
    pub fn of(stack: impl IntoIterator<Item = Rc<ReportFrame>>) -> Self {
        let mut frames = Vec::new();
        let mut own = None;
        for (position, frame) in stack.into_iter().enumerate() {
            if frame.is_outer() {
                // A thread or a process holds only what has no code to hold it.
                if frames.is_empty() {
                    return Self { frame, position, via: None };
                }
                break;
            }
            if own.is_none() && frame.kind == FrameKind::Python && !frame.is_library {
                // Which of the interpreter's allocators served the line is of no interest.
                return Self { frame, position, via: None };
            }
            if frame.role.allocates_for_its_caller() {
                own = None;
            } else if own.is_none() && !frame.is_library && is_telling(&frame) {
                own = Some(position);
            }
            frames.push(frame);
            if own.is_some_and(|own| position >= own + DEEPEST_HELPER) {
                break;
            }
        }
        match own {
            Some(own) => Self::at(&frames, in_own_library(&frames, own).unwrap_or(own)),
            None => Self::without_named_own_code(&frames),
        }
    }

    fn at(frames: &[Rc<ReportFrame>], position: usize) -> Self {
        let frame = frames[position].clone();
        let via = via(&frame, &frames[..position]);
        Self { frame, position, via }
    }

    fn stand_in(name: &str) -> Self {
        Self { frame: Rc::new(ReportFrame::stand_in(name, name, true)), position: 0, via: None }
    }

    /// The program is stripped, or the stack has only library code.
    fn without_named_own_code(frames: &[Rc<ReportFrame>]) -> Self {
        if let Some(position) = frames.iter().position(|frame| frame.kind == FrameKind::Python) {
            return Self { frame: frames[position].clone(), position, via: None };
        }
        let first = after_wrappers(frames);
        if first == frames.len() {
            // `--depth` has cut the stack short of the wrapper's caller.
            return first
                .checked_sub(1)
                .map_or(Self::stand_in(UNNAMED), |position| Self::at(frames, position));
        }
        // Valgrind's stacks can end in words that are no addresses, and those lie in no object.
        let is_own = |frame: &ReportFrame| !frame.is_library && frame.place() != FramePlace::Unknown;
        let Some(own) = (first..frames.len()).find(|&position| is_own(&frames[position])) else {
            return Self::under_false_wrapper(frames).unwrap_or_else(|| Self::in_library_code(frames, first));
        };
        if let Some(position) = in_own_library(frames, own) {
            return Self::at(frames, position);
        }
        // In a stripped program, the library function that it called says more.
        if let Some(callee) = (first..own).rfind(|&position| is_telling(&frames[position])) {
            return Self::at(frames, callee);
        }
        Self::initialiser(frames).unwrap_or_else(|| Self::at(frames, own))
    }

    /// A function of the user's that only library code calls, such as a thread's, wraps nothing whatever its name.
    fn under_false_wrapper(frames: &[Rc<ReportFrame>]) -> Option<Self> {
        // The callers that a massif.out has collapsed may well be the user's.
        if &*frames.last()?.name == BELOW_THRESHOLD {
            return None;
        }
        let outermost =
            frames.iter().rposition(|frame| !frame.is_library && frame.role == MemoryRole::Wrapper)?;
        let mut callees = after_wrappers(&frames[..outermost])..outermost;
        let own = callees.find(|&position| !frames[position].is_library && is_telling(&frames[position]));
        Some(Self::at(frames, own.unwrap_or(outermost)))
    }

    /// `first` is the position of the innermost frame beyond the wrappers.
    fn in_library_code(frames: &[Rc<ReportFrame>], first: usize) -> Self {
        if is_exception_pool(&frames[first..]) {
            return Self::stand_in(EXCEPTION_POOL);
        }
        let mut first_named = None;
        for (position, frame) in frames.iter().enumerate().skip(first) {
            if is_starter(frame) {
                break;
            }
            if is_telling(frame) {
                // A library's own function says more than the container or the C function that it used.
                if !is_named_like_a_runtime(&FunctionPath::of(&frame.name)) {
                    return Self::at(frames, position);
                }
                first_named.get_or_insert(position);
            }
        }
        Self::initialiser(frames).unwrap_or_else(|| Self::at(frames, first_named.unwrap_or(first)))
    }

    /// Names an object's unnamed code for what it is, if it ran when the object was loaded.
    fn initialiser(frames: &[Rc<ReportFrame>]) -> Option<Self> {
        let loader = frames.iter().position(|frame| frame.is_library && &*frame.name == "call_init")?;
        let initialiser = frames[..loader].last()?;
        match initialiser.place() {
            FramePlace::Object(path) if !initialiser.is_named() => {
                Some(Self::stand_in(&format!("the static initialisers of {}", object_name(path))))
            }
            _ => None,
        }
    }
}

/// The position of the innermost frame beyond all wrappers.
fn after_wrappers(frames: &[Rc<ReportFrame>]) -> usize {
    frames.iter().rposition(|frame| frame.role != MemoryRole::Ordinary).map_or(0, |position| position + 1)
}

/// An installed program may only start its own library, whose innermost function is then the one to change. `own` is
/// the position of the program's innermost frame. If that has a source line, it says more than a guess from names.
fn in_own_library(frames: &[Rc<ReportFrame>], own: usize) -> Option<usize> {
    let FramePlace::Object(program) = frames[own].place() else { return None };
    (after_wrappers(&frames[..own])..own).find(|&position| {
        let frame = &frames[position];
        frame.object().is_some_and(|library| library != program && is_programs_own_library(program, library))
            && is_telling(frame)
            && !is_named_like_a_runtime(&FunctionPath::of(&frame.name))
    })
}

/// A stack's holder with its line, and then its nearest callers.
pub fn call_chain(stack: &[Rc<ReportFrame>]) -> String {
    const CALLERS_SHOWN: usize = 3;
    let holder = Holder::of(stack.iter().cloned());
    let mut text = holder.with_line();
    for caller in stack.iter().skip(holder.position + 1).take(CALLERS_SHOWN) {
        text += &format!(" <- {}", caller.name);
    }
    text
}

/// A name for a frame, and the frame's line if that is known.
pub fn with_line(name: &str, frame: &ReportFrame) -> String {
    match frame.place() {
        FramePlace::Line(file, line) => format!("{name} ({file}:{line})"),
        _ => name.to_owned(),
    }
}

/// A holder's name as reports show it.
pub fn with_via(name: &str, via: Option<&str>) -> String {
    match via {
        Some(via) => format!("{name} via {via}"),
        None => name.to_owned(),
    }
}

/// Whether a frame's name tells the reader what its memory is for.
fn is_telling(frame: &ReportFrame) -> bool {
    let is_a_function = frame.is_named() && &*frame.name != BELOW_THRESHOLD;
    is_a_function && frame.role == MemoryRole::Ordinary && !is_starter(frame)
}

fn is_starter(frame: &ReportFrame) -> bool {
    // `_start` is linked into the program. The others' names are free for the user's own functions.
    STARTERS.contains(&&*frame.name) && (frame.is_library || &*frame.name == "_start")
}

/// What is worth a mention among the functions that a holder called, of which the last is the one that it
/// called itself.
fn via(holder: &ReportFrame, callees: &[Rc<ReportFrame>]) -> Option<Rc<str>> {
    let nearest = callees.iter().rposition(|frame| frame.is_named())?;
    let function = FunctionPath::of(&callees[nearest].name);
    let passed_unnamed_own_code = callees[nearest + 1..].iter().any(|frame| !frame.is_library);
    let has_no_line = !holder.is_library && !matches!(holder.place(), FramePlace::Line(..));
    let is_call_unknown = passed_unnamed_own_code || has_no_line;
    match callees[nearest].role {
        MemoryRole::Filler(name) => Some(name.into()),
        MemoryRole::Wrapper => Some(function.path.into()),
        // With no line to show which call it was, the name of the library function does.
        MemoryRole::Ordinary if is_call_unknown && !is_named_like_a_runtime(&function) => {
            Some(function.path.into())
        }
        MemoryRole::Ordinary | MemoryRole::Allocator => None,
    }
}

/// libstdc++ allocates it before `main`, in a function that usually has no symbol.
fn is_exception_pool(frames: &[Rc<ReportFrame>]) -> bool {
    if frames.iter().any(|frame| &*frame.name == EXCEPTION_POOL_INITIALISER) {
        return true;
    }
    let is_at_start_up =
        frames.iter().any(|frame| &*frame.name == "_dl_init" || is_placed_in(frame, "ld-linux"));
    is_at_start_up && (is_placed_in(&frames[0], "libstdc++") || is_placed_in(&frames[0], "eh_alloc"))
}

fn is_placed_in(frame: &ReportFrame, part_of_path: &str) -> bool {
    match frame.place() {
        FramePlace::Line(path, _) | FramePlace::Object(path) => path.contains(part_of_path),
        FramePlace::Unknown => false,
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::FrameFacts;
    use super::*;

    /// Frames are separated by spaces, innermost first. Those that start with `lib:` are in a system library.
    fn charged(stack: &str) -> String {
        charged_in("/opt/shell", "/usr/lib/libdb.so", stack)
    }

    fn charged_in(program: &str, library: &str, stack: &str) -> String {
        let frames = stack.split_whitespace().map(|word| {
            let in_library = word.strip_prefix("lib:");
            Rc::new(ReportFrame::new(FrameFacts {
                symbol: Some(in_library.unwrap_or(word)),
                object: Some(if in_library.is_some() { library } else { program }),
                is_library: in_library.is_some(),
                ..FrameFacts::default()
            }))
        });
        let holder = Holder::of(frames);
        with_via(&holder.frame.name, holder.via.as_deref())
    }

    #[test]
    fn a_wrapper_and_its_helpers_are_stepped_past() {
        assert_eq!(charged("xmalloc xstrdup load main"), "load via xstrdup");
        assert_eq!(charged("new_arena refill palloc load main"), "load via palloc");
        assert_eq!(charged("lib:g_malloc lib:g_list_append load main"), "load via g_list_append");
        assert_eq!(charged("finaliser a b c xmalloc main"), "finaliser");
        assert_eq!(charged("xmalloc"), "xmalloc");
        assert_eq!(charged(""), "???");
    }

    #[test]
    fn a_function_that_only_library_code_calls_is_no_wrapper() {
        assert_eq!(charged("take run_with_malloc lib:invoke lib:start_thread"), "take");
        assert_eq!(charged("xmalloc run_with_malloc lib:start_thread"), "run_with_malloc via xmalloc");
        assert_eq!(charged("my_zalloc lib:deflate main"), "main via deflate");
    }

    #[test]
    fn an_installed_program_is_its_own_library() {
        for (program, library, holder) in [
            ("/usr/bin/fetcher", "/usr/lib/libfetch.so.1", "grow"),
            ("/usr/bin/apt-get", "/usr/lib/libapt-pkg.so.6", "grow"),
            ("/usr/bin/mail", "/usr/lib/mail/libcore.so", "grow"),
            ("/usr/bin/fetcher", "/usr/lib/libtoolkit.so.4", "tick"),
            ("/usr/bin/make", "/usr/lib/libm.so.6", "tick"),
            ("/usr/src/app/fetcher", "/usr/lib/libfetch.so.1", "tick"),
            ("/home/me/fetcher", "/usr/lib/libfetch.so.1", "tick"),
        ] {
            assert_eq!(
                charged_in(program, library, "lib:std::fill lib:grow lib:tick ???"),
                holder,
                "{library}"
            );
        }
        assert_eq!(
            charged_in("/usr/bin/fetcher", "/usr/lib/libfetch.so.1", "lib:grow lib:tick main"),
            "grow"
        );
    }

    #[test]
    fn an_installed_programs_source_line_keeps_its_bytes() {
        let library =
            FrameFacts { object: Some("/usr/lib/libfetch.so.1"), is_library: true, ..FrameFacts::default() };
        let program = FrameFacts { object: Some("/usr/bin/fetcher"), ..FrameFacts::default() };
        let stack = [
            FrameFacts { symbol: Some("grow"), ..library },
            FrameFacts { symbol: Some("load"), file_and_line: Some(("a.c", 3)), ..program },
        ];
        assert_eq!(&*Holder::of(stack.map(ReportFrame::new).map(Rc::new)).frame.name, "load");
    }

    #[test]
    fn a_named_frame_is_preferred() {
        assert_eq!(charged("??? palloc0 ??? load main"), "load via palloc0");
        assert_eq!(charged("lib:grow lib:step ??? main"), "main via step");
        assert_eq!(charged("lib:??? lib:g_malloc lib:??? lib:parse lib:start_thread"), "parse via g_malloc");
        assert_eq!(charged("lib:__new_exitfn lib:register lib:???"), "register");
        assert_eq!(charged("lib:??? lib:start_thread lib:clone3"), "??? (in libdb)");
        assert_eq!(charged("lib:??? lib:call_init lib:_dl_start"), "the static initialisers of libdb");
    }

    #[test]
    fn a_stripped_program_is_represented_by_the_function_it_called() {
        assert_eq!(charged("lib:grow lib:step ??? lib:__libc_start_main _start"), "step");
        assert_eq!(charged("lib:grow lib:step main"), "main via step");
        assert_eq!(charged("lib:__memset_avx2 ??? ???"), "??? (in shell) via memset");
    }
}
