//! Counts temporary allocations: blocks that a thread frees before it allocates again. The books keep one count.

use emumassif_syscalls::Pid;
use rustc_hash::FxHashMap;

use super::live_blocks::BlockId;
use crate::profile::SiteId;

#[derive(Clone, Default)]
pub struct Temporaries {
    running: Option<Pid>,
    /// The running thread's last block.
    latest: Option<BlockId>,
    /// The same for the threads that are not running.
    latest_of: FxHashMap<Pid, BlockId>,
    by_site: Vec<u64>,
}

impl Temporaries {
    pub fn at(&self, site: SiteId) -> u64 {
        self.by_site.get(site.index()).copied().unwrap_or(0)
    }

    pub(super) fn switch_to(&mut self, thread: Pid) {
        let previous = self.running.replace(thread);
        if previous == Some(thread) {
            return;
        }
        self.latest_of.extend(previous.zip(self.latest));
        self.latest = self.latest_of.remove(&thread);
    }

    /// A resize is the thread's next allocation too.
    #[inline]
    pub(super) fn allocated(&mut self, id: BlockId) {
        self.latest = Some(id);
    }

    #[inline]
    pub(super) fn released(&mut self, id: BlockId, site: SiteId) {
        if self.latest == Some(id) {
            self.latest = None;
            self.add(site, 1);
        }
    }

    #[inline]
    pub(super) fn add(&mut self, site: SiteId, count: u64) {
        if site.index() >= self.by_site.len() {
            self.by_site.resize(site.index() + 1, 0);
        }
        self.by_site[site.index()] += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_threads_own_next_allocation_ends_a_temporary() {
        let first = BlockId::FIRST;
        let second = first.next();
        let third = second.next();
        let mut temporaries = Temporaries::default();
        temporaries.switch_to(Pid(1));
        temporaries.allocated(first);
        temporaries.switch_to(Pid(2));
        temporaries.allocated(second);
        temporaries.allocated(third);
        temporaries.released(second, SiteId::ROOT);
        assert_eq!(temporaries.at(SiteId::ROOT), 0);
        temporaries.switch_to(Pid(1));
        temporaries.released(first, SiteId::ROOT);
        assert_eq!(temporaries.at(SiteId::ROOT), 1);

        // A block that changes threads is no temporary one.
        temporaries.released(third, SiteId::ROOT);
        assert_eq!(temporaries.at(SiteId::ROOT), 1);
    }
}
