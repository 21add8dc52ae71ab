//! Everything that the log and the files are written from.
//!
//! The session and the last resort share it. What changes is in cells, which are borrowed only while they
//! change, so the last resort can tell what is whole.

use std::cell::{Cell, OnceCell, Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use emumassif_syscalls::{ExitStatus, Kernel, SpaceId};

use super::json::Ending;
use super::log::Log;
use super::saves::Saves;
use super::space::SpaceRecord;
use crate::heap::{ActingThread, Scene, WholeTree};
use crate::options::Options;
use crate::profile::RealInputs;
use crate::stacks::Frames;

pub struct Records {
    pub options: Options,
    pub log: Log,
    pub frames: RefCell<Frames>,
    pub spaces: RefCell<BTreeMap<SpaceId, SpaceRecord>>,
    pub whole_tree: Option<Rc<WholeTree>>,
    pub saves: RefCell<Saves>,
    /// The kernel's time and verdict on reproducibility, as of the last [`Self::catch_up`].
    pub now: Cell<u64>,
    outside_influence: OnceCell<String>,
    real_inputs: Cell<RealInputs>,
}

pub fn real_inputs(kernel: &Kernel) -> RealInputs {
    RealInputs { date: kernel.has_given_real_date(), secure_bytes: kernel.has_given_real_bytes() }
}

impl Records {
    pub fn new(options: Options, log: Log) -> Self {
        Self {
            frames: RefCell::new(Frames::new(options.naming.clone())),
            whole_tree: options.profiles_whole_tree.then(|| Rc::new(WholeTree::new(options.profile.clone()))),
            options,
            log,
            spaces: RefCell::default(),
            saves: RefCell::new(Saves::new()),
            now: Cell::new(0),
            outside_influence: OnceCell::new(),
            real_inputs: Cell::default(),
        }
    }

    pub fn space(&self, id: SpaceId) -> Ref<'_, SpaceRecord> {
        Ref::map(self.spaces.borrow(), |spaces| spaces.get(&id).expect("every space is announced"))
    }

    pub fn space_mut(&self, id: SpaceId) -> RefMut<'_, SpaceRecord> {
        RefMut::map(self.spaces.borrow_mut(), |spaces| spaces.get_mut(&id).expect("every space is announced"))
    }

    /// Copies what the kernel knows of the run and of one space, since the last resort cannot ask it.
    pub fn catch_up(&self, kernel: &mut Kernel, space: &SpaceRecord) {
        self.now.set(kernel.now());
        if let Some(cause) = kernel.outside_influence() {
            self.outside_influence.get_or_init(|| cause.to_owned());
        }
        self.real_inputs.set(real_inputs(kernel));
        let memory = kernel.memory();
        match &self.whole_tree {
            Some(tree) if space.id == SpaceId::WHOLE_TREE => {
                tree.read_titles(memory);
                space.touched_peak.set(memory.tree_peak_resident_bytes());
            }
            _ => space.touched_peak.set(memory.peak_resident_bytes(space.id)),
        }
    }

    /// The scene in a space when the kernel's time is `now`, and no thread acts.
    pub fn scene<'a>(&'a self, space: &'a SpaceRecord, now: u64) -> Scene<'a> {
        Scene {
            now: space.time_at(now),
            thread: ActingThread::NONE,
            modules: &space.modules,
            frames: &self.frames,
        }
    }

    /// `status` is `None` while the process runs.
    pub fn ending(&self, space: &SpaceRecord, status: Option<ExitStatus>) -> Ending {
        let outside_influence = self.outside_influence.get().cloned();
        Ending {
            status,
            touched_peak: space.touched_peak.get(),
            outside_influence,
            real_inputs: self.real_inputs.get(),
        }
    }
}
