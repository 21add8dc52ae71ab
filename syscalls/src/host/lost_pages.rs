//! Keeps the profiler alive when it touches a page of a view that is *lost*: its file has been cut short, or the
//! disk has no room for it. The host then raises SIGBUS, and the handler in `signals` calls this.
//!
//! Rust cannot jump out of a handler. So our own accesses finish on a blank page that stands in for the lost one,
//! and their result is thrown away. The engine's accesses are left to the engine.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

/// An access found that its page is lost.
#[derive(Debug)]
pub struct LostPage;

/// Gets the host's address of an access that failed. It only returns if the access was not the engine's.
pub type EngineRescue = extern "C" fn(*mut c_void);

static ENGINE_RESCUE: OnceLock<EngineRescue> = OnceLock::new();

thread_local! {
    /// An address in the page that [`guarded`] is accessing, or null.
    static GUARDED: Cell<*mut u8> = const { Cell::new(null_mut()) };
    /// Where the host's page is kept while a blank one stands in for it, or null.
    static SET_ASIDE: Cell<*mut c_void> = const { Cell::new(null_mut()) };
}

pub fn set_engine_rescue(rescue: EngineRescue) {
    let _ = ENGINE_RESCUE.set(rescue);
}

/// Runs `access`, which touches the guest's page at `page` in a view, and no other.
pub(super) fn guarded<T>(page: *mut u8, access: impl FnOnce() -> T) -> Result<T, LostPage> {
    GUARDED.set(page);
    compiler_fence(SeqCst);
    let result = access();
    compiler_fence(SeqCst);
    GUARDED.set(null_mut());
    let set_aside = SET_ASIDE.replace(null_mut());
    if set_aside.is_null() {
        return Ok(result);
    }
    // SAFETY: the first page is the view's own, and the second is the blank one that has taken its place.
    assert!(unsafe { move_page(set_aside, host_page_of(page)) }, "a lost page could not be put back");
    Err(LostPage)
}

/// Says whether the access to `address` can be tried again.
pub(super) fn on_bus_error(address: *mut c_void) -> bool {
    let page = host_page_of(GUARDED.get());
    if page.is_null() {
        if let Some(rescue) = ENGINE_RESCUE.get() {
            rescue(address);
        }
        return false;
    }
    if host_page_of(address.cast()) != page {
        return false;
    }
    // SAFETY: the first call replaces nothing, the second replaces its result, and the third fills the gap left.
    unsafe {
        let place = map_blank(null_mut(), 0);
        SET_ASIDE.set(place);
        place != libc::MAP_FAILED && move_page(page, place) && map_blank(page, libc::MAP_FIXED) == page
    }
}

fn host_page_of(address: *mut u8) -> *mut c_void {
    address.map_addr(|address| address & !(rustix::param::page_size() - 1)).cast()
}

/// # Safety
/// With `MAP_FIXED`, the caller must own the page.
unsafe fn map_blank(at: *mut c_void, placement: i32) -> *mut c_void {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | placement;
    // SAFETY: the caller owns whatever the mapping replaces.
    unsafe { libc::mmap(at, rustix::param::page_size(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) }
}

/// # Safety
/// The caller must own both pages.
#[cfg(target_os = "linux")]
unsafe fn move_page(from: *mut c_void, to: *mut c_void) -> bool {
    let size = rustix::param::page_size();
    // SAFETY: the caller owns the page that goes, and the one that it replaces.
    unsafe { rustix::mm::mremap_fixed(from, size, size, rustix::mm::MremapFlags::MAYMOVE, to) }.is_ok()
}

/// Only Linux can move a mapping.
#[cfg(not(target_os = "linux"))]
unsafe fn move_page(_: *mut c_void, _: *mut c_void) -> bool {
    false
}
