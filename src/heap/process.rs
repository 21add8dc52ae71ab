//! What the recorder and the analyses know of one process: its relatives, its caches of stacks and its watched addresses.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use emumassif_syscalls::{Addr, Memory, Pid, Program, SpaceId};
use rustc_hash::FxHashMap;

use super::family::{Family, Lineage, Unkept};
use super::live_blocks::BlockId;
use super::scene::Scene;
use super::tasks::Running;
use super::watches::{Subscribers, Watches};
use crate::profile::{CallTree, FrameId, FrameKind, SiteId};
use crate::stacks::{Cursor, Frames, NamedFrame, NativeCall, Pools, Sites, Trimming, WalkedStack};

/// The id that the run's next block gets. All processes share it.
pub type IdCounter = Rc<Cell<BlockId>>;

/// While this is off, new blocks are ignored. All processes share it.
pub type CountingSwitch = Rc<Cell<bool>>;

/// The index of the profile's own cache of stacks. Each analysis has the one after its own index.
const PROFILE_CACHE: usize = 0;

/// The outermost frame of a process's stacks, in a profile of several.
pub(super) fn program_frame(program: &str, frames: &mut Frames) -> FrameId {
    frames.intern_named(NamedFrame::new(FrameKind::Process, program.to_owned()))
}

fn call_reader(sites: &mut Sites, memory: &Memory, scene: Scene) -> impl FnMut(Addr, Cursor) -> NativeCall {
    move |thread, cursor| {
        sites.native_call(thread, cursor, memory, scene.modules, &mut scene.frames.borrow_mut())
    }
}

pub struct Process {
    pub lineage: Lineage,
    /// See [`Program::fixes_malloc_thresholds`].
    pub fixes_malloc_thresholds: bool,
    ids: IdCounter,
    pub(super) switch: Option<CountingSwitch>,
    /// Its last fork, as parent or child, came after the blocks before this one.
    forked_before: BlockId,
    /// Only a process in a whole tree has one, once it has forked or been forked.
    family: Option<Rc<RefCell<Family>>>,
    /// All of them are here, so that none misses an interpreter or outlives the code that it was made from.
    caches: RefCell<Vec<Sites>>,
    pub(super) watches: RefCell<Watches>,
    pub(super) pools: Pools,
    /// What each of the threads is doing that a runtime gives tasks to.
    pub(super) running: RefCell<FxHashMap<Pid, Running>>,
    /// Under `--separate-threads`, the frame of the thread that is running or that ran last.
    thread_frame: Option<FrameId>,
    /// Each thread's place in the order in which they first ran, from 1.
    thread_numbers: FxHashMap<Pid, usize>,
    /// In a whole tree, the frame of its program.
    pub(super) program_frame: Option<FrameId>,
}

impl Process {
    pub(super) fn new(
        space: SpaceId,
        program: &Program,
        ids: IdCounter,
        switch: Option<CountingSwitch>,
        trimming: Rc<Trimming>,
        analyses: usize,
    ) -> Self {
        let mut caches = vec![Sites::new(trimming)];
        caches.resize_with(1 + analyses, || Sites::new(Rc::new(Trimming::least())));
        Self {
            lineage: Lineage::new(space),
            fixes_malloc_thresholds: program.fixes_malloc_thresholds,
            ids,
            switch,
            forked_before: BlockId::FIRST,
            family: None,
            caches: RefCell::new(caches),
            watches: RefCell::default(),
            pools: Pools::default(),
            running: RefCell::default(),
            thread_frame: None,
            thread_numbers: FxHashMap::default(),
            program_frame: None,
        }
    }

    /// The child's caches start empty, since most children exec before they need one.
    pub(super) fn fork(&mut self, child: SpaceId, shares_account: bool) -> Self {
        self.forked_before = self.next_id();
        let lineage = self.lineage.child(child, self.next_id());
        if shares_account {
            let family = self.family.get_or_insert_with(|| Rc::new(RefCell::new(Family::new(&self.lineage))));
            family.borrow_mut().add_child(self.lineage.space, &lineage);
        }
        Self {
            lineage,
            fixes_malloc_thresholds: self.fixes_malloc_thresholds,
            ids: self.ids.clone(),
            switch: self.switch.clone(),
            forked_before: self.forked_before,
            family: self.family.clone(),
            caches: RefCell::new(self.caches.borrow().iter().map(Sites::fresh).collect()),
            watches: self.watches.clone(),
            pools: Pools::default(),
            running: RefCell::default(),
            thread_frame: None,
            thread_numbers: FxHashMap::default(),
            program_frame: self.program_frame,
        }
    }

    #[inline]
    pub fn space(&self) -> SpaceId {
        self.lineage.space
    }

    /// Whether it is part of a run of `--tests`.
    pub fn is_in_suite(&self) -> bool {
        self.switch.is_some()
    }

    /// The id that the run's next block will get.
    pub fn next_id(&self) -> BlockId {
        self.ids.get()
    }

    #[inline(always)]
    pub fn new_id(&self) -> BlockId {
        self.ids.replace(self.next_id().next())
    }

    /// Whether one of its blocks was there at a fork, so that a relative may have it too.
    #[inline]
    pub fn may_share(&self, id: BlockId) -> bool {
        id < self.forked_before
    }

    /// Whether another process of its account holds one of its blocks.
    pub fn shares(&self, id: BlockId) -> bool {
        self.may_share(id)
            && self.family.as_ref().is_some_and(|family| family.borrow().is_held_by_others(self.space(), id))
    }

