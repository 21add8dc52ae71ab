//! The host's answers, in the order in which the kernel has asked for them. Both ends stand side by side.
//!
//! Only surprises are stored, so an idle server adds nothing. Each end expects the answer that the same question last
//! got, and no news. Questions are not stored at all: each end folds them into its *trail*, and a replay whose trail
//! differs has departed.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::format::Mark;

const EXPECTATIONS: usize = 1 << 10;
const LONGEST_EXPECTED: usize = 256;

/// How far a run has come.
#[derive(Default)]
pub(super) struct Course {
    /// How many questions and turns there have been.
    pub position: u64,
    pub trail: u64,
    pub last_turn: Mark,
    pub instructions: u64,
}

impl Course {
    pub fn fold(&mut self, value: u64) {
        const ODD_MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
        self.trail = (self.trail.rotate_left(23) ^ value).wrapping_mul(ODD_MIXER);
    }

    pub fn step(&mut self, question: u64) {
        self.position += 1;
        self.fold(question);
    }

    pub fn end_turn(&mut self, instructions: u64, registers: u64) {
        self.fold(instructions);
        self.step(registers);
        self.instructions += instructions;
        self.last_turn = Mark { turns: self.last_turn.turns + 1, trail: self.trail };
    }

    fn check(&self) -> [u8; 2] {
        let [.., next_highest, highest] = self.trail.to_le_bytes();
        [next_highest, highest]
    }
}

/// The last short answer to each of some recent questions.
pub(super) struct Expectations(Vec<Option<(u64, Vec<u8>)>>);

impl Expectations {
    pub fn new() -> Self {
        Self(vec![None; EXPECTATIONS])
    }

    pub fn of(&self, question: u64) -> Option<&[u8]> {
        let (asked, answer) = self.0[question as usize % EXPECTATIONS].as_ref()?;
        (*asked == question).then_some(answer)
    }

    pub fn learn(&mut self, question: u64, answer: &[u8]) {
        if answer.len() <= LONGEST_EXPECTED {
            self.0[question as usize % EXPECTATIONS] = Some((question, answer.to_vec()));
        }
    }
}

/// This comes before each stored answer.
#[derive(Serialize, Deserialize)]
struct Entry {
    /// How far the position has moved since the last entry.
    steps: u64,
    check: [u8; 2],
    length: usize,
}

#[derive(Default)]
pub(super) struct AnswerWriter {
    pub pending: Vec<u8>,
    last_position: u64,
}

impl AnswerWriter {
    pub fn add(&mut self, course: &Course, answer: &[u8]) {
        let entry = Entry {
            steps: course.position - self.last_position,
            check: course.check(),
            length: answer.len(),
        };
        postcard::to_io(&entry, &mut self.pending).expect("a vector takes any bytes");
        self.pending.extend(answer);
        self.last_position = course.position;
    }
}

/// The replay has asked what the recorded run did not.
pub(super) struct Mismatch;

struct Upcoming {
    position: u64,
    check: [u8; 2],
    answer: &'static [u8],
}

pub(super) struct AnswerReader {
    chunks: VecDeque<&'static [u8]>,
    next: Option<Upcoming>,
}

impl AnswerReader {
    pub fn new(chunks: VecDeque<&'static [u8]>) -> Self {
        let mut reader = Self { chunks, next: None };
        reader.next = reader.read_after(0);
        reader
    }

    fn read_after(&mut self, position: u64) -> Option<Upcoming> {
        let (entry, rest) = postcard::take_from_bytes::<Entry>(self.chunks.pop_front()?).ok()?;
        let (answer, rest) = rest.split_at_checked(entry.length)?;
        if !rest.is_empty() {
            self.chunks.push_front(rest);
        }
        Some(Upcoming { position: position.checked_add(entry.steps)?, check: entry.check, answer })
    }

    /// The answer that was stored at this position, if there is one.
    pub fn take(&mut self, course: &Course) -> Result<Option<&'static [u8]>, Mismatch> {
        let Some(due) = self.next.take_if(|next| next.position <= course.position) else { return Ok(None) };
        if due.position != course.position || due.check != course.check() {
            return Err(Mismatch);
        }
        self.next = self.read_after(due.position);
        Ok(Some(due.answer))
    }
}
