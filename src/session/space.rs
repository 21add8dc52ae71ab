//! What we keep for one address space, which is what one profile describes.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, PageChange, Pid, Program};

use crate::heap::{Books, EntryPoints, Helper, Observer, Pages, Recorder, Replacement, Requests, StackUsage};
use crate::options::Options;
use crate::profile::{LiveProfile, Measure, ProgramTime, SiteId};
use crate::stacks::{Cursor, Frames, Trimming};
use crate::symbols::{Module, Modules, Object};

#[derive(Clone)]
pub struct Space {
    /// The process that made it. A `vfork` child only borrows it.
    pub owner: Pid,
    /// What `%p` stands for, and the last number that `%n` gave.
    pub label: String,
    pub names_counted: u32,
    pub program: Program,
    pub is_forked: bool,
    pub modules: Modules,
    /// Everything that it has ever had mapped as code, in order.
    pub objects: Vec<&'static Object>,
    pub instructions: u64,
    /// The virtual time at which the program began.
    began: u64,
    /// `None` for a program that only runs.
    pub profiler: Option<Box<Profiler>>,
}

#[derive(Clone)]
pub struct Profiler {
    pub books: Books,
    pub entry_points: EntryPoints,
    pub replacement: Replacement,
    pub observer: Observer,
    pub requests: Requests,
    pub stack_usage: StackUsage,
    pages: Pages,
    /// The functions still to be called at exit, last first.
    cleanups: Vec<Helper>,
}

/// Where a page was mapped or touched from. `None` is the kernel, as when it loads a program.
pub type Origin<'a> = Option<(Cursor, &'a Memory)>;

impl Space {
    pub fn new(owner: Pid, label: String, program: Program, began: u64) -> Self {
        let (modules, objects, profiler) = Default::default();
        Self {
            owner,
            label,
            names_counted: 0,
            program,
            is_forked: false,
            modules,
            objects,
            instructions: 0,
            began,
            profiler,
        }
    }

    pub fn start_profiling(&mut self, options: &Options, trimming: Rc<Trimming>) {
        let cleanups = [
            (Helper::FreeLibcResources, options.run_libc_freeres),
            (Helper::FreeCxxResources, options.run_cxx_freeres),
        ];
        self.profiler = Some(Box::new(Profiler {
            books: Books::new(LiveProfile::new(options.profile.clone()), trimming, options.xtree),
            entry_points: EntryPoints::default(),
            replacement: Replacement::new(options.alignment, options.zero_size_realloc_frees),
            observer: Observer::default(),
            requests: Requests::default(),
            stack_usage: StackUsage::default(),
            pages: Pages::default(),
            cleanups: cleanups
                .into_iter()
                .filter_map(|(helper, is_wanted)| is_wanted.then_some(helper))
                .collect(),
        }));
    }

    /// `thread` is the one that forked.
    pub fn fork(&self, thread: Pid, owner: Pid, label: String) -> Self {
        let mut child = Self { owner, label, is_forked: true, ..self.clone() };
        child.profiler.iter_mut().for_each(|profiler| profiler.stack_usage.rename(thread, owner));
        child
    }

    pub fn command(&self) -> String {
        String::from_utf8_lossy(&self.program.arguments.join(&b' ')).into_owned()
    }

    /// `time` is the kernel's.
    pub fn time_at(&self, time: u64) -> ProgramTime {
        ProgramTime { instructions: self.instructions, nanoseconds: time - self.began }
    }

    /// Returns the new allocator entry points.
    pub fn add_code(&mut self, range: Range<Addr>, module: Module, options: &Options) -> Vec<Addr> {
        self.modules.insert(range.clone(), module);
        if !self.objects.iter().any(|&known| std::ptr::eq(known, module.object)) {
            self.objects.push(module.object);
        }
        let selection = Some(&options.allocators).filter(|_| options.profile.measure == Measure::Blocks);
        let add = |profiler: &mut Box<Profiler>| {
            profiler.entry_points.add(module, &range, selection, self.program.is_static)
        };
        self.profiler.as_mut().map(add).unwrap_or_default()
    }

    fn site_of(
        &mut self,
        origin: Origin,
        now: ProgramTime,
        frames: &mut Frames,
    ) -> Option<(&mut Profiler, SiteId)> {
        let profiler = self.profiler.as_mut()?;
        let (books, modules) = (&mut profiler.books, &self.modules);
        let site = match origin {
            Some((from, memory)) => {
                Recorder { books, frames, modules, now, from, is_nested: false }.site(memory)
            }
            None => books.profile.tree.intern(&[frames.intern(modules, Addr::NULL)]),
        };
        Some((profiler, site))
    }

    pub fn count_mapping(
        &mut self,
        range: Range<Addr>,
        origin: Origin,
        now: ProgramTime,
        frames: &mut Frames,
    ) {
        if let Some((profiler, site)) = self.site_of(origin, now, frames) {
            profiler.pages.map(&mut profiler.books.profile, now, range, site);
        }
    }

    pub fn count_page_change(
        &mut self,
        change: PageChange,
        origin: Origin,
        now: ProgramTime,
        frames: &mut Frames,
    ) {
        let is_touch = matches!(change, PageChange::Touched(_));
        let found = if is_touch {
            self.site_of(origin, now, frames)
        } else {
            self.profiler.as_deref_mut().zip(Some(SiteId::ROOT))
        };
        if let Some((profiler, site)) = found {
            profiler.pages.change(&mut profiler.books.profile, now, change, site);
        }
    }

    pub fn unmap(&mut self, range: &Range<Addr>, now: ProgramTime) {
        let held_code = self.modules.remove(range);
        let Some(profiler) = &mut self.profiler else { return };
        profiler.pages.unmap(&mut profiler.books.profile, now, range);
        if held_code {
            profiler.entry_points.remove(range);
            profiler.observer.forget_returns();
            profiler.books.forget_stacks();
        }
    }

    /// The next function that frees a library's own blocks.
    pub fn next_cleanup(&mut self) -> Option<Addr> {
        let Profiler { cleanups, entry_points, .. } = self.profiler.as_deref_mut()?;
        std::iter::from_fn(|| cleanups.pop()).find_map(|helper| entry_points.helper(helper))
    }
}
