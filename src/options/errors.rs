//! Memcheck's options for which findings are shown, and which make a run fail. Their defaults are Memcheck's.

use crate::profile::{LeakKind, Leaks};

const USUAL_KINDS: [LeakKind; 2] = [LeakKind::Definite, LeakKind::Possible];

pub struct ErrorOptions {
    /// `--error-exitcode`, for which 0 means none.
    pub exit_code: u8,
    /// `--errors-for-leak-kinds`.
    pub failing_kinds: Vec<LeakKind>,
    /// `--show-leak-kinds`.
    pub shown_kinds: Vec<LeakKind>,
}

impl ErrorOptions {
    pub fn new() -> Self {
        Self { exit_code: 0, failing_kinds: USUAL_KINDS.into(), shown_kinds: USUAL_KINDS.into() }
    }

    /// Adds kinds to those that are shown, or takes them out.
    pub(super) fn show(&mut self, kinds: &[LeakKind], is_shown: bool) {
        self.shown_kinds.retain(|kind| !kinds.contains(kind));
        if is_shown {
            self.shown_kinds.extend(kinds);
        }
    }

    /// The status that a process gets in place of its own, and why, if it has errors that count.
    pub fn verdict(&self, leaks: Option<&Leaks>, bad_frees: u64) -> Option<(u8, String)> {
        if self.exit_code == 0 {
            return None;
        }
        let has_blocks = |kind: &&LeakKind| leaks.is_some_and(|leaks| leaks.of(**kind).blocks > 0);
        let cause = match self.failing_kinds.iter().filter(has_blocks).min() {
            Some(kind) => format!("the process has blocks that are {}", kind.phrase()),
            None if bad_frees > 0 => "the process has freed what was no live block".to_owned(),
            None => return None,
        };
        Some((self.exit_code, cause))
    }
}
