//! The kernel's events: programs that start, processes that fork, and memory that comes and goes.

use std::ops::Range;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Backing, Event, Kernel, MappedFile, PageChange, Pid, Program, SpaceId};

use super::Session;
use super::space::SpaceRecord;
use crate::glob::glob_matches;
use crate::heap::{ActingThread, Origin, Profiler, Scene};
use crate::stacks::Cursor;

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

fn any_matches(globs: &[String], text: &[u8]) -> bool {
    globs.iter().any(|glob| glob_matches(glob.as_bytes(), text))
}

impl Session {
    pub(super) fn handle_events(&mut self) {
        self.records.set_tree_clock(self.kernel.now(), None);
        for event in self.kernel.take_events() {
            match event {
                Event::Started { space, pid, program, previous } => {
                    self.on_started(space, pid, program, previous)
                }
                Event::Forked { parent, space, pid } => self.on_forked(parent, space, pid),
                Event::ThreadStarted { thread } => self.on_thread_started(thread),
                Event::Dropped { space } => self.on_dropped(space),
                Event::Mapped { space, range, backing, code } => self.on_mapped(space, range, backing, code),
                Event::Unmapped { space, range } => self.on_unmapped(space, &range),
                Event::Warning(text) => self.records.log.warn_once(text),
                Event::Note(text) => self.records.log.detail(&text),
                Event::Trace(text) => self.records.log.always(&text),
            }
        }
        for (id, change) in self.kernel.memory().take_page_changes() {
            self.on_page_changed(id, change);
        }
    }

    fn on_started(&mut self, id: SpaceId, pid: Pid, program: Program, previous: Option<SpaceId>) {
        let is_profiled = match previous {
            Some(previous) => self.profilers.contains_key(&previous) && self.follows(&program),
            None => true,
        };
        let mut space = SpaceRecord::new(id, pid, self.label(pid), program, self.kernel.now());
        space.names_counted.set(self.records.log.names_counted());
        if let Some(previous) = previous {
            self.warn_of_lost_profile(previous, &space);
        }
        if is_profiled {
            self.records.log.detail(&format!("Profiling process {}: {}", space.label, space.command()));
            self.hide_files_of(&space.program);
            let profiler = Profiler::new(self.profiler_settings.clone(), &space.program);
            self.attach(profiler, &mut space);
        }
        self.records.spaces.borrow_mut().insert(id, space);
    }

    /// Files that are named after a program can only be kept out of the guest's listings once it is known.
    fn hide_files_of(&mut self, program: &Program) {
        if !self.programs_seen.insert(program.path.clone()) {
            return;
        }
        for pattern in self.records.options.outputs().filter(|pattern| pattern.names_program()) {
            let (directory, is_output) = pattern.directory_and_names(&program.path);
            self.kernel.hide_new_file(&directory, is_output);
        }
    }

    /// Whether profiling goes on into a program that a profiled one execs.
    fn follows(&self, program: &Program) -> bool {
        let options = &self.records.options;
        let mut arguments = program.arguments.iter().skip(1);
        options.trace_children
            && !any_matches(&options.skipped_children, &program.path)
            && !arguments.any(|argument| any_matches(&options.skipped_children_by_argument, argument))
    }

    /// A wrapper script that ends in `exec` leaves no profile, which users do not expect.
    fn warn_of_lost_profile(&mut self, previous: SpaceId, next: &SpaceRecord) {
        if self.records.options.trace_children || !self.profilers.contains_key(&previous) {
            return;
        }
        let previous = self.records.space(previous);
        if previous.owner == next.owner && !previous.is_forked {
            self.first_exec_was_untraced = true;
            self.records.log.warn_once(format!(
                "the program replaced itself with {}, so there is no profile; \
                 use --trace-children=yes to profile that",
                next.program_path()
            ));
        }
    }

    fn on_forked(&mut self, parent: SpaceId, id: SpaceId, pid: Pid) {
        let label = self.label(pid);
        let mut space = self.records.space(parent).fork(id, pid, label);
        if let Some(profiler) = self.profilers.get(&parent) {
            let (forking_thread, _) = self.kernel.current_ids();
            self.attach(profiler.fork(forking_thread, pid), &mut space);
            if self.records.whole_tree.is_some() {
                self.profilers[&parent].bequeath(&self.profilers[&id]);
            }
        }
        self.records.spaces.borrow_mut().insert(id, space);
    }

    fn on_thread_started(&mut self, thread: Pid) {
        let space = self.records.space(self.kernel.current_space());
        let Some(profiler) = self.profilers.get(&space.id) else { return };
        let scene = Scene {
            thread: acting_thread(&mut self.kernel),
            ..self.records.scene(&space, self.kernel.now())
        };
        profiler.thread_started(thread, origin(&mut self.kernel, &space), scene);
    }

    fn attach(&mut self, profiler: Profiler, space: &mut SpaceRecord) {
        if self.records.whole_tree.is_some() {
            self.join_tree(&profiler, space);
        } else {
            space.books = Some(profiler.books().clone());
        }
        self.profilers.insert(space.id, Box::new(profiler));
    }

    /// A process's label is the host's pid for the first one, and that with `-N` for the Nth after it.
    fn label(&mut self, pid: Pid) -> String {
        if let Some(label) = self.labels.get(&pid) {
            return label.clone();
        }
        self.later_processes += 1;
        let label = format!("{}-{}", self.records.options.run_label(), self.later_processes);
        self.labels.insert(pid, label.clone());
        label
    }

    fn on_dropped(&mut self, id: SpaceId) {
        self.records.saves.borrow_mut().withdraw(id, &[]);
        let space = self.records.spaces.borrow_mut().remove(&id);
        if let (Some(profiler), Some(space)) = (self.profilers.remove(&id), space) {
            profiler.leave_tree(space.time_at(self.kernel.now()));
        }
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
            space.add_code(range.clone(), module);
        }
        let Some(profiler) = self.profilers.get_mut(&id) else { return };
        if let Some(module) = module {
            if let Some(tree) = self.records.spaces.borrow_mut().get_mut(&SpaceId::WHOLE_TREE) {
                tree.add_object(module.object);
            }
            for entry_point in profiler.code_mapped(module, &range) {
                self.cpu.watch(self.kernel.memory(), entry_point);
            }
        }
        let space = self.records.space(id);
        let scene = Scene {
            thread: acting_thread(&mut self.kernel),
            ..self.records.scene(&space, self.kernel.now())
        };
        profiler.pages_mapped(range, backing, origin(&mut self.kernel, &space), scene);
    }

    fn on_unmapped(&mut self, id: SpaceId, range: &Range<Addr>) {
        let mut spaces = self.records.spaces.borrow_mut();
        let Some(space) = spaces.get_mut(&id) else { return };
        let held_code = space.modules.remove(range);
        let Some(profiler) = self.profilers.get_mut(&id) else { return };
        profiler.pages_unmapped(range, space.time_at(self.kernel.now()));
        if held_code {
            profiler.code_unmapped(range);
        }
    }

    fn on_page_changed(&mut self, id: SpaceId, change: PageChange) {
        if let (PageChange::FrameFreed(frame), Some(tree)) = (change, &self.records.whole_tree) {
            return tree.free_frame(frame);
        }
        let Some(profiler) = self.profilers.get_mut(&id) else { return };
        let space = self.records.space(id);
        let scene = Scene {
            thread: acting_thread(&mut self.kernel),
            ..self.records.scene(&space, self.kernel.now())
        };
        profiler.page_changed(change, origin(&mut self.kernel, &space), scene);
    }
}
