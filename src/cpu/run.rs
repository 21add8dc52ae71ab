//! One thread's turn on the CPU, with its instructions counted block by block.

use emumassif_syscalls::{Access, Addr, Context, CpuLevel, Fault, Grant, Memory, Random, Registers, Stop};

use super::blocks::{Planner, REQUEST_INSTRUCTIONS, REQUEST_MARKER, Running, Summary, Traits};
use super::interpreter::{Operation, Outcome};
use super::unicorn::{Arena, Engine, Exit, Verdict};
use super::{Reaction, StackMovement, Watcher, decode};

pub struct Cpu {
    engine: Engine,
    arena: Arena,
    planner: Planner,
    /// Behind `rdrand` and `rdseed`.
    random: Random,
    warning: Option<&'static str>,
}

pub struct TurnLimits {
    /// It ends at the first block that starts after this many instructions.
    pub budget: u64,
    /// The virtual time at which it begins.
    pub now: u64,
    pub level: CpuLevel,
}

impl Cpu {
    /// Makes the process's one CPU, for use with `memory` only.
    pub fn new(memory: &Memory, measures_stacks: bool, seed: u64) -> Result<Self, String> {
        let (engine, arena) = Engine::open(memory, measures_stacks)?;
        // Not the stream that the kernel draws from.
        let random = Random::new(!seed);
        Ok(Self { engine, arena, planner: Planner::new(measures_stacks), random, warning: None })
    }

    /// From now on, tells the watcher whenever a block starts at `address`.
    pub fn watch(&mut self, memory: &mut Memory, address: Addr) {
        self.planner.watched.insert(address);
        self.engine.forget_code_at(memory, address);
    }

    /// Something that the guest has relied on, and that this CPU does not do as a real one would.
    pub fn take_warning(&mut self) -> Option<&'static str> {
        self.warning.take()
    }

    /// Runs a thread until its turn is over, or something else stops it.
    /// Returns the number of instructions that ran.
    pub fn run(
        &mut self,
        (context, memory): (&mut Context, &mut Memory),
        turn: TurnLimits,
        watcher: &mut dyn Watcher,
    ) -> (u64, Stop) {
        let Self { engine, arena, planner, random, warning } = self;
        engine.forget_stale(memory);
        (engine.counter().budget, engine.counter().running) = (turn.budget as i64, Running::NOTHING);
        let mut run = Run {
            engine,
            memory,
            watcher,
            planner,
            random,
            warning,
            turn,
            may_have_switched: true,
            has_changed_code: false,
            interpreting: Addr::NULL,
            fault: None,
        };
        run.update_floor();
        let stop = match (Engine::run(&mut run, arena, context), run.fault.take()) {
            (Exit::Syscall, _) => Stop::Syscall,
            (Exit::Callback, fault) => fault.map_or(Stop::OutOfBudget, Stop::Fault),
            // Only a block's first instruction can fail to be fetched, and then nothing was counted.
            (Exit::Exception(_), Some(fault @ Fault::Page { access: Access::Execute, .. })) => {
                Stop::Fault(fault)
            }
            (Exit::Exception(vector), fault) => {
                run.take_back_from(Addr(context.regs.rip));
                Stop::Fault(fault.unwrap_or(Fault::Exception(vector)))
            }
        };
        run.report_stack(&context.regs, 0);
        (run.executed(), stop)
    }
}

/// All that a callback of the engine's can reach.
pub struct Run<'a> {
    pub engine: &'a mut Engine,
    pub memory: &'a mut Memory,
    watcher: &'a mut dyn Watcher,
    pub planner: &'a mut Planner,
    pub random: &'a mut Random,
    pub warning: &'a mut Option<&'static str>,
    pub turn: TurnLimits,
    /// The last block loaded the stack pointer, or the kernel may have.
    may_have_switched: bool,
    /// The instruction being interpreted has written to a page with code, so its block may be out of date.
    has_changed_code: bool,
    interpreting: Addr,
    pub fault: Option<Fault>,
}

