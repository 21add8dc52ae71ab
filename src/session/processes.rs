//! The run's processes: their labels, which of them are profiled, and in which profile. The session tells it of each
//! that starts, forks or goes.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use emumassif_syscalls::{Kernel, Pid, Program, SpaceId};

use super::records::Records;
use super::space::{Identity, ProfileId, ProfileRecord, SpaceRecord};
use crate::analyses::tests;
use crate::glob::glob_matches;
use crate::heap::events::Fork;
use crate::heap::{Account, BlockId, Books, FailurePlan, PastAllocations, Profiler, ProfilerSettings};
use crate::options::Options;
use crate::profile::processes::ProcessShares;
use crate::stacks::Trimming;

pub struct Processes {
    pub records: &'static Records,
    pub settings: Rc<ProfilerSettings>,
    /// A program that only runs has none.
    pub profilers: BTreeMap<SpaceId, Box<Profiler>>,
    /// Each living process's number, which `%p` has.
    numbers: BTreeMap<Pid, u32>,
    /// How many there have been beside the first.
    pub later_count: u32,
    pub first_exec_was_untraced: bool,
    /// The program and the peak of the largest profile that an `exec` of the first process has discarded.
    pub discarded: Option<(String, u64)>,
    /// In a whole tree, some process has freed what was no live block.
    pub has_bad_free: bool,
    pub past: PastAllocations,
    pub profiled_instructions: u64,
    pub unprofiled_instructions: u64,
    /// The paths of the programs that have been profiled.
    pub programs_seen: BTreeSet<Vec<u8>>,
}

fn any_matches(globs: &[String], text: &[u8]) -> bool {
    globs.iter().any(|glob| glob_matches(glob.as_bytes(), text))
}

fn profiler_settings(options: &Options) -> ProfilerSettings {
    let trimming = Trimming {
        depth: options.depth.unwrap_or(options.runtimes.default_depth()),
        allocation_functions: options.allocation_functions.clone(),
        ignored_functions: options.ignored_functions.clone(),
        keeps_all: false,
        cut: options.analyses.suite.as_ref().and_then(|suite| tests::cut_for(suite.plan.harness)),
    };
    ProfilerSettings {
        measure: options.profile.measure,
        trimming: Rc::new(trimming),
        allocators: options.allocators.clone(),
        runtimes: options.runtimes.known(),
        alignment: options.alignment,
        prepares_for_scans: options.tape.is_on() || options.failures.is_some(),
        failures: options.failures.map(|choice| Rc::new(FailurePlan::new(choice))),
        zero_size_realloc_frees: options.zero_size_realloc_frees,
        run_libc_freeres: options.run_libc_freeres,
        run_cxx_freeres: options.run_cxx_freeres,
        ids: Rc::new(Cell::new(BlockId::FIRST)),
        switch: options.analyses.suite.as_ref().map(|suite| suite.switch.clone()),
    }
}

impl Processes {
    pub fn new(records: &'static Records, first: Pid) -> Self {
        Self {
            records,
            settings: Rc::new(profiler_settings(&records.options)),
            profilers: BTreeMap::new(),
            numbers: BTreeMap::from([(first, 0)]),
            later_count: 0,
            first_exec_was_untraced: false,
            discarded: None,
            has_bad_free: false,
            past: PastAllocations::default(),
            profiled_instructions: 0,
            unprofiled_instructions: 0,
            programs_seen: BTreeSet::new(),
        }
    }

    /// A process's label is the host's pid for the first one, and that with `-N` for the Nth after it.
    pub fn label(&self, number: u32) -> String {
        let run = self.records.options.run_label();
        if number == 0 { run } else { format!("{run}-{number}") }
    }

    /// Every process that still has its memory, with its label, from the oldest on.
    pub fn living(&self, kernel: &Kernel) -> Vec<(Pid, String, SpaceId)> {
        self.numbers
            .iter()
            .filter_map(|(&pid, &number)| Some((pid, self.label(number), kernel.space_of(pid)?)))
            .collect()
    }

    fn identify(&mut self, pid: Pid, program: Program) -> Identity {
        let number = *self.numbers.entry(pid).or_insert_with(|| {
            self.later_count += 1;
            self.later_count
        });
        Identity { pid, number, label: self.label(number), program }
    }

    pub fn forget(&mut self, pid: Pid) {
        self.numbers.remove(&pid);
    }

    /// A process has begun a program, at the kernel's time `now`. Returns whether that is profiled.
    pub fn start(
        &mut self,
        id: SpaceId,
        pid: Pid,
        program: Program,
        previous: Option<SpaceId>,
        now: u64,
    ) -> bool {
        let mut space = SpaceRecord::new(id, self.identify(pid, program));
        let is_wanted =
            previous.is_none_or(|previous| self.is_wanted(previous) && self.follows(&space.owner));
        let is_profiled = is_wanted || previous.is_some_and(|previous| self.serves(previous, &space.owner));
        if let Some(previous) =
            previous.filter(|_| is_wanted && space.owner.number == 0 && self.records.whole_tree().is_none())
        {
            self.note_discarded(&self.records.profile(ProfileId(previous)));
        }
        if is_profiled {
            let owner = &space.owner;
            if is_wanted {
                self.records.log.detail(&format!("Profiling process {}: {}", owner.label, owner.command()));
            }
            let profile =
                self.records.whole_tree().unwrap_or_else(|| self.begin_profile(&space, !is_wanted, now));
            let account = self.records.profile(profile).account.clone();
            let profiler = Profiler::new(self.settings.clone(), account, id, &owner.program);
            space.profile = Some(profile);
            self.attach(profiler, &space, None, now);
        }
        self.records.spaces.borrow_mut().insert(id, space);
        is_profiled
    }

