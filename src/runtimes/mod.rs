//! Language runtimes whose programs we can show in their own terms. Each is a module behind `heap`'s `Runtime`.

mod go;
mod python;

use crate::heap::KnownRuntime;
use crate::stacks::GREATEST_DEPTH;

const MASSIFS_DEPTH: usize = 30;

/// `--python` and `--go`.
#[derive(Clone, Copy, Default)]
pub struct RuntimeChoice {
    pub python: bool,
    pub go: bool,
}

impl RuntimeChoice {
    /// The `--depth` of a run that gives none. Massif's would often end within a library of Python or Go, short of the
    /// user's own line.
    pub fn default_depth(self) -> usize {
        if self.python || self.go { GREATEST_DEPTH } else { MASSIFS_DEPTH }
    }

    pub fn known(self) -> Vec<KnownRuntime> {
        vec![
            KnownRuntime { recognise: python::recognise, is_wanted: self.python, has_own_heap: false },
            KnownRuntime { recognise: go::recognise, is_wanted: self.go, has_own_heap: true },
        ]
    }
}
