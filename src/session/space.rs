//! What we record of one address space, and of one profile. Under `--whole-tree`, many spaces have one profile.

use std::cell::{Cell, Ref};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::{Pid, Program, SpaceId};

use super::runtime_requests::RuntimeRequests;
use crate::heap::{Account, Books};
use crate::options::Pattern;
use crate::profile::ProgramTime;
use crate::profile::processes::JsonProcess;
use crate::symbols::{Modules, Object};

/// Which of the run's processes one is, and the program that it runs.
#[derive(Clone)]
pub struct Identity {
    /// A `vfork` child only borrows its parent's space, so this is the process that made it.
    pub pid: Pid,
    /// 0 for the first process, and N for the Nth after it.
    pub number: u32,
    /// What `%p` stands for.
    pub label: String,
    pub program: Program,
}

impl Identity {
    pub fn program_path(&self) -> String {
        String::from_utf8_lossy(&self.program.path).into_owned()
    }

    pub fn command(&self) -> String {
        String::from_utf8_lossy(&self.program.arguments.join(&b' ')).into_owned()
    }

    /// Its row in a profile of several processes.
    pub fn listing(&self) -> JsonProcess {
        let program = Path::new(&self.program_path()).file_name().unwrap_or_default().display().to_string();
        JsonProcess::new(self.number, self.pid, program, self.command())
    }
}

#[derive(Clone)]
pub struct SpaceRecord {
    pub id: SpaceId,
    pub owner: Identity,
    pub is_forked: bool,
    pub modules: Modules,
    /// A forked child's count goes on from its parent's.
    pub instructions: u64,
    /// The count that it began with.
    pub inherited_instructions: u64,
    pub runtime_requests: RuntimeRequests,
    /// A program that only runs has none.
    pub profile: Option<ProfileId>,
}

impl SpaceRecord {
    pub fn new(id: SpaceId, owner: Identity) -> Self {
        Self {
            id,
            owner,
            is_forked: false,
            modules: Modules::default(),
            instructions: 0,
            inherited_instructions: 0,
            runtime_requests: RuntimeRequests::default(),
            profile: None,
        }
    }

    /// A forked child's record, which has no profile yet.
    pub fn fork(&self, id: SpaceId, owner: Identity) -> Self {
        Self {
            id,
            owner,
            is_forked: true,
            inherited_instructions: self.instructions,
            profile: None,
            ..self.clone()
        }
    }
}

/// A profile is known by the space that began it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfileId(pub SpaceId);

#[derive(Clone)]
pub struct ProfileRecord {
    pub id: ProfileId,
    /// The process that began it, which gives it its command and its files' names.
    pub owner: Identity,
    pub account: Rc<Account>,
    /// Nobody has asked for it. Its program only runs as a profiled one would, for the sake of a recording.
    pub is_muted: bool,
    /// The last number that `%n` gave.
    pub names_counted: Cell<u32>,
    /// Everything that its processes have ever had mapped as code, in order.
    pub objects: Vec<&'static Object>,
    /// A whole tree counts those of every process, whether it is profiled or not.
    pub instructions: u64,
    /// The most anonymous memory that it has had written at once.
    pub touched_peak: Cell<u64>,
    /// The kernel's time when it began.
    pub began: u64,
}

impl ProfileRecord {
    pub fn books(&self) -> Ref<'_, Books> {
        self.account.books.borrow()
    }

    /// Converts the kernel's time.
    pub fn time_at(&self, now: u64) -> ProgramTime {
        ProgramTime { instructions: self.instructions, nanoseconds: now.saturating_sub(self.began) }
    }

    /// Names one of its files, which advances the count for `%n`.
    pub fn next_file(&self, pattern: &Pattern, count: &Cell<u32>) -> PathBuf {
        let mut names_counted = count.get();
        let path = pattern.expand(&self.owner.label, &self.owner.program.path, &mut names_counted);
        count.set(names_counted);
        path
    }

    pub fn add_object(&mut self, object: &'static Object) {
        if !self.objects.iter().any(|&known| std::ptr::eq(known, object)) {
            self.objects.push(object);
        }
    }
}
