//! The peak's stacks in other tools' formats.

use std::io::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::function::{Function, holder};
use super::input::Input;
use super::timeline::Snapshot;
use crate::profile::one_line;

/// Each stack at the peak as a line of text.
fn lines(
    out: &mut dyn Write,
    input: &Input,
    peak: &Snapshot,
    line: impl Fn(&[Function], u64) -> String,
) -> io::Result<()> {
    let mut result = Ok(());
    input.timeline.for_each_stack(&peak.tree, |stack, bytes| {
        if result.is_ok() {
            result = writeln!(out, "{}", line(stack, bytes));
        }
    });
    result
}

/// Outermost first, between semicolons, which no name may then hold.
fn fold(stack: &[Function]) -> String {
    stack
        .iter()
        .rev()
        .map(|function| one_line(&function.name).replace(';', ","))
        .collect::<Vec<_>>()
        .join(";")
}

/// For flamegraph.pl, inferno and speedscope.
pub fn folded(out: &mut dyn Write, input: &Input, peak: &Snapshot) -> io::Result<()> {
    lines(out, input, peak, |stack, bytes| format!("{} {bytes}", fold(stack)))
}

pub fn csv(out: &mut dyn Write, input: &Input, peak: &Snapshot) -> io::Result<()> {
    // A spreadsheet would run a cell that starts like a formula.
    let cell = |text: &str| {
        let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        format!("\"{guard}{}\"", one_line(text).replace('"', "\"\""))
    };
    writeln!(out, "bytes,holder,place,stack")?;
    lines(out, input, peak, |stack, bytes| {
        let holder = holder(stack.iter().cloned());
        format!("{bytes},{},{},{}", cell(&holder.name), cell(&holder.place), cell(&fold(stack)))
    })
}

/// A protocol buffer message, with the only two wire types that pprof's profile.proto needs.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.len() as u64);
        message.0.extend(bytes);
        message
    }
}

/// The top-level message of profile.proto, by its field numbers.
#[derive(Default)]
struct Pprof {
    message: Message,
    strings: u64,
    locations: FxHashMap<(Rc<str>, Rc<str>), u64>,
}

impl Pprof {
    const SAMPLE_TYPE: u64 = 1;
    const SAMPLE: u64 = 2;
    const LOCATION: u64 = 4;
    const FUNCTION: u64 = 5;
    const STRING: u64 = 6;

    fn add(&mut self, field: u64, bytes: &[u8]) {
        self.message = std::mem::take(&mut self.message).bytes(field, bytes);
    }

    fn string(&mut self, text: &str) -> u64 {
        self.add(Self::STRING, text.as_bytes());
        self.strings += 1;
        self.strings - 1
    }

    fn location(&mut self, function: &Function) -> u64 {
        let key = function.key();
        if let Some(&id) = self.locations.get(&key) {
            return id;
        }
        let id = self.locations.len() as u64 + 1;
        self.locations.insert(key, id);
        let (file, line) = function.file_and_line().unwrap_or_default();
        let (name, file) = (self.string(&function.name), self.string(file));
        self.add(Self::FUNCTION, &Message::default().number(1, id).number(2, name).number(4, file).0);
        let line = Message::default().number(1, id).number(2, line);
        self.add(Self::LOCATION, &Message::default().number(1, id).bytes(4, &line.0).0);
        id
    }

    fn sample(&mut self, stack: &[Function], values: &[u64]) {
        let sample = stack
            .iter()
            .fold(Message::default(), |sample, function| sample.number(1, self.location(function)));
        self.add(Self::SAMPLE, &values.iter().fold(sample, |sample, &value| sample.number(2, value)).0);
    }
}

/// `inuse_space` is the peak. A JSON profile adds all allocations.
pub fn pprof(out: &mut dyn Write, input: &Input, peak: &Snapshot) -> io::Result<()> {
    let (mut profile, kinds) =
        (Pprof::default(), [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_space", "bytes")]);
    profile.string("");
    for (kind, unit) in &kinds[if input.json.is_some() { 0 } else { 2 }..] {
        let sample_type = Message::default().number(1, profile.string(kind)).number(2, profile.string(unit));
        profile.add(Pprof::SAMPLE_TYPE, &sample_type.0);
    }
    input.json_stacks().for_each(|(stack, figures)| {
        profile.sample(&stack, &[figures.allocations, figures.allocated_bytes, figures.peak_bytes])
    });
    if input.json.is_none() {
        input.timeline.for_each_stack(&peak.tree, |stack, bytes| profile.sample(stack, &[bytes]));
    }
    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&profile.message.0).and_then(|()| packed.try_finish())
}
