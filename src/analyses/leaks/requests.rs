//! The checks that a program asks for while it runs, by the numbers in memcheck.h.

use emumassif_syscalls::{Addr, Interruption, Memory};

use super::verdicts::{Record, Verdicts};
use super::{LeakCheck, summary};
use crate::heap::events::{Answer, Context, ProcessHeap, Request};
use crate::heap::graph::{Graph, Pause, ThreadRoots};
use crate::heap::{COUNT_LEAK_BLOCKS, COUNT_LEAKS, DO_LEAK_CHECK, Duty, LiveBlocks};
use crate::profile::{Amount, LeakKind, Leaks};

/// The first argument of a check that prints no call stacks.
const QUICK: u64 = 1;
/// The second argument says which call stacks are printed: all, those that have changed, or else those that have grown.
const ALL: u64 = 0;
const CHANGED: u64 = 2;

impl LeakCheck {
    pub(super) fn answer(
        &mut self,
        request: &Request,
        memory: &mut Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> Option<Answer> {
        let mut answer = Answer::of(0);
        match request.code {
            DO_LEAK_CHECK => answer.duties = self.check_now(request, memory, heap, context),
            COUNT_LEAKS => self.write_counts(request, |amount| amount.bytes, memory, context),
            COUNT_LEAK_BLOCKS => self.write_counts(request, |amount| amount.blocks, memory, context),
            _ => {
                let site =
                    || context.long_site(request.from(), memory, &mut self.own_sites).unwrap_or_default();
                answer = Answer::of(self.processes.of(context.space()).pools.answer(request, site, context)?);
            }
        }
        Some(answer)
    }

    fn check_now(
        &mut self,
        request: &Request,
        memory: &Memory,
        heap: &dyn ProcessHeap,
        context: &Context,
    ) -> Vec<Duty> {
        let [mode, selection, ..] = request.arguments;
        // Only a function that calls none keeps its locals below the stack pointer, and the request is one of those.
        let pause = if request.regs.rax < request.regs.rsp { Pause::Anywhere } else { Pause::AtCall };
        let roots = heap.roots_with_resting(ThreadRoots::new(context.scene.thread, request.regs, pause));
        let graph = Graph::new(
            LiveBlocks::new(heap.list_blocks()),
            &roots,
            memory,
            context.scene.modules,
            context.scene.frames,
            Interruption::watch(),
        );
        let mut found = Verdicts::default();
        self.judge(&graph, heap, context, |id, verdict| found.add(id, verdict, false));
        if graph.interruption.is_due() {
            return Vec::new();
        }

        let totals = found.totals();
        let before = std::mem::replace(&mut self.processes.of(context.space()).last_check, found.clone())
            .by_allocation();
        let mut records = if mode == QUICK { Vec::new() } else { found.records(&LeakKind::ALL) };
        records.retain(|&Record { allocation, kind, amount }| {
            let earlier = before.get(&allocation).map(|leaks| leaks.of(kind)).unwrap_or_default();
            match selection {
                ALL => true,
                CHANGED => amount != earlier,
                _ => amount.bytes > earlier.bytes || amount.blocks > earlier.blocks,
            }
        });
        for record in &records {
            self.reported_on_request.of_mut(record.kind).add(record.amount);
        }
        let mut duties = self.reports(records, context.books);
        let section =
            summary::kinds("Still allocated at the program's request:", &totals, roots.hidden_leaks);
        duties.extend(section.lines().map(Duty::Note));
        duties
    }

    /// The program has given the addresses of four numbers, which are those of its last check.
    fn write_counts(
        &mut self,
        request: &Request,
        figure: fn(Amount) -> u64,
        memory: &mut Memory,
        context: &Context,
    ) {
        let Leaks { definite, indirect, possible, reachable, suppressed } =
            self.processes.of(context.space()).last_check.totals();
        let counts =
            [figure(definite) + figure(indirect), figure(possible), figure(reachable), figure(suppressed)];
        for (place, count) in request.arguments.into_iter().zip(counts) {
            // The macro passes its own locals, so only a request that is made by hand can fail.
            let _ = memory.write(Addr(place).into(), count);
        }
    }
}
