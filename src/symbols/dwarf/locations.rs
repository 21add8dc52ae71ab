//! Works out where a local variable is, from DWARF's expression and a frame's registers.

use std::ops::Range;

use emumassif_syscalls::Addr;
use gimli::{DwAt, Encoding, EvaluationResult, Expression, Operation, Piece, Value};

use super::entry::DebugEntry;
use super::until_error;
use crate::symbols::SectionReader;

const WORD_BYTES: u64 = 8;
/// A damaged expression may loop.
const MOST_OPERATIONS: u32 = 1000;
/// Only small variables are ever split into pieces.
const LARGEST_SPLIT_VARIABLE: u64 = 4096;

/// What an expression may ask about the call that it is in.
pub trait FrameValues {
    /// A general register by DWARF's number.
    fn register(&self, number: u16) -> Option<u64>;
    /// The caller's stack pointer.
    fn cfa(&self) -> Option<Addr>;
    fn word(&self, address: Addr) -> u64;
}

pub enum VariableValue {
    At(Addr),
    /// It lies in registers or in pieces. Those that are lost read as zeros.
    Bytes(Vec<u8>),
}

/// A call whose registers and memory are unknown, and whose caller's stack pointer is zero.
struct AnyFrame;

impl FrameValues for AnyFrame {
    fn register(&self, _: u16) -> Option<u64> {
        None
    }

    fn cfa(&self) -> Option<Addr> {
        Some(Addr::NULL)
    }

    fn word(&self, _: Addr) -> u64 {
        0
    }
}

/// A variable's place while one instruction runs.
pub(super) struct Location {
    expression: Expression<SectionReader>,
    frame_base: Option<Expression<SectionReader>>,
    encoding: Encoding,
}

fn expression_at(entry: &DebugEntry, name: DwAt, address: u64) -> Option<Expression<SectionReader>> {
    let value = entry.value(name)?;
    if let Some(expression) = value.exprloc_value() {
        return Some(expression);
    }
    let mut list = entry.unit.raw().attr_locations(value).ok()??;
    let current =
        until_error(|| list.next()).find(|item| (item.range.begin..item.range.end).contains(&address));
    current.map(|item| item.data)
}

impl Location {
    pub fn of(variable: &DebugEntry, function: &DebugEntry, address: u64) -> Option<Self> {
        Some(Self {
            expression: expression_at(variable, gimli::DW_AT_location, address)?,
            frame_base: expression_at(function, gimli::DW_AT_frame_base, address),
            encoding: variable.unit.raw().encoding(),
        })
    }

    /// The parts of a variable of Go's that lie in any call's frame. Each has its offsets in the variable, and its
    /// start's from the caller's stack pointer. A variable in one piece has no end.
    pub fn parts_in_frame(&self) -> Option<Vec<(Range<u64>, u64)>> {
        let mut operations = self.expression.operations(self.encoding);
        if until_error(|| operations.next()).any(|operation| matches!(operation, Operation::Deref { .. })) {
            return None;
        }
        let mut parts = Vec::new();
        let mut start = 0_u64;
        // Go's frame base is the caller's stack pointer.
        for piece in self.pieces(self.expression, Some(0), &AnyFrame)? {
            let end =
                piece.size_in_bits.map_or(u64::MAX, |bits| start.saturating_add(bits / u64::from(u8::BITS)));
            if let gimli::Location::Address { address } = piece.location {
                parts.push((start..end, address));
            }
            start = end;
        }
        Some(parts)
    }

    pub fn evaluate(&self, size: u64, frame: &dyn FrameValues) -> Option<VariableValue> {
        let frame_base = self.frame_base.and_then(|expression| {
            match self.pieces(expression, None, frame)?.first()?.location {
                gimli::Location::Address { address } => Some(address),
                gimli::Location::Register { register } => frame.register(register.0),
                _ => None,
            }
        });
        let pieces = self.pieces(self.expression, frame_base, frame)?;
        if let [Piece { size_in_bits: None, location: gimli::Location::Address { address }, .. }] = pieces[..]
        {
            return Some(VariableValue::At(Addr(address)));
        }
        let mut bytes = Vec::new();
        for piece in pieces {
            let length = piece.size_in_bits.map_or(size, |bits| bits / u64::from(u8::BITS));
            if bytes.len() as u64 + length.min(LARGEST_SPLIT_VARIABLE + 1) > LARGEST_SPLIT_VARIABLE {
                return None;
            }
            let words = (0..).map(|index| word_of(&piece.location, index, frame).unwrap_or(0));
            bytes.extend(words.flat_map(u64::to_le_bytes).take(length as usize));
        }
        Some(VariableValue::Bytes(bytes))
    }

    fn pieces(
        &self,
        expression: Expression<SectionReader>,
        frame_base: Option<u64>,
        frame: &dyn FrameValues,
    ) -> Option<Vec<Piece<SectionReader>>> {
        let mut evaluation = expression.evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => return Some(evaluation.result()),
                EvaluationResult::RequiresFrameBase => evaluation.resume_with_frame_base(frame_base?),
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(frame.cfa()?.0)
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(frame.register(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } if u64::from(size) == WORD_BYTES => {
                    evaluation.resume_with_memory(Value::Generic(frame.word(Addr(address))))
                }
                // A function's static variable is found among the globals, and a value at entry is gone.
                _ => return None,
            };
        }
    }
}

fn word_of(location: &gimli::Location<SectionReader>, index: u64, frame: &dyn FrameValues) -> Option<u64> {
    match *location {
        gimli::Location::Address { address } => Some(frame.word(Addr(address) + index * WORD_BYTES)),
        gimli::Location::Register { register } if index == 0 => frame.register(register.0),
        gimli::Location::Value { value } if index == 0 => value.to_u64(u64::MAX).ok(),
        _ => None,
    }
}
