//! The two ends of the tape: one that is being recorded, and one that is being replayed.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use super::answers::{AnswerReader, AnswerWriter, Course, Expectations, Mismatch};
use super::facts::{KnownFacts, StoredFacts};
use super::format::{Contents, FileWriter, Label, Mark, Part};

/// A run that is killed loses no more than about this much of its recording.
const FLUSH_INTERVAL: Duration = Duration::from_millis(10);
const MOST_PENDING_BYTES: usize = 1 << 20;

pub(super) struct Recording {
    file: FileWriter,
    answers: AnswerWriter,
    expectations: Expectations,
    pub facts: StoredFacts,
    pub course: Course,
    /// How many answers have been surprises.
    pub surprises: u64,
    flushed: Mark,
    flushed_at: Instant,
    /// Nothing more is written after this.
    pub failure: Option<io::Error>,
}

impl Recording {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            file: FileWriter::new(file)?,
            answers: AnswerWriter::default(),
            expectations: Expectations::new(),
            facts: StoredFacts::default(),
            course: Course::default(),
            surprises: 0,
            flushed: Mark::default(),
            flushed_at: Instant::now(),
            failure: None,
        })
    }

    fn write(&mut self, action: impl FnOnce(&mut FileWriter) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = action(&mut self.file).err();
        }
    }

    pub fn answer(&mut self, question: u64, answer: &[u8]) {
        if self.expectations.of(question) == Some(answer) {
            return self.course.step(question);
        }
        self.expectations.learn(question, answer);
        self.news(question, Some(answer));
    }

    pub fn news(&mut self, topic: u64, news: Option<&[u8]>) {
        self.course.step(topic);
        let Some(news) = news else { return };
        self.surprises += 1;
        self.answers.add(&self.course, news);
        if self.answers.pending.len() > MOST_PENDING_BYTES {
            self.flush(false);
        }
    }

    pub fn checkpoint(&mut self) {
        self.course.step(0);
        self.answers.add(&self.course, &self.course.trail.to_le_bytes());
    }

    pub fn add_fact(&mut self, file: u64, part: Part, bytes: &[u8]) {
        if self.facts.is_new(file, part, bytes) {
            let label = Label::Fact { file, part, position: self.course.position };
            self.write(|file| file.add(label, bytes));
        }
    }

    /// It is `None` while the file has every turn.
    pub fn time_until_flush(&self) -> Option<Duration> {
        (self.flushed != self.course.last_turn)
            .then(|| FLUSH_INTERVAL.saturating_sub(self.flushed_at.elapsed()))
    }

    pub fn flush(&mut self, is_finished: bool) {
        let mark = self.course.last_turn;
        let mut pending = std::mem::take(&mut self.answers.pending);
        if !pending.is_empty() {
            self.write(|file| file.add(Label::Answers(mark), &pending));
        }
        self.write(|file| file.flush(mark, is_finished));
        pending.clear();
        self.answers.pending = pending;
        self.flushed = mark;
        self.flushed_at = Instant::now();
    }
}

pub(super) struct Replay {
    answers: AnswerReader,
    expectations: Expectations,
    pub facts: KnownFacts,
    pub course: Course,
    end: Mark,
    is_finished: bool,
    /// The run's instructions when it was last known to agree with the recording.
    pub agreed_until: u64,
}

impl Replay {
    pub fn new(contents: &Contents<'static>) -> Self {
        let answers = contents.chunks.iter().filter(|(label, _)| matches!(label, Label::Answers(_)));
        Self {
            answers: AnswerReader::new(answers.map(|&(_, bytes)| bytes).collect()),
            expectations: Expectations::new(),
            facts: KnownFacts::new(&contents.chunks),
            course: Course::default(),
            end: contents.end,
            is_finished: contents.is_finished,
            agreed_until: 0,
        }
    }

    pub fn answer(&mut self, question: u64) -> Result<&[u8], Mismatch> {
        let Some(answer) = self.news(question)? else {
            return self.expectations.of(question).ok_or(Mismatch);
        };
        self.expectations.learn(question, answer);
        Ok(answer)
    }

    pub fn news(&mut self, topic: u64) -> Result<Option<&'static [u8]>, Mismatch> {
        self.course.step(topic);
        let news = self.answers.take(&self.course)?;
        if news.is_some() {
            self.agreed_until = self.course.instructions;
        }
        Ok(news)
    }

    pub fn checkpoint(&mut self) -> Result<(), Mismatch> {
        if self.news(0)? == Some(&self.course.trail.to_le_bytes()) { Ok(()) } else { Err(Mismatch) }
    }

    /// Whether the turn that has just ended is the last of a recording that was cut off.
    pub fn is_at_cut(&self) -> Result<bool, Mismatch> {
        let reached = self.course.last_turn;
        if reached.turns < self.end.turns {
            return Ok(false);
        }
        if reached == self.end { Ok(!self.is_finished) } else { Err(Mismatch) }
    }
}
