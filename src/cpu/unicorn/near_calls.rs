//! Puts the engine's translation buffer within 2 GiB of our code, so that it calls us directly.
//!
//! Linux gives a new mapping the highest gap that fits. With every large gap above the executable held,
//! the buffer lands just below it. `Engine::open` is the only caller.

/// Runs `create`, during which the engine maps its buffer.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[allow(unsafe_code)]
pub fn with_buffer_nearby<T>(create: impl FnOnce() -> T) -> T {
    /// Address space that is taken and has no memory behind it.
    struct Held {
        start: *mut libc::c_void,
        size: usize,
    }

    impl Drop for Held {
        fn drop(&mut self) {
            // SAFETY: the mapping is ours, and nothing points into it.
            unsafe { libc::munmap(self.start, self.size) };
        }
    }

    /// No gap is larger than half of the host's 47 bits of address space.
    const LARGEST_GAP: usize = 1 << 46;

    // Under `ulimit -v` the held space would leave none for the buffer.
    if emumassif_syscalls::address_space_limit().is_some() {
        return create();
    }
    let our_code = super::on_translate as *const () as usize;
    let mut held = Vec::new();
    let mut size = LARGEST_GAP;
    while size >= super::BUFFER_SIZE as usize {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the host chooses the address, so no existing memory is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            size /= 2;
            continue;
        }
        let gap = Held { start, size };
        if start.addr() > our_code {
            held.push(gap);
        } else {
            // No gap of this size is left above our code.
            drop(gap);
            size /= 2;
        }
    }
    create()
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
pub fn with_buffer_nearby<T>(create: impl FnOnce() -> T) -> T {
    create()
}