    /// Gives a block up. Returns whether another process of its account still holds it.
    #[inline]
    pub(super) fn give_up(&self, id: BlockId) -> bool {
        self.may_share(id)
            && self.family.as_ref().is_some_and(|family| family.borrow_mut().give_up(self.space(), id))
    }

    pub(super) fn unkept(&self) -> Unkept {
        self.family.as_ref().map_or_else(Unkept::all, |family| family.borrow().unkept_of(self.space()))
    }

    pub(super) fn leave_family(&self) {
        if let Some(family) = &self.family {
            family.borrow_mut().remove(self.space());
        }
    }

    #[inline]
    pub(super) fn watch(&self, address: Addr, subscriber: Subscribers) {
        self.watches.borrow_mut().subscribe(address, subscriber);
    }

    pub fn for_each_cache(&self, change: impl FnMut(&mut Sites)) {
        self.caches.borrow_mut().iter_mut().for_each(change);
    }

    /// The stack at `from` as the profile counts it, or the root if it is ignored.
    #[inline(always)]
    pub(super) fn site(&self, from: Cursor, memory: &Memory, scene: Scene, tree: &mut CallTree) -> SiteId {
        let Some(mut site) = self.find(PROFILE_CACHE, from, memory, scene, tree) else { return SiteId::ROOT };
        if let Some(thread) = self.thread_frame {
            site = tree.called_from(site, thread);
        }
        self.in_program(site, tree)
    }

    /// The stack at `from` with nothing trimmed, in the tree of the analysis with this index.
    pub(super) fn long_site(
        &self,
        analysis: usize,
        from: Cursor,
        memory: &Memory,
        scene: Scene,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let site = self.find(PROFILE_CACHE + 1 + analysis, from, memory, scene, tree)?;
        Some(self.in_program(site, tree))
    }

    #[inline(always)]
    fn find(
        &self,
        cache: usize,
        from: Cursor,
        memory: &Memory,
        scene: Scene,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let Scene { thread, modules, frames, now, .. } = scene;
        let sites = &mut self.caches.borrow_mut()[cache];
        sites.find_in_thread(
            (thread.pointer, now.instructions),
            from,
            memory,
            modules,
            &mut frames.borrow_mut(),
            tree,
        )
    }

    #[inline(always)]
    pub(super) fn in_program(&self, site: SiteId, tree: &mut CallTree) -> SiteId {
        self.program_frame.map_or(site, |program| tree.called_from(site, program))
    }

    /// Shows `look` the interpreted functions that the scene's thread is in, whatever the depth.
    #[inline(always)]
    pub fn with_whole_stack<T>(
        &self,
        from: Cursor,
        memory: &Memory,
        scene: Scene,
        look: impl FnOnce(WalkedStack) -> T,
    ) -> T {
        let sites = &mut self.caches.borrow_mut()[PROFILE_CACHE];
        let at = (scene.thread.pointer, scene.now.instructions);
        let stack = sites.whole_stack(at, from, memory, &mut scene.frames.borrow_mut());
        look(stack)
    }

    /// The stack at `from` with the interpreter's own frames and nothing trimmed, in the tree of the analysis with this
    /// index.
    pub(super) fn native_site(
        &self,
        analysis: usize,
        from: Cursor,
        memory: &Memory,
        scene: Scene,
        tree: &mut CallTree,
    ) -> Option<SiteId> {
        let sites = &mut self.caches.borrow_mut()[PROFILE_CACHE + 1 + analysis];
        sites.find(from, memory, scene.modules, &mut scene.frames.borrow_mut(), tree)
    }

    pub fn has_interpreter(&self) -> bool {
        self.caches.borrow()[PROFILE_CACHE].has_interpreter()
    }

    pub(super) fn backtrace(&self, innermost: Cursor, memory: &Memory, scene: Scene) -> Vec<FrameId> {
        let sites = &mut self.caches.borrow_mut()[PROFILE_CACHE];
        sites.backtrace(
            scene.thread.pointer,
            innermost,
            memory,
            scene.modules,
            &mut scene.frames.borrow_mut(),
        )
    }

    pub(super) fn thread_woken(
        &mut self,
        thread: Pid,
        waker: Option<(Pid, Addr)>,
        memory: &Memory,
        scene: Scene,
    ) {
        let sites = &mut self.caches.get_mut()[PROFILE_CACHE];
        self.pools.woken(thread, waker, &mut call_reader(sites, memory, scene));
    }

    pub(super) fn find_client(&mut self, memory: &Memory, scene: Scene) {
        if !self.has_interpreter() {
            return;
        }
        let sites = &mut self.caches.get_mut()[PROFILE_CACHE];
        let client = self.pools.client_of(
            scene.thread.id,
            scene.thread.pointer,
            &mut call_reader(sites, memory, scene),
        );
        let client = client.map(Rc::new);
        self.for_each_cache(|sites| sites.set_client(client.clone()));
    }

    /// A thread that nobody has named has the first thread's name, `is_unnamed`, and is told apart by a number.
    pub fn name_thread(&mut self, thread: Pid, name: &[u8], is_unnamed: bool, frames: &mut Frames) {
        let next_number = self.thread_numbers.len() + 1;
        let number = *self.thread_numbers.entry(thread).or_insert(next_number);
        let mut name = String::from_utf8_lossy(name).into_owned();
        if is_unnamed {
            name += &format!(" #{number}");
        }
        self.thread_frame = Some(frames.intern_named(NamedFrame::new(FrameKind::Thread, name)));
    }
}
