//! What the scheduler does only in a recording or a replay.

use zerocopy::IntoBytes;

use super::{Interlude, Stop, Turn};
use crate::Kernel;
use crate::host::tape::{self, State};

/// A profile is written after these turns, so a replay must be known to be right by then.
pub(super) fn checked(turn: Turn) -> Turn {
    if matches!(turn, Turn::Ending(_) | Turn::Finished(_)) {
        tape::checkpoint();
    }
    if tape::state() == State::Departed { Turn::Departed } else { turn }
}

impl Kernel {
    /// Says whether the turn is over, and the run goes on from there.
    pub(super) fn end_turn_on_tape(&mut self, instructions: u64, stop: &Stop) -> bool {
        if matches!(stop, Stop::OutOfBudget) && instructions < self.scheduler.budget {
            self.scheduler.ran_before = instructions;
            self.scheduler.interlude = Some(Interlude::Turn);
            return false;
        }
        tape::end_turn(instructions, self.task().context.regs.as_bytes());
        if tape::state() == State::Stopped {
            self.spend(instructions);
            self.kill_all(&[]);
        }
        matches!(tape::state(), State::Recording | State::Replaying)
    }

    /// Kills every process of a replay, which then asks its recording nothing more. Call this only between turns.
    pub fn stop_replay(&mut self) {
        tape::stop_replay();
        self.kill_all(&[]);
    }

    /// Marks the run for a debugger's change. No replay could make that again, so it ends a recording.
    pub(crate) fn note_debuggers_change(&mut self, cause: impl std::fmt::Display) {
        self.disturb_wait();
        if tape::state() == State::Recording {
            self.warn_of_host(format!("the recording ends here, since {cause}"));
            if let Err(error) = tape::stop_recording(false) {
                self.warn_of_host(format!("the end of the recording was not written: {error}"));
            }
        }
        self.note_outside(cause);
    }
}