impl Run<'_> {
    /// Including all of the running block.
    pub fn executed(&mut self) -> u64 {
        (self.turn.budget as i64 - self.engine.counter().budget) as u64
    }

    pub fn translate(
        &mut self,
        address: Addr,
        access: Access,
        instruction: impl FnOnce() -> Addr,
    ) -> Result<Grant, Fault> {
        let grant = self.memory.translate(address, access);
        self.forget_stale();
        if self.memory.has_page_changes() {
            let (regs, executed) =
                (Registers { rip: instruction().0, ..*self.engine.registers() }, self.executed());
            self.watcher.touched(&regs, self.memory, executed);
            self.update_floor();
        }
        grant.map_err(|cause| Fault::Page { address, access, cause })
    }

    fn forget_stale(&mut self) {
        self.has_changed_code |= !self.memory.stale().code.is_empty();
        self.engine.forget_stale(self.memory);
    }

    /// Decides on a block that has traits, or that may take the stack below its floor.
    pub fn enter(&mut self, address: Addr, block: Summary) -> Verdict {
        if block.traits.contains(Traits::PARTIAL) {
            // After a store into the running block, the engine abandons that block and redoes the store
            // alone. Stopping here would repeat that for ever.
            self.take_back_from(address);
            return self.admit(address, block);
        }
        self.count(0, Running::NOTHING);
        if self.engine.counter().budget <= 0 {
            return Verdict::Stop;
        }
        let executed = self.executed();
        if block.traits.contains(Traits::WATCHED) {
            self.report_live_stack(0);
            match self.watcher.reached(self.engine.registers(), self.memory, executed) {
                Reaction::Proceed => {}
                Reaction::AlsoWatch(address) => {
                    self.planner.watched.insert(address);
                    self.engine.forget_code_at(self.memory, address);
                }
                Reaction::Replaced => return self.go_on_after(1),
            }
            self.engine.forget_stale(self.memory);
        }
        if !block.traits.contains(Traits::REQUEST) {
            return self.admit(address, block);
        }
        self.report_live_stack(0);
        self.engine.registers().rip += REQUEST_MARKER.len() as u64;
        self.watcher.requested(self.engine.registers(), self.memory, executed);
        self.go_on_after(REQUEST_INSTRUCTIONS)
    }

    fn admit(&mut self, address: Addr, block: Summary) -> Verdict {
        if self.planner.measures_stacks {
            let (pointer, loads) =
                (self.engine.registers().rsp, block.traits.contains(Traits::LOADS_STACK_POINTER));
            if Addr(pointer) - u64::from(block.stack_dip) < self.engine.counter().stack_floor || loads {
                self.report_live_stack(block.stack_dip);
                self.may_have_switched = loads;
            } else {
                self.follow_stack_pointer(pointer, true);
            }
            self.update_floor();
        }
        self.count(block.instructions, Running::new(address, block));
        Verdict::GoOn
    }

    /// For code whose work the watcher has done.
    fn go_on_after(&mut self, instructions: u16) -> Verdict {
        self.engine.forget_stale(self.memory);
        self.update_floor();
        self.count(instructions, Running::NOTHING);
        Verdict::GoToRip
    }

    fn count(&mut self, instructions: u16, running: Running) {
        let counter = self.engine.counter();
        (counter.budget, counter.running) = (counter.budget - i64::from(instructions), running);
    }

    /// The running block got no further than `stop`: uncounts the rest.
    fn take_back_from(&mut self, stop: Addr) {
        let (start, total) =
            std::mem::replace(&mut self.engine.counter().running, Running::NOTHING).near(stop);
        let done = decode::instructions_before(self.memory, start, total, stop).unwrap_or(total);
        self.engine.counter().budget += i64::from(total - done);
    }

    #[inline(always)]
    pub fn interpret(&mut self, operation: &Operation<impl Fn(&mut Run) -> Outcome>) -> Verdict {
        (self.interpreting, self.has_changed_code) = (operation.address, false);
        match (operation.body)(self) {
            Ok(()) if !self.has_changed_code => Verdict::GoOn,
            Ok(()) => self.leave_block_at(operation.next, Verdict::GoToRip),
            Err(fault) => self.abandon(fault),
        }
    }

    #[cold]
    #[expect(clippy::boxed_local, reason = "so that each operation need not free it")]
    fn abandon(&mut self, fault: Box<Fault>) -> Verdict {
        self.fault = Some(*fault);
        self.leave_block_at(self.interpreting, Verdict::Stop)
    }

    #[cold]
    fn leave_block_at(&mut self, address: Addr, verdict: Verdict) -> Verdict {
        self.take_back_from(address);
        self.engine.registers().rip = address.0;
        verdict
    }

    /// Makes the one or two pages under some bytes ready for the instruction being interpreted.
    pub fn reach(&mut self, start: Addr, size: usize, access: Access) -> Result<(), Fault> {
        let (last_page, instruction) = ((start + (size as u64 - 1)).page_start(), self.interpreting);
        for address in
            [Some(start), (last_page != start.page_start()).then_some(last_page)].into_iter().flatten()
        {
            if self.cached_bytes(address, 1, access).is_none() {
                let grant = self.translate(address, access, || instruction)?;
                self.remember_page(address, grant);
            }
        }
        Ok(())
    }

    /// For the instruction being interpreted, when the TLB cannot help.
    #[cold]
    pub fn read_slowly(&mut self, address: Addr, bytes: &mut [u8]) -> Result<(), Fault> {
        self.reach(address, bytes.len(), Access::Read)?;
        self.memory.read_bytes(address, bytes).or(Err(Fault::GENERAL_PROTECTION))
    }

    #[cold]
    pub fn write_slowly(&mut self, address: Addr, bytes: &[u8]) -> Result<(), Fault> {
        self.reach(address, bytes.len(), Access::Write)?;
        let written = self.memory.write_bytes(address, bytes);
        self.forget_stale();
        written.or(Err(Fault::GENERAL_PROTECTION))
    }

    fn report_live_stack(&mut self, dip: u32) {
        if self.planner.measures_stacks {
            let regs = *self.engine.registers();
            self.report_stack(&regs, dip);
        }
    }

    fn report_stack(&mut self, regs: &Registers, dip: u32) {
        if self.planner.measures_stacks {
            let may_have_switched = std::mem::take(&mut self.may_have_switched);
            self.follow_stack_pointer(regs.rsp, !may_have_switched);
            let (travel, executed) =
                (std::mem::take(&mut self.engine.counter().stack_travel), self.executed());
            let movement = StackMovement { dip: dip.into(), travel, may_have_switched };
            self.watcher.stack_moved(movement, regs, self.memory, executed);
        }
    }

    fn follow_stack_pointer(&mut self, pointer: u64, is_same_stack: bool) {
        let counter = self.engine.counter();
        let step = pointer.abs_diff(std::mem::replace(&mut counter.last_stack_pointer, pointer));
        counter.stack_travel = counter.stack_travel.wrapping_add(if is_same_stack { step } else { 0 });
    }

    fn update_floor(&mut self) {
        if self.planner.measures_stacks {
            self.engine.counter().stack_floor =
                if self.may_have_switched { Addr(u64::MAX) } else { self.watcher.stack_floor() };
        }
    }
}
