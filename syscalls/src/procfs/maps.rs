//! The files in /proc/PID that list a process's mappings.

use std::ops::Range;

use super::process::Described;
use super::{Entry, size_line};
use crate::Kernel;
use crate::abi::{Addr, Prot};
use crate::memory::{Label, Mapping};

/// The column in which a mapping's name starts.
const NAME_COLUMN: usize = 73;

pub(super) fn maps(k: &mut Kernel, _: Described) -> Entry {
    let mut text = Vec::new();
    for (range, mapping) in all_mappings(k) {
        text.extend(heading(k, &range, &mapping));
    }
    Entry::Text(text)
}

pub(super) fn smaps(k: &mut Kernel, _: Described) -> Entry {
    let mut text = Vec::new();
    for (range, mapping) in all_mappings(k) {
        text.extend(heading(k, &range, &mapping));
        let residency = k.memory.residency_within(range.clone());
        let sizes = [
            ("Size", range.end - range.start),
            ("Rss", residency.shared + residency.private),
            ("Shared_Dirty", residency.shared),
            ("Private_Dirty", residency.private),
        ];
        for (name, bytes) in sizes {
            text.extend(size_line(name, bytes).bytes());
        }
    }
    Entry::Text(text)
}

fn all_mappings(k: &Kernel) -> Vec<(Range<Addr>, Mapping)> {
    k.memory.mappings().map(|(range, mapping)| (range, mapping.clone())).collect()
}

/// A mapping's line in `maps`.
fn heading(k: &mut Kernel, range: &Range<Addr>, mapping: &Mapping) -> Vec<u8> {
    let start = format!("{:08x}-{:08x} {}", range.start.0, range.end.0, permissions(mapping));
    if let Some(source) = &mapping.source
        && let Some(file) = source.pages.file()
    {
        let offset = source.offset_of(range.start);
        let (device, inode) = k.file_numbers(file.key());
        return with_name(&format!("{start} {offset:08x} 00:{device:02x} {inode} "), file.path());
    }
    let name = match mapping.label {
        Label::Heap => "[heap]",
        Label::Stack => "[stack]",
        Label::None => "",
    };
    with_name(&format!("{start} 00000000 00:00 0 "), name.as_bytes())
}

fn permissions(mapping: &Mapping) -> String {
    let letter = |prot, letter| if mapping.prot.contains(prot) { letter } else { '-' };
    let sharing = if mapping.is_shared() { 's' } else { 'p' };
    String::from_iter([letter(Prot::READ, 'r'), letter(Prot::WRITE, 'w'), letter(Prot::EXEC, 'x'), sharing])
}

/// Ends a line with a name, in which a newline is escaped as on Linux.
fn with_name(columns: &str, name: &[u8]) -> Vec<u8> {
    let width = if name.is_empty() { 0 } else { NAME_COLUMN };
    let mut line = format!("{columns:width$}").into_bytes();
    for &byte in name {
        if byte == b'\n' {
            line.extend(b"\\012");
        } else {
            line.push(byte);
        }
    }
    line.push(b'\n');
    line
}
