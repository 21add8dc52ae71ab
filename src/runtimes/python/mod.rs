//! `--python`.

use std::ops::Range;

use emumassif_syscalls::Addr;

use super::Sighting;
use crate::heap::ProfilerSettings;
use crate::symbols::Module;

pub(super) fn recognise(_: Module, _: &Range<Addr>, settings: &ProfilerSettings) -> Option<Sighting> {
    let _ = settings.runtimes.python;
    None
}
