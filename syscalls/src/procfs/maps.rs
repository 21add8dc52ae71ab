//! The files in /proc/PID that list a process's mappings.

use std::ops::Range;

use super::process::Described;
use super::{Entry, size_line};
use crate::Kernel;
use crate::abi::{Addr, PAGE_SIZE, Prot};
use crate::memory::{ADDRESS_LIMIT, Label, Lock, Mapping, OnFork, RangeResidency};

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
        let locked = if mapping.is_locked() { proportional_size(&residency) } else { 0 };
        let sizes =
            [("Size", range.end - range.start), ("KernelPageSize", PAGE_SIZE), ("MMUPageSize", PAGE_SIZE)];
        for (name, bytes) in sizes.into_iter().chain(totals(&residency)).chain(details(&residency, locked)) {
            text.extend(size_line(name, bytes).bytes());
        }
        text.extend(format!("THPeligible:    0\nVmFlags: {}\n", vm_flags(&mapping)).bytes());
    }
    Entry::Text(text)
}

/// The sums of `smaps` over all mappings.
pub(super) fn smaps_rollup(k: &mut Kernel, _: Described) -> Entry {
    let mut locked = 0;
    for (range, _) in k.memory.mappings().filter(|(_, mapping)| mapping.is_locked()) {
        locked += proportional_size(&k.memory.residency_within(range));
    }
    let start = k.memory.mappings().next().map_or(Addr::NULL, |(range, _)| range.start);
    let end = k.memory.mappings().last().map_or(Addr::NULL, |(range, _)| range.end);
    let mut text = with_name(&format!("{:08x}-{:08x} ---p 00000000 00:00 0 ", start.0, end.0), b"[rollup]");
    let residency = k.memory.residency_within(Addr::NULL..ADDRESS_LIMIT);
    let shares = [
        ("Pss_Anon", residency.anonymous_share.round() as u64),
        ("Pss_File", 0),
        ("Pss_Shmem", residency.shared_memory_share.round() as u64),
    ];
    for (name, bytes) in totals(&residency).into_iter().chain(shares).chain(details(&residency, locked)) {
        text.extend(size_line(name, bytes).bytes());
    }
    Entry::Text(text)
}

fn proportional_size(residency: &RangeResidency) -> u64 {
    (residency.anonymous_share + residency.shared_memory_share).round() as u64
}

/// Every resident page is shown as dirty, since none has a copy on disk.
fn totals(residency: &RangeResidency) -> [(&'static str, u64); 3] {
    let proportional = proportional_size(residency);
    [("Rss", residency.total), ("Pss", proportional), ("Pss_Dirty", proportional)]
}

fn details(residency: &RangeResidency, locked: u64) -> [(&'static str, u64); 15] {
    [
        ("Shared_Clean", 0),
        ("Shared_Dirty", residency.total - residency.exclusive),
        ("Private_Clean", 0),
        ("Private_Dirty", residency.exclusive),
        ("Referenced", residency.total),
        ("Anonymous", residency.anonymous),
        ("LazyFree", 0),
        ("AnonHugePages", 0),
        ("ShmemPmdMapped", 0),
        ("FilePmdMapped", 0),
        ("Shared_Hugetlb", 0),
        ("Private_Hugetlb", 0),
        ("Swap", 0),
        ("SwapPss", 0),
        ("Locked", locked),
    ]
}

/// The codes of proc(5) that apply to a mapping, each followed by a space.
fn vm_flags(mapping: &Mapping) -> String {
    let flags = [
        ("rd ", mapping.prot.contains(Prot::READ)),
        ("wr ", mapping.prot.contains(Prot::WRITE)),
        ("ex ", mapping.prot.contains(Prot::EXEC)),
        ("sh ", mapping.is_shared() && mapping.may_write()),
        ("mr ", true),
        ("mw ", mapping.may_write()),
        ("me ", true),
        ("ms ", mapping.is_shared()),
        ("gd ", mapping.label == Label::Stack),
        ("lo ", mapping.is_locked()),
        ("lf ", mapping.lock == Lock::OnFault),
        ("dc ", mapping.on_fork == OnFork::Omit),
        ("wf ", mapping.on_fork == OnFork::Wipe),
    ];
    flags.into_iter().filter(|&(_, applies)| applies).map(|(code, _)| code).collect()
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
        let ((major, minor), inode) = k.file_numbers(file.key());
        return with_name(&format!("{start} {offset:08x} {major:02x}:{minor:02x} {inode} "), file.path());
    }
    if let Some(source) = &mapping.source {
        // Linux backs shared anonymous memory with a file that has no name.
        let offset = source.offset_of(range.start);
        return with_name(&format!("{start} {offset:08x} 00:01 0 "), b"/dev/zero (deleted)");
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