    /// Whether the user gets a profile of this space.
    fn is_wanted(&self, id: SpaceId) -> bool {
        let profile = self.records.spaces.borrow().get(&id).and_then(|space| space.profile);
        profile.is_some_and(|profile| !self.records.profile(profile).is_muted)
    }

    /// Whether a program gets its blocks from us on a tape, even if its profile is not wanted.
    fn serves(&self, previous: SpaceId, next: &Identity) -> bool {
        self.records.options.tape.serves_children
            && self.profilers.contains_key(&previous)
            && !self.is_skipped(next)
    }

    fn is_skipped(&self, next: &Identity) -> bool {
        let options = &self.records.options;
        let mut arguments = next.program.arguments.iter().skip(1);
        any_matches(&options.skipped_children, &next.program.path)
            || arguments.any(|argument| any_matches(&options.skipped_children_by_argument, argument))
    }

    fn note_discarded(&mut self, profile: &ProfileRecord) {
        let peak = profile.books().profile.peak().totals.heap;
        if self.discarded.as_ref().is_none_or(|&(_, largest)| peak > largest) {
            self.discarded = Some((profile.owner.program_path(), peak));
        }
    }

    fn begin_profile(&self, space: &SpaceRecord, is_muted: bool, now: u64) -> ProfileId {
        let options = &self.records.options;
        let books =
            Books::new(options.profile.clone(), options.profiles_whole_tree.then(ProcessShares::default));
        let analyses = if is_muted { Vec::new() } else { options.analyses.start(&options.profile) };
        self.records.add_profile(ProfileRecord {
            id: ProfileId(space.id),
            owner: space.owner.clone(),
            account: Rc::new(Account::new(books, analyses)),
            is_muted,
            names_counted: Cell::new(self.records.log.names_counted()),
            objects: Vec::new(),
            instructions: 0,
            touched_peak: Cell::new(0),
            began: now,
        })
    }

    fn attach(&mut self, mut profiler: Profiler, space: &SpaceRecord, fork: Option<Fork>, now: u64) {
        profiler.begin(space.owner.listing(), fork, self.records.scene(space, now));
        self.profilers.insert(space.id, Box::new(profiler));
    }

    /// Whether profiling goes on into a program that a profiled process execs.
    fn follows(&mut self, next: &Identity) -> bool {
        let options = &self.records.options;
        // A wrapper script that ends in `exec` would otherwise leave no profile.
        let is_first = next.number == 0;
        let is_skipped = self.is_skipped(next);
        let follows = options.trace_children.unwrap_or(is_first) && !is_skipped;
        if is_first && !follows && !options.profiles_whole_tree {
            self.first_exec_was_untraced = true;
            let option = if is_skipped { "--trace-children-skip" } else { "--trace-children=no" };
            self.records.log.warn_once(format!(
                "the program replaced itself with {}, so there is no profile; drop {option} to profile that",
                next.program_path()
            ));
        }
        if !follows {
            self.records.unprofiled_programs.borrow_mut().add(next.listing().program);
        }
        follows
    }

    pub fn fork(&mut self, parent: SpaceId, forking_thread: Pid, id: SpaceId, pid: Pid, kernel: &mut Kernel) {
        let now = kernel.now();
        let records = self.records;
        let owner = self.identify(pid, records.space(parent).owner.program.clone());
        let mut space = records.space(parent).fork(id, owner);
        if let Some(profiler) = self.profilers.get_mut(&parent)
            && let Some(parents_profile) = records.space(parent).profile
        {
            let profiler = profiler.fork(id, forking_thread, kernel.memory());
            space.profile = records.whole_tree().or_else(|| {
                let inherited = records.profile(parents_profile).clone();
                let account = profiler.account().clone();
                Some(records.add_profile(ProfileRecord {
                    id: ProfileId(id),
                    owner: space.owner.clone(),
                    account,
                    ..inherited
                }))
            });
            let fork =
                Fork { parent, forking_thread, child: pid, shares_account: records.whole_tree().is_some() };
            self.attach(profiler, &space, Some(fork), now);
        }
        records.spaces.borrow_mut().insert(id, space);
    }

    /// A space has gone, at its process's end or by `exec`.
    pub fn drop_space(&mut self, id: SpaceId, now: u64) {
        let records = self.records;
        let Some(space) = records.spaces.borrow_mut().remove(&id) else { return };
        let Some(profiler) = self.profilers.remove(&id) else { return };
        if records.whole_tree().is_some() {
            self.has_bad_free |= profiler.bad_frees > 0;
            profiler.leave(records.scene(&space, now));
        } else {
            if !self.profilers.is_empty() {
                self.past.add(&profiler, &space.owner.listing().program);
            }
            records.saves.borrow_mut().withdraw(ProfileId(id), &[]);
            records.profiles.borrow_mut().remove(&ProfileId(id));
        }
    }
}
