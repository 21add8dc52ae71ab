//! Everything that the log and the files are written from.
//!
//! The session and the last resort share it. What changes is in cells, which are borrowed only while they
//! change, so the last resort can tell what is whole.

use std::cell::{Cell, OnceCell, Ref, RefCell, RefMut};
use std::collections::BTreeMap;

use emumassif_syscalls::{Kernel, SpaceId};

use super::log::Log;
use super::saves::Saves;
use super::space::{ProfileId, ProfileRecord, SpaceRecord};
use super::tracking::Tracking;
use super::warnings::UnprofiledPrograms;
use crate::heap::{ActingThread, Duty, Scene};
use crate::options::Options;
use crate::profile::{ProgramTime, RealInputs};
use crate::stacks::Frames;

pub struct Records {
    pub options: Options,
    pub log: Log,
    pub tracking: Option<Tracking>,
    pub frames: RefCell<Frames>,
    pub spaces: RefCell<BTreeMap<SpaceId, SpaceRecord>>,
    pub profiles: RefCell<BTreeMap<ProfileId, ProfileRecord>>,
    /// Under `--whole-tree`, the one profile.
    whole_tree: Cell<Option<ProfileId>>,
    pub saves: RefCell<Saves>,
    /// The kernel's time and verdict on reproducibility, as of the last [`Self::note_turn`].
    pub now: Cell<u64>,
    pub outside_influence: OnceCell<String>,
    pub real_inputs: Cell<RealInputs>,
    pub unprofiled_programs: RefCell<UnprofiledPrograms>,
}

pub fn real_inputs(kernel: &Kernel) -> RealInputs {
    RealInputs { date: kernel.has_given_real_date(), secure_bytes: kernel.has_given_real_bytes() }
}

impl Records {
    pub fn new(options: Options, log: Log, tracking: Option<Tracking>) -> Self {
        Self {
            frames: RefCell::new(Frames::new(options.naming.clone())),
            whole_tree: Cell::new(None),
            profiles: RefCell::default(),
            options,
            log,
            tracking,
            spaces: RefCell::default(),
            saves: RefCell::new(Saves::new()),
            now: Cell::new(0),
            outside_influence: OnceCell::new(),
            real_inputs: Cell::default(),
            unprofiled_programs: RefCell::default(),
        }
    }

    pub fn space(&self, id: SpaceId) -> Ref<'_, SpaceRecord> {
        Ref::map(self.spaces.borrow(), |spaces| spaces.get(&id).expect("every space is announced"))
    }

    pub fn space_mut(&self, id: SpaceId) -> RefMut<'_, SpaceRecord> {
        RefMut::map(self.spaces.borrow_mut(), |spaces| spaces.get_mut(&id).expect("every space is announced"))
    }

    pub fn profile(&self, id: ProfileId) -> Ref<'_, ProfileRecord> {
        Ref::map(self.profiles.borrow(), |profiles| profiles.get(&id).expect("a profile outlives its spaces"))
    }

    pub fn profile_mut(&self, id: ProfileId) -> RefMut<'_, ProfileRecord> {
        RefMut::map(self.profiles.borrow_mut(), |profiles| {
            profiles.get_mut(&id).expect("a profile outlives its spaces")
        })
    }

    pub fn add_profile(&self, profile: ProfileRecord) -> ProfileId {
        let id = profile.id;
        self.whole_tree.set(self.options.profiles_whole_tree.then_some(id));
        self.profiles.borrow_mut().insert(id, profile);
        id
    }

    pub fn whole_tree(&self) -> Option<ProfileId> {
        self.whole_tree.get()
    }

    /// The profile whose time a space's instructions move on. A whole tree's moves even if the space is not profiled.
    pub fn clock_of(&self, space: &SpaceRecord) -> Option<ProfileId> {
        space.profile.or(self.whole_tree())
    }

    /// Copies what the kernel knows of the run and of one profile, since the last resort cannot ask it.
    pub fn note_turn(&self, kernel: &mut Kernel, profile: Option<&ProfileRecord>) {
        self.now.set(kernel.now());
        if let Some(cause) = kernel.outside_influence() {
            self.outside_influence.get_or_init(|| cause.to_owned());
        }
        self.real_inputs.set(real_inputs(kernel));
        let Some(profile) = profile else { return };
        profile.touched_peak.set(match self.whole_tree() {
            Some(_) => kernel.memory().tree_peak_resident_bytes(),
            None => kernel.memory().peak_resident_bytes(profile.id.0),
        });
    }

    /// Call this before a profile is written.
    pub fn catch_up(&self, kernel: &mut Kernel, profile: &ProfileRecord) {
        self.note_turn(kernel, Some(profile));
        let memory = kernel.memory();
        if let Some(shares) = &mut profile.account.books.borrow_mut().processes {
            shares.read_titles(|space| memory.title_of(space));
        }
    }

    /// The scene in a profiled space when the kernel's time is `now`, and no thread acts.
    pub fn scene<'a>(&'a self, space: &'a SpaceRecord, now: u64) -> Scene<'a> {
        Scene {
            now: space.profile.map(|id| self.profile(id).time_at(now)).unwrap_or_default(),
            thread: ActingThread::NONE,
            modules: &space.modules,
            frames: &self.frames,
        }
    }

    #[cold]
    pub fn perform(&self, duty: Duty, profile: &ProfileRecord, now: ProgramTime) {
        let log = &self.log;
        match duty {
            Duty::WarnOnce(text) => log.warn_once(text),
            Duty::Warn(text) => log.warn(&text),
            Duty::WarnAt { text, stack } => log.warn_once_at(&text, &stack, &*self.frames.borrow()),
            Duty::Note(text) => log.normal(&text),
            Duty::Report { text, stack } => {
                log.always(&text);
                log.backtrace(&stack, &*self.frames.borrow());
            }
            Duty::Print { text, stack } => {
                for line in text.lines() {
                    log.for_guest(line);
                }
                log.backtrace(&stack, &*self.frames.borrow());
            }
            Duty::Write(command) => {
                let path = Self::requested_path(&command, profile, &profile.names_counted);
                if let Err(message) =
                    path.and_then(|path| self.write_on_request(&command, &path, profile, now))
                {
                    log.warn(&message);
                }
            }
        }
    }
}
