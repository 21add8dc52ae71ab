//! Counts the values of one type, finds the fields that are zero in all of them, and keeps a sample for a closer look.

use std::ops::Range;

use emumassif_syscalls::{Addr, Memory, Random};

use crate::heap::graph::values::{Field, LayoutRef, Run};
use crate::heap::graph::{WORD_BYTES, word_at};
use crate::profile::retainers::StackBytes;
use crate::profile::types::{HeapField, HeapType};

/// A sample that reaches this size is halved.
const LARGEST_SAMPLE: usize = 2048;
const WORD_BITS: u64 = u64::BITS as u64;

pub struct Census {
    pub layout: LayoutRef,
    pub count: u64,
    /// Those of the blocks that hold the values.
    pub bytes: u64,
    pub sample: Vec<Addr>,
    /// The indices of the fields that have been zero so far.
    zero_fields: Vec<usize>,
    /// About one value in this many is sampled. The gaps are random, since data often repeats with a period.
    mean_gap: u64,
    /// The number of the next value to sample.
    next_sampled: u64,
    random: Random,
}

pub fn is_zero(range: Range<Addr>, memory: &Memory) -> bool {
    memory.touched_parts(range).all(|part| {
        memory.peek_page(part.start).is_none_or(|page| {
            page[part.start.page_offset()..][..(part.end - part.start) as usize].iter().all(|&byte| byte == 0)
        })
    })
}

fn is_field_zero(field: &Field, value: Addr, memory: &Memory) -> bool {
    let start = value + field.offset;
    let bits = match &field.bits {
        Some(bits) => bits.start..bits.end.min(WORD_BITS),
        None if field.size() <= WORD_BYTES => 0..field.size() * u64::from(u8::BITS),
        None => return is_zero(start..start + field.size(), memory),
    };
    bits.is_empty()
        || (word_at(start, memory) << (WORD_BITS - bits.end)) >> (WORD_BITS - bits.end + bits.start) == 0
}

impl Census {
    pub fn new(layout: LayoutRef) -> Self {
        Self {
            zero_fields: Vec::from_iter(0..layout.fields.len()),
            layout,
            count: 0,
            bytes: 0,
            sample: Vec::new(),
            mean_gap: 1,
            next_sampled: 0,
            random: Random::new(0),
        }
    }

    pub fn add(&mut self, run: Run, memory: &Memory) {
        let end = self.count + run.count;
        while self.next_sampled < end {
            self.sample.push(run.first + (self.next_sampled - self.count) * run.stride);
            if self.sample.len() == LARGEST_SAMPLE {
                self.sample.retain(|_| self.random.draw().is_multiple_of(2));
                self.mean_gap *= 2;
            }
            self.next_sampled += 1 + self.random.draw() % (2 * self.mean_gap - 1);
        }
        self.count = end;
        if self.zero_fields.is_empty() || run.count == 0 {
            return;
        }
        if run.count == 1 {
            return self.check_fields(run.first, memory);
        }
        // A huge array may be almost untouched.
        let mut next = 0;
        for part in memory.touched_parts(run.first..run.first + run.count * run.stride) {
            let end = (part.end - run.first).div_ceil(run.stride);
            for index in ((part.start - run.first) / run.stride).max(next)..end {
                self.check_fields(run.first + index * run.stride, memory);
            }
            next = end;
        }
    }

    fn check_fields(&mut self, value: Addr, memory: &Memory) {
        self.zero_fields.retain(|&index| is_field_zero(&self.layout.fields[index], value, memory));
    }

    pub fn to_type(&self, stacks: Vec<StackBytes>) -> HeapType {
        let fields = self.layout.fields.iter().enumerate().map(|(index, field)| HeapField {
            name: field.name.to_string(),
            offset: field.offset,
            size: field.size(),
            bits: field.bits.as_ref().map(|bits| bits.end - bits.start),
            always_zero: self.count > 0 && self.zero_fields.contains(&index),
        });
        HeapType {
            name: self.layout.name.to_string(),
            unknown: false,
            size: self.layout.size,
            count: self.count,
            bytes: self.bytes,
            padding_bytes: self.layout.padding().saturating_mul(self.count),
            fields: fields.collect(),
            stacks,
        }
    }
}
