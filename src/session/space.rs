//! What we keep for one address space, which is what one profile describes.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Program, Registers};

use super::log::Log;
use crate::cpu::{Action, Watcher};
use crate::heap::{Call, Caller, Heap, Helper};
use crate::options::Options;
use crate::profile::{Moment, Profile, SiteId};
use crate::stacks::{Cursor, Frames, Sites, Trimming};
use crate::symbols::{Module, Modules};

pub struct Space {
    /// The process that made it. A `vfork` child only borrows it.
    pub owner: Pid,
    /// What `%p` stands for.
    pub label: String,
    pub program: Program,
    pub is_forked: bool,
    pub modules: Modules,
    pub instructions: u64,
    /// The virtual time at which the program began.
    began: u64,
    /// `None` for a program that only runs.
    pub profiler: Option<Profiler>,
}

pub struct Profiler {
    pub heap: Heap,
    pub profile: Profile,
    sites: Sites,
    /// The functions still to be called at exit, last first.
    cleanups: Vec<Helper>,
}

impl Space {
    pub fn new(owner: Pid, label: String, program: Program, began: u64) -> Self {
        Self {
            owner,
            label,
            program,
            is_forked: false,
            modules: Modules::default(),
            instructions: 0,
            began,
            profiler: None,
        }
    }

    pub fn start_profiling(&mut self, options: &Options, trimming: Rc<Trimming>) {
        let cleanups = [
            (Helper::FreeLibcResources, options.run_libc_freeres),
            (Helper::FreeCxxResources, options.run_cxx_freeres),
        ];
        self.profiler = Some(Profiler {
            heap: Heap::new(options.alignment),
            profile: Profile::new(options.profile.clone()),
            sites: Sites::new(trimming),
            cleanups: cleanups
                .into_iter()
                .filter_map(|(helper, is_wanted)| is_wanted.then_some(helper))
                .collect(),
        });
    }

    pub fn fork(&self, owner: Pid, label: String) -> Self {
        let profiler = self.profiler.as_ref().map(|parent| Profiler {
            heap: parent.heap.clone(),
            profile: parent.profile.clone(),
            sites: parent.sites.fresh(),
            cleanups: parent.cleanups.clone(),
        });
        Self {
            owner,
            label,
            program: self.program.clone(),
            is_forked: true,
            modules: self.modules.clone(),
            profiler,
            ..*self
        }
    }

    pub fn command(&self) -> String {
        String::from_utf8_lossy(&self.program.arguments.join(&b' ')).into_owned()
    }

    /// Returns the new allocator entry points.
    pub fn add_code(&mut self, range: Range<Addr>, module: Module) -> Vec<Addr> {
        self.modules.insert(range.clone(), module);
        // A static program's libc calls its allocator by private names too, so it cannot be replaced.
        let profiler = self.profiler.as_mut().filter(|_| !self.program.is_static);
        profiler.map(|profiler| profiler.heap.entry_points.add(module, &range)).unwrap_or_default()
    }

    pub fn remove_code(&mut self, range: &Range<Addr>) {
        if self.modules.remove(range)
            && let Some(profiler) = &mut self.profiler
        {
            profiler.heap.entry_points.remove(range);
            profiler.sites = profiler.sites.fresh();
        }
    }

    /// The next function that frees a library's own blocks.
    pub fn next_cleanup(&mut self) -> Option<Addr> {
        let Profiler { cleanups, heap, .. } = self.profiler.as_mut()?;
        std::iter::from_fn(|| cleanups.pop()).find_map(|helper| heap.entry_points.helper(helper))
    }

    pub fn watcher<'a>(&'a mut self, now: u64, frames: &'a mut Frames, log: &'a mut Log) -> impl Watcher {
        let start = Moment { instructions: self.instructions, nanoseconds: now - self.began };
        Running { space: self, start, frames, log }
    }
}

/// A space during one turn of the CPU.
struct Running<'a> {
    space: &'a mut Space,
    start: Moment,
    frames: &'a mut Frames,
    log: &'a mut Log,
}

impl Watcher for Running<'_> {
    fn reached(&mut self, at: Addr, regs: &mut Registers, memory: &mut Memory, executed: u64) -> Action {
        let Space { profiler: Some(Profiler { heap, profile, sites, .. }), modules, .. } = self.space else {
            return Action::Proceed;
        };
        let caller = CallStack { sites, modules, frames: self.frames, log: self.log };
        heap.serve(at, Call { regs, memory, profile, now: self.start.after(executed), caller })
    }
}

struct CallStack<'a> {
    sites: &'a mut Sites,
    modules: &'a Modules,
    frames: &'a mut Frames,
    log: &'a mut Log,
}

impl Caller for CallStack<'_> {
    fn site(&mut self, regs: &Registers, memory: &Memory, profile: &mut Profile) -> Option<SiteId> {
        self.sites.of_call(Cursor::new(regs), memory, self.modules, self.frames, &mut profile.tree)
    }

    fn passed_invalid_pointer(&mut self, regs: &Registers, memory: &Memory, pointer: Addr) {
        let stack = self.frames.backtrace(self.modules, memory, Cursor::new(regs));
        if self.log.is_first_time(format!("{:?}", &stack[..stack.len().min(2)])) {
            self.log.always(&format!(
                "Warning: invalid or double free of {pointer}, which is no live block; it is ignored"
            ));
            self.log.backtrace(&stack, self.frames);
        }
    }
}
