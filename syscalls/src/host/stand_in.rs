//! What a replay's shared mappings show in place of their files, which it must not touch.
//!
//! Each file has a region of one sparse file in memory, so that any number of them take one descriptor.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::held_file::Descriptor;
use super::{FileKey, HostFd, HostPage};
use crate::abi::{Errno, PAGE_SIZE};

const REGION_BYTES: u64 = 1 << 44;

struct Regions {
    file: Rc<HostFd>,
    starts: FxHashMap<FileKey, u64>,
}

thread_local! {
    static REGIONS: RefCell<Option<Regions>> = const { RefCell::new(None) };
}

pub(super) struct StandIn {
    file: Rc<HostFd>,
    start: u64,
    views: Descriptor,
}

impl StandIn {
    pub fn of(key: FileKey, is_writable: bool) -> Result<Self, Errno> {
        REGIONS.with_borrow_mut(|regions| {
            let Regions { file, starts } = match regions {
                Some(regions) => regions,
                None => regions
                    .insert(Regions { file: Rc::new(HostFd::anonymous()?), starts: FxHashMap::default() }),
            };
            let next = (starts.len() as u64).checked_mul(REGION_BYTES).ok_or(Errno::ENOMEM)?;
            let start = *starts.entry(key).or_insert(next);
            // With large pages, qemu-user maps only as much as a file has at the time.
            if start == next {
                file.truncate(start.saturating_add(REGION_BYTES))?;
            }
            Ok(Self { file: file.clone(), start, views: Descriptor::new(file.clone(), is_writable) })
        })
    }

    /// It can be used once [`Self::set_page`] has given it its bytes.
    pub fn page(&self, page: u64) -> Result<HostPage, Errno> {
        let offset = self.start + page * PAGE_SIZE;
        self.views.page(offset, offset + PAGE_SIZE)
    }

    pub fn set_page(&self, page: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.file.write_at(bytes, self.start + page * PAGE_SIZE).map(drop)
    }
}
