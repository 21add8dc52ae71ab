//! The kernel's events: programs that start, processes that fork, and memory that comes and goes.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Backing, Event, Kernel, MappedFile, OwnFiles, PageChange, Pid, SpaceId};

use super::processes::Processes;
use super::records::Records;
use super::space::SpaceRecord;
use crate::cpu::Cpu;
use crate::heap::{ActingThread, Origin, Profiler, Scene};
use crate::stacks::Cursor;
use crate::symbols::Objects;

/// The current thread, if there is one.
pub(super) fn acting_thread(kernel: &mut Kernel) -> ActingThread {
    if !kernel.has_current_thread() {
        return ActingThread::NONE;
    }
    let (id, _) = kernel.current_ids();
    let (context, _) = kernel.running();
    ActingThread { id, pointer: Addr(context.fs_base) }
}

/// Who has just changed a space's pages: the current thread by a syscall, or else the kernel.
fn origin<'a>(kernel: &'a mut Kernel, space: &SpaceRecord) -> Origin<'a> {
    if !kernel.has_current_thread() || kernel.current_space() != space.id || space.instructions == 0 {
        return Origin::Kernel;
    }
    let (thread, _) = kernel.current_ids();
    let (context, memory) = kernel.running();
    Origin::Thread(thread, Cursor::new(&context.regs), memory)
}

/// Passes them on to the processes' records and profilers.
pub struct Events<'a> {
    pub kernel: &'a mut Kernel,
    pub cpu: &'a mut Cpu,
    pub processes: &'a mut Processes,
    pub objects: &'a mut Objects,
    pub records: &'static Records,
}

impl Events<'_> {
    pub fn handle(&mut self) {
        for event in self.kernel.take_events() {
            let now = self.kernel.now();
            match event {
                Event::Started { space, pid, program, previous } => {
                    let path = program.path.clone();
                    if self.processes.start(space, pid, program, previous, now) {
                        self.hide_files_of(path);
                    }
                }
                Event::Forked { parent, space, pid } => {
                    let (forking_thread, _) = self.kernel.current_ids();
                    self.processes.fork(parent, forking_thread, space, pid, self.kernel);
                }
                Event::ThreadEnded { space, thread } => {
                    self.tell_profiler(space, |profiler, _, scene| profiler.thread_ended(thread, scene))
                }
                Event::ThreadWoken { space, thread, waker } => self.on_woken(space, thread, waker),
                Event::ThreadYielded => {
                    let id = self.kernel.current_space();
                    self.tell_profiler(id, |profiler, _, scene| profiler.thread_yielded(scene.thread.id));
                }
                Event::ThreadStarted { thread, is_own_process } => {
                    // A harness must come to rest before its test's thread begins, however long it has run.
                    if self.records.options.analyses.suite.as_ref().is_some_and(|suite| !suite.switch.get()) {
                        self.kernel.renew_slice();
                    }
                    let context = self.kernel.context_of(thread).filter(|_| !is_own_process);
                    let id = self.kernel.current_space();
                    self.tell_profiler(id, |profiler, origin, scene| {
                        profiler.thread_started(thread, context.as_ref(), origin, scene)
                    });
                    let (starter, _) = self.kernel.current_ids();
                    self.on_woken(id, thread, Some((starter, Addr::NULL)));
                }
                Event::Dropped { space } => self.processes.drop_space(space, now),
                Event::Mapped { space, range, backing, code } => self.on_mapped(space, range, backing, code),
                Event::Unmapped { space, range } => self.on_unmapped(space, &range),
                Event::Warning(text) => self.records.log.warn_once(text),
                Event::HostWarning(text) => self.records.log.warn_once_of_host(text),
                Event::Note(text) => self.records.log.detail(&text),
                Event::Trace(text) => self.records.log.always(&text),
            }
        }
        self.handle_page_changes();
    }

    fn on_woken(&mut self, id: SpaceId, thread: Pid, waker: Option<(Pid, Addr)>) {
        let Some(profiler) = self.processes.profilers.get_mut(&id) else { return };
        let space = self.records.space(id);
        let scene = self.records.scene(&space, self.kernel.now());
        // Only the current process's stacks can be read.
        let waker = waker.filter(|_| self.kernel.current_space() == id);
        profiler.thread_woken(thread, waker, self.kernel.memory(), scene);
    }

    fn handle_page_changes(&mut self) {
        let records = self.records;
        let tree = records.whole_tree().map(|id| records.profile(id));
        for (id, change) in self.kernel.memory().take_page_changes() {
            match (change, &tree) {
                // The space that held it last may have gone.
                (PageChange::FrameFreed(frame), Some(tree)) => {
                    tree.account.free_frame(frame, tree.time_at(self.kernel.now()))
                }
                _ => self.tell_profiler(id, |profiler, origin, scene| {
                    profiler.page_changed(change, origin, scene)
                }),
            }
        }
        if let Some(tree) = tree {
            tree.account.settle_pages(self.kernel.memory());
        }
    }

    /// Gives an event to a space's profiler, if it has one.
    fn tell_profiler(&mut self, id: SpaceId, event: impl FnOnce(&mut Profiler, Origin, Scene)) {
        let Some(profiler) = self.processes.profilers.get_mut(&id) else { return };
        let space = self.records.space(id);
        let scene =
            Scene { thread: acting_thread(self.kernel), ..self.records.scene(&space, self.kernel.now()) };
        event(profiler, origin(self.kernel, &space), scene);
    }

    /// Files that are named after a program can only be kept out of the guest's listings once it is known.
    fn hide_files_of(&mut self, program: Vec<u8>) {
        if self.processes.programs_seen.contains(&program) {
            return;
        }
        let patterns = self.records.options.outputs().filter(|pattern| pattern.names_program());
        let files = patterns.map(|pattern| {
            let (directory, is_output) = pattern.directory_and_names(&program);
            OwnFiles { directory, matches: Rc::new(is_output) }
        });
        self.kernel.hide_new_files(&Vec::from_iter(files));
        self.processes.programs_seen.insert(program);
    }

    fn on_mapped(
        &mut self,
        id: SpaceId,
        range: Range<Addr>,
        backing: Option<Backing>,
        code: Option<(Rc<MappedFile>, u64)>,
    ) {
        let module = code.and_then(|(file, offset)| self.objects.module(file, offset, range.start));
        if let Some(module) = module
            && let Some(space) = self.records.spaces.borrow_mut().get_mut(&id)
        {
            space.modules.insert(range.clone(), module);
            if let Some(profile) = space.profile {
                self.records.profile_mut(profile).add_object(module.object);
            }
        }
        let mut watched = Vec::new();
        self.tell_profiler(id, |profiler, origin, scene| {
            if let Some(module) = module {
                watched = profiler.code_mapped(module, &range, scene);
            }
            profiler.pages_mapped(range, backing, origin, scene);
        });
        for address in watched {
            self.cpu.watch(self.kernel.memory(), address);
        }
    }

    fn on_unmapped(&mut self, id: SpaceId, range: &Range<Addr>) {
        let held_code =
            self.records.spaces.borrow_mut().get_mut(&id).is_some_and(|space| space.modules.remove(range));
        self.tell_profiler(id, |profiler, _, scene| {
            profiler.pages_unmapped(range, scene.now);
            if held_code {
                profiler.code_unmapped(range, scene);
            }
        });
    }
}
