//! Transparent huge pages: the first write to an aligned 2 MiB of private memory may make all of it resident.
//!
//! Frames stay 4 KiB each. Nothing joins small pages later, as Linux's `khugepaged` does in the background.

use std::ops::Range;

use super::{Label, Memory};
use crate::abi::{Addr, PAGE_SIZE};

const HUGE_PAGE_SIZE: u64 = 512 * PAGE_SIZE;

/// The kernel's setting.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum HugePages {
    Never,
    #[default]
    Madvise,
    Always,
}

impl HugePages {
    /// The text of /sys/kernel/mm/transparent_hugepage/enabled.
    pub(crate) fn listing(self) -> &'static str {
        match self {
            Self::Never => "always madvise [never]\n",
            Self::Madvise => "always [madvise] never\n",
            Self::Always => "[always] madvise never\n",
        }
    }
}

/// What the guest has asked of one mapping.
#[derive(Clone, Copy, PartialEq)]
pub enum HugeAdvice {
    None,
    Wanted,
    Refused,
}

impl Memory {
    /// The setting for the process that runs, which may have turned huge pages off for itself.
    pub(crate) fn set_huge_pages(&mut self, setting: HugePages) {
        self.huge_pages = setting;
    }

    pub(super) fn advise_huge_pages(&mut self, part: Range<Addr>, advice: HugeAdvice) {
        self.space.wants_huge_pages |= advice == HugeAdvice::Wanted;
        self.change_mappings(part, |mapping| mapping.huge_advice = advice);
    }

    /// The huge page that the first write to `page` brings, if it brings one.
    #[inline]
    pub(super) fn huge_page_at(&self, page: Addr) -> Option<Range<Addr>> {
        let is_default = self.huge_pages == HugePages::Always;
        if self.huge_pages == HugePages::Never || !(is_default || self.space.wants_huge_pages) {
            return None;
        }
        let (extent, mapping) = self.mapping_at(page)?;
        let is_wanted = match mapping.huge_advice {
            // Linux grows the main stack page by page, so a huge page never fits in it.
            HugeAdvice::None => is_default && mapping.label != Label::Stack,
            HugeAdvice::Wanted => true,
            HugeAdvice::Refused => false,
        };
        let start = page - page.0 % HUGE_PAGE_SIZE;
        let huge = start..start + HUGE_PAGE_SIZE;
        let fits = mapping.source.is_none() && extent.start <= huge.start && huge.end <= extent.end;
        let is_empty = || !self.space.table.entries_within(huge.clone()).any(|entry| entry.is_resident());
        (is_wanted && fits && is_empty()).then_some(huge)
    }
}
