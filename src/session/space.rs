//! What we record of one address space, which is what one profile describes.

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use emumassif_syscalls::{Addr, Pid, Program, SpaceId};

use super::runtime_requests::RuntimeRequests;
use crate::heap::{Books, Findings};
use crate::options::Pattern;
use crate::profile::ProgramTime;
use crate::symbols::{Module, Modules, Object};

#[derive(Clone)]
pub struct SpaceRecord {
    pub id: SpaceId,
    /// The process that made it. A `vfork` child only borrows it.
    pub owner: Pid,
    /// What `%p` stands for.
    pub label: String,
    /// The last number that `%n` gave.
    pub names_counted: Cell<u32>,
    pub program: Program,
    pub is_forked: bool,
    pub modules: Modules,
    /// Everything that it has ever had mapped as code, in order.
    pub objects: Vec<&'static Object>,
    pub instructions: u64,
    pub runtime_requests: RuntimeRequests,
    /// The most anonymous memory that it has had written at once.
    pub touched_peak: Cell<u64>,
    /// The kernel's time when the program began.
    began: u64,
    /// Its profiler keeps them. A program that only runs has none.
    pub books: Option<Rc<RefCell<Books>>>,
}

impl SpaceRecord {
    pub fn new(id: SpaceId, owner: Pid, label: String, program: Program, began: u64) -> Self {
        Self {
            id,
            owner,
            label,
            names_counted: Cell::new(0),
            program,
            is_forked: false,
            modules: Modules::default(),
            objects: Vec::new(),
            instructions: 0,
            runtime_requests: RuntimeRequests::default(),
            touched_peak: Cell::new(0),
            began,
            books: None,
        }
    }

    /// A forked child's record, which has no books yet.
    pub fn fork(&self, id: SpaceId, owner: Pid, label: String) -> Self {
        Self { id, owner, label, is_forked: true, books: None, ..self.clone() }
    }

    /// The record of a whole tree, which takes its command and its files' names from its first process.
    pub fn for_whole_tree(&self, books: Rc<RefCell<Books>>) -> Self {
        Self { id: SpaceId::WHOLE_TREE, books: Some(books), ..self.clone() }
    }

    pub fn books(&self) -> Option<Ref<'_, Books>> {
        self.books.as_ref().map(|books| books.borrow())
    }

    pub fn set_findings(&self, findings: Findings) {
        if let Some(books) = &self.books {
            books.borrow_mut().findings = findings;
        }
    }

    /// 0 for the first process, and N for the one whose label ends in `-N`.
    pub fn number(&self) -> u32 {
        self.label.split_once('-').and_then(|(_, number)| number.parse().ok()).unwrap_or(0)
    }

    pub fn program_path(&self) -> String {
        String::from_utf8_lossy(&self.program.path).into_owned()
    }

    pub fn command(&self) -> String {
        String::from_utf8_lossy(&self.program.arguments.join(&b' ')).into_owned()
    }

    /// Converts the kernel's time.
    pub fn time_at(&self, now: u64) -> ProgramTime {
        ProgramTime { instructions: self.instructions, nanoseconds: now.saturating_sub(self.began) }
    }

    /// Names a file of this process's, which advances `%n`.
    pub fn next_file(&self, pattern: &Pattern) -> PathBuf {
        let mut names_counted = self.names_counted.get();
        let path = pattern.expand(&self.label, &self.program.path, &mut names_counted);
        self.names_counted.set(names_counted);
        path
    }

    pub fn add_code(&mut self, range: Range<Addr>, module: Module) {
        self.modules.insert(range, module);
        self.add_object(module.object);
    }

    pub fn add_object(&mut self, object: &'static Object) {
        if !self.objects.iter().any(|&known| std::ptr::eq(known, object)) {
            self.objects.push(object);
        }
    }
}
