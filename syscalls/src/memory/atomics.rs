//! Changes to guest memory that are atomic for host processes too. Locked instructions and futexes use them.

use std::sync::atomic::{Ordering, fence};

use super::Memory;
use crate::abi::{Access, Addr, Errno, Ptr};
use crate::host::{ATOMIC_SIZE, HostPage};

impl Memory {
    /// Whether the guest has ever been able to write to a mapping that a host process may have too.
    pub fn may_race_with_host(&self) -> bool {
        self.files.may_race_with_host
    }

    /// Replaces the number in up to 16 bytes by a function of itself, and returns what it was. The function may be
    /// called more than once. This orders the accesses around it, wherever the number lies.
    pub fn update(
        &mut self,
        address: Addr,
        size: usize,
        change: impl Fn(u128) -> u128,
    ) -> Result<u128, Errno> {
        let entry = self.entry(address, Access::Write)?;
        if let Some(page) = self.frames.host_page_of(entry) {
            if address.page_offset() % ATOMIC_SIZE + size <= ATOMIC_SIZE {
                let old = self.update_in_host(page, address, size, change);
                self.frames.before_change(entry.frame);
                return old;
            }
            self.warn_of_split_update(address);
        }
        let mut bytes = [0; ATOMIC_SIZE];
        self.read_bytes(address, &mut bytes[..size])?;
        let old = u128::from_le_bytes(bytes);
        self.write_bytes(address, &change(old).to_le_bytes()[..size])?;
        fence(Ordering::SeqCst);
        Ok(old)
    }

    pub(crate) fn update_word(&mut self, word: Ptr<u32>, change: impl Fn(u32) -> u32) -> Result<u32, Errno> {
        let old = self.update(word.addr, size_of::<u32>(), |old| change(old as u32).into())?;
        Ok(old as u32)
    }

    fn update_in_host(
        &self,
        page: &HostPage,
        address: Addr,
        size: usize,
        change: impl Fn(u128) -> u128,
    ) -> Result<u128, Errno> {
        let place = address.page_offset() % ATOMIC_SIZE;
        let shift = 8 * place;
        let mask = u128::MAX >> (8 * (ATOMIC_SIZE - size)) << shift;
        let change_piece = |piece: u128| piece & !mask | change((piece & mask) >> shift) << shift & mask;
        let exchanged =
            page.update(address.page_offset() - place, change_piece).map_err(|_| self.lost(address))?;
        if exchanged.was_contended {
            let name = self.name_of_file_at(address);
            self.note_outside(format_args!("it shared the mapped file {name} with a process outside"));
        }
        Ok((exchanged.old & mask) >> shift)
    }

    #[cold]
    fn warn_of_split_update(&mut self, address: Addr) {
        if self.page_open_to_host(address).is_some() {
            let name = self.name_of_file_at(address);
            self.files.warn(format!(
                "a locked instruction on {name} crosses a multiple of {ATOMIC_SIZE} bytes, so it is not atomic for \
                 processes outside"
            ));
        }
    }
}
