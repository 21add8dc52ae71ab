//! Memcheck's options for which findings are shown, and which make a run fail. Their defaults are Memcheck's.

use std::rc::Rc;

use super::Suppressions;
use crate::profile::{LeakKind, Leaks};

const USUAL_KINDS: [LeakKind; 2] = [LeakKind::Definite, LeakKind::Possible];

/// `--leak-check`.
#[derive(Clone, Copy, PartialEq)]
pub enum LeakLevel {
    No,
    Summary,
    Full,
}

#[derive(Clone)]
pub struct LeakOptions {
    pub level: LeakLevel,
    pub suppressions: Rc<Suppressions>,
    /// `--error-exitcode`, for which 0 means none.
    pub exit_code: u8,
    /// `--errors-for-leak-kinds`.
    pub failing_kinds: Vec<LeakKind>,
    /// `--show-leak-kinds`.
    pub shown_kinds: Vec<LeakKind>,
}

impl Default for LeakOptions {
    fn default() -> Self {
        Self {
            level: LeakLevel::No,
            suppressions: Rc::default(),
            exit_code: 0,
            failing_kinds: USUAL_KINDS.into(),
            shown_kinds: USUAL_KINDS.into(),
        }
    }
}

impl LeakOptions {
    pub fn is_on(&self) -> bool {
        self.level != LeakLevel::No
    }

    /// Adds kinds to those that are shown, or takes them out.
    pub fn show(&mut self, kinds: &[LeakKind], is_shown: bool) {
        self.shown_kinds.retain(|kind| !kinds.contains(kind));
        if is_shown {
            self.shown_kinds.extend(kinds);
        }
    }

    /// The worst kind among these leaks that `--error-exitcode` counts as an error.
    pub fn failing_kind(&self, leaks: &Leaks) -> Option<LeakKind> {
        let found = self.failing_kinds.iter().copied().filter(|&kind| leaks.of(kind).blocks > 0);
        found.min().filter(|_| self.level == LeakLevel::Full)
    }
}
