//! The largest processes of a whole tree, for both summaries.

use std::cmp::Reverse;

use super::model::MomentChoice;
use super::section::{Section, SectionView, share_row};
use super::with_commas;
use crate::profile::processes::JsonProcess;

/// The most characters that a command takes in a summary.
const LONGEST_COMMAND: usize = 160;

pub fn sections(processes: &[JsonProcess], view: &SectionView) -> Vec<Section> {
    let (when, bytes_of): (String, fn(&JsonProcess) -> u64) = match view.moment {
        MomentChoice::End => (view.end_phrase().to_owned(), |process| process.at_exit_bytes),
        _ => ("at the peak".to_owned(), |process| process.peak_bytes),
    };
    let mut holding: Vec<&JsonProcess> = processes.iter().filter(|process| bytes_of(process) > 0).collect();
    if holding.is_empty() {
        return Vec::new();
    }
    holding.sort_by_key(|process| Reverse(bytes_of(process)));
    let total = holding.iter().map(|process| bytes_of(process)).fold(0, u64::saturating_add);
    let mut rows = Vec::new();
    for process in holding.iter().take(view.rows) {
        rows.push(share_row(bytes_of(process), total, &label(process)));
    }
    if let Some(others) = holding.get(view.rows..).filter(|others| !others.is_empty()) {
        let bytes = others.iter().map(|process| bytes_of(process)).fold(0, u64::saturating_add);
        rows.push(share_row(bytes, total, &format!("({} more)", with_commas(others.len() as u64))));
    }
    vec![Section::new(format!("Largest processes {when}"), rows)]
}

/// Workers often share one command, so the number tells them apart.
pub fn label(process: &JsonProcess) -> String {
    format!("[{}] {}", process.number, short_command(&process.command))
}

/// A command that is too long loses its options first, since the files say which run of a compiler it was.
pub fn short_command(command: &str) -> String {
    if command.chars().count() <= LONGEST_COMMAND {
        return command.to_owned();
    }
    let mut words: Vec<&str> = Vec::new();
    for word in command.split(' ') {
        if words.is_empty() {
            words.extend(word.rsplit('/').next());
        } else if !word.starts_with('-') {
            words.push(word);
        } else if words.last() != Some(&"…") {
            words.push("…");
        }
    }
    let short = words.join(" ");
    match short.char_indices().nth(LONGEST_COMMAND) {
        Some((cut, _)) => format!("{}…", &short[..cut]),
        None => short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_keeps_its_files() {
        let options = "-Iinclude ".repeat(20);
        assert_eq!(short_command(&format!("/usr/lib/cc1 {options}big.c -o big.s")), "cc1 … big.c … big.s");
        assert_eq!(short_command("/usr/lib/cc1 -O2 big.c"), "/usr/lib/cc1 -O2 big.c");
        assert_eq!(short_command(&"é".repeat(200)), "é".repeat(160) + "…");
    }
}
