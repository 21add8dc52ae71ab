//! Counts temporary allocations: blocks that a thread frees before it allocates again. The books keep one count.

use emumassif_syscalls::{Addr, Pid};
use rustc_hash::FxHashMap;

use crate::profile::SiteId;

#[derive(Clone, Default)]
pub struct Temporaries {
    running: Option<Pid>,
    /// The running thread's last block, while that is live.
    latest: Option<Addr>,
    /// The same for the threads that are not running, both ways round.
    latest_of: FxHashMap<Pid, Addr>,
    allocator_of: FxHashMap<Addr, Pid>,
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
        if let (Some(previous), Some(address)) = (previous, self.latest) {
            self.latest_of.insert(previous, address);
            self.allocator_of.insert(address, previous);
        }
        self.latest = self.latest_of.remove(&thread);
        if let Some(address) = self.latest {
            self.allocator_of.remove(&address);
        }
    }

    #[inline]
    pub(super) fn allocated(&mut self, address: Addr) {
        self.latest = Some(address);
    }

    /// Returns whether the block was a temporary one.
    #[inline]
    pub(super) fn released(&mut self, address: Addr, site: SiteId) -> bool {
        if self.latest != Some(address) {
            self.forget(address);
            return false;
        }
        self.latest = None;
        self.count(site);
        true
    }

    /// A resize is the thread's next allocation, so the old block was no temporary one.
    pub(super) fn resized(&mut self, old: Addr, new: Addr) {
        self.forget(old);
        self.allocated(new);
    }

    #[inline]
    pub(super) fn count(&mut self, site: SiteId) {
        if site.index() >= self.by_site.len() {
            self.by_site.resize(site.index() + 1, 0);
        }
        self.by_site[site.index()] += 1;
    }

    /// Another thread's last block may be the one that has gone, and its address may come back.
    #[inline]
    fn forget(&mut self, address: Addr) {
        if !self.allocator_of.is_empty()
            && let Some(thread) = self.allocator_of.remove(&address)
        {
            self.latest_of.remove(&thread);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_threads_own_next_allocation_ends_a_temporary() {
        let mut temporaries = Temporaries::default();
        temporaries.switch_to(Pid(1));
        temporaries.allocated(Addr(16));
        temporaries.switch_to(Pid(2));
        temporaries.allocated(Addr(32));
        temporaries.allocated(Addr(48));
        assert!(!temporaries.released(Addr(32), SiteId::ROOT));
        temporaries.switch_to(Pid(1));
        assert!(temporaries.released(Addr(16), SiteId::ROOT));

        // A block that changes threads is no temporary one, and neither is the next at its address.
        assert!(!temporaries.released(Addr(48), SiteId::ROOT));
        temporaries.allocated(Addr(48));
        temporaries.switch_to(Pid(2));
        assert!(!temporaries.released(Addr(48), SiteId::ROOT));
        assert_eq!(temporaries.at(SiteId::ROOT), 1);
    }
}
