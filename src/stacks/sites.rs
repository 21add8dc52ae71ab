//! From the registers at an allocation to its site in the profile.
//!
//! Raw stacks are interned in a prefix tree, innermost frame first. Each node holds the rule for the next
//! step and remembers where that step last led, so a stack seen before costs a few loads per frame. Names
//! are only consulted when a node is made.

use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory};
use rustc_hash::FxHashMap;

use super::frames::{BELOW_MAIN, Frames};
use super::unwind::{Cursor, Rule, Stack};
use crate::profile::{CallTree, FrameId, SiteId};
use crate::symbols::Modules;

/// How far past `depth` Massif looks, for allocation functions to drop and for `main`.
const EXTRA_FRAMES: usize = 49;

const ALLOCATION_FUNCTIONS: [&str; 9] = [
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

/// `--depth`, `--alloc-fn` and `--ignore-fn`.
pub struct Trimming {
    pub depth: usize,
    pub allocation_functions: Vec<String>,
    pub ignored_functions: Vec<String>,
    /// Whether even the built-in allocation functions stay.
    pub keeps_all: bool,
}

impl Trimming {
    /// Trims only at `main`, and at the greatest depth.
    pub fn least() -> Self {
        Self { depth: 200, allocation_functions: Vec::new(), ignored_functions: Vec::new(), keeps_all: true }
    }

    fn is_allocation_function(&self, name: &str) -> bool {
        let parameters = name
            .strip_prefix("operator new(unsigned long")
            .or(name.strip_prefix("operator new[](unsigned long"));
        let parameters = parameters.map(|rest| rest.strip_prefix(", std::align_val_t").unwrap_or(rest));
        matches!(parameters, Some(")" | ", std::nothrow_t const&)"))
            || ALLOCATION_FUNCTIONS.contains(&name)
            || self.allocation_functions.iter().any(|listed| listed == name)
    }

    /// A frame is dropped only if every function in it, inlined or real, is an allocation function.
    fn drops(&self, frames: &Frames, frame: FrameId) -> bool {
        let is_listed = |name: Option<&str>| name.is_some_and(|name| self.is_allocation_function(name));
        !self.keeps_all
            && is_listed(frames.function(frame))
            && frames.calls(frame).iter().all(|call| is_listed(call.function.as_deref()))
    }

    /// Whether the first function that has a name and is no allocation function is to be ignored.
    fn ignores(&self, frames: &Frames, kept: &[FrameId]) -> bool {
        let calls =
            kept.iter().filter(|_| !self.ignored_functions.is_empty()).flat_map(|&frame| frames.calls(frame));
        let first =
            calls.filter_map(|call| call.function.as_ref()).find(|name| !self.is_allocation_function(name));
        first.is_some_and(|name| self.ignored_functions.contains(name))
    }

    /// The frames that go into the profile, or `None` for a stack to ignore.
    fn apply<'a>(&self, frames: &Frames, stack: &'a [FrameId]) -> Option<&'a [FrameId]> {
        let first = stack.iter().position(|&frame| !self.drops(frames, frame))?;
        let is = |name| move |frame: &FrameId| frames.function(*frame) == Some(name);
        let last = stack.iter().rposition(is("main")).or_else(|| stack.iter().position(is(BELOW_MAIN)));
        let last = last.filter(|_| frames.trims_at_main()).unwrap_or(stack.len() - 1);
        (!self.ignores(frames, &stack[first..]))
            .then(|| &stack[first..=last.clamp(first, first + self.depth - 1)])
    }
}

#[derive(Clone, Copy)]
enum Outcome {
    NotYetKnown,
    Ignored,
    Site(SiteId),
}

struct Node {
    /// The caller's address last time, and its node. The root's index stands for none.
    recent_caller: (Addr, u32),
    rule: Rule,
    /// For a stack that ends here.
    outcome: Outcome,
    parent: u32,
    frame: FrameId,
    length: u8,
    /// The frames so far that are not leading allocation functions.
    kept: u8,
    /// Whether a frame so far is `main` or below it, so that frames further out may matter.
    nears_start: bool,
}

/// A cache, valid for one process until its code changes.
pub struct Sites {
    trimming: Rc<Trimming>,
    nodes: Vec<Node>,
    callers: FxHashMap<(u32, Addr), u32>,
}

impl Sites {
    pub fn new(trimming: Rc<Trimming>) -> Self {
        let root = Node {
            recent_caller: (Addr::NULL, 0),
            rule: Rule::AT_ENTRY,
            outcome: Outcome::Ignored,
            parent: 0,
            frame: FrameId(0),
            length: 0,
            kept: 0,
            nears_start: false,
        };
        Self { trimming, nodes: vec![root], callers: FxHashMap::default() }
    }

    /// An empty cache with the same settings.
    pub fn fresh(&self) -> Self {
        Self::new(self.trimming.clone())
    }

    /// The site of the stack whose innermost frame is at `cursor`. `None` if it is ignored.
    pub fn find(
        &mut self,
        mut cursor: Cursor,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let (mut stack, mut index) = (Stack::new(memory), 0);
        loop {
            index = match self.nodes[index as usize].recent_caller {
                (address, next) if address == cursor.at && next != 0 => next,
                _ => self.caller(index, cursor.at, memory, modules, frames),
            };
            let Some(caller) = cursor.caller(self.nodes[index as usize].rule, &mut stack) else { break };
            cursor = caller;
        }
        if let Outcome::NotYetKnown = self.nodes[index as usize].outcome {
            self.nodes[index as usize].outcome = self.decide(index, frames, tree);
        }
        if let Outcome::Site(site) = self.nodes[index as usize].outcome { Some(site) } else { None }
    }

    fn caller(
        &mut self,
        parent: u32,
        address: Addr,
        memory: &Memory,
        modules: &Modules,
        frames: &mut Frames,
    ) -> u32 {
        let index = *self.callers.entry((parent, address)).or_insert_with(|| {
            let (inner, trimming) = (&self.nodes[parent as usize], &self.trimming);
            let (frame, rule) = frames.step(modules, memory, address, inner.rule);
            let (length, kept) =
                (inner.length + 1, inner.kept + u8::from(inner.kept > 0 || !trimming.drops(frames, frame)));
            let nears_start =
                inner.nears_start || matches!(frames.function(frame), Some("main" | BELOW_MAIN));
            let is_enough =
                usize::from(kept) >= trimming.depth && !nears_start && trimming.ignored_functions.is_empty();
            let rule = if is_enough || usize::from(length) == trimming.depth + EXTRA_FRAMES {
                Rule::Outermost
            } else {
                rule
            };
            let (recent_caller, outcome) = ((Addr::NULL, 0), Outcome::NotYetKnown);
            self.nodes.push(Node { recent_caller, rule, outcome, parent, frame, length, kept, nears_start });
            self.nodes.len() as u32 - 1
        });
        self.nodes[parent as usize].recent_caller = (address, index);
        index
    }

    #[cold]
    fn decide(&self, last: u32, frames: &Frames, tree: &mut CallTree) -> Outcome {
        let inwards = std::iter::successors(Some(&self.nodes[last as usize]), |node| {
            Some(&self.nodes[node.parent as usize])
        });
        let mut stack: Vec<FrameId> =
            inwards.take_while(|node| node.length > 0).map(|node| node.frame).collect();
        stack.reverse();
        self.trimming.apply(frames, &stack).map_or(Outcome::Ignored, |kept| Outcome::Site(tree.intern(kept)))
    }
}
