//! The syscalls on memory, and how much of each we provide.

use super::syntax::syscalls;
use crate::memory::{advice, calls as mm, locking, remap, remote, segments};

syscalls! {
    9 mmap => partial(mm::mmap, "no `MAP_HUGETLB` or `MAP_GROWSDOWN`; host devices cannot be mapped"),
    10 mprotect => full(mm::mprotect),
    11 munmap => full(mm::munmap),
    12 brk => full(mm::brk),
    25 mremap => full(remap::mremap),
    26 msync => full(advice::msync),
    27 mincore => partial(advice::mincore, "every page of a file on disk is reported as cached"),
    28 madvise => partial(advice::madvise, "no `MADV_HWPOISON` or `MADV_SOFT_OFFLINE`; `MADV_COLLAPSE` and hints on paging have no effect"),
    29 shmget => partial(segments::shmget, "segments are private to the run"),
    30 shmat => full(segments::shmat),
    31 shmctl => partial(segments::shmctl, "only `shmat` and `shmdt` change the times and the last pid"),
    67 shmdt => full(segments::shmdt),
    149 mlock => full(locking::mlock),
    150 munlock => full(locking::munlock),
    151 mlockall => full(locking::mlockall),
    152 munlockall => full(locking::munlockall),
    237 mbind => refused(ENOSYS, "as on a kernel without NUMA"),
    238 set_mempolicy => refused(ENOSYS, "as on a kernel without NUMA"),
    239 get_mempolicy => refused(ENOSYS, "as on a kernel without NUMA"),
    256 migrate_pages => refused(ENOSYS, "as on a kernel without NUMA"),
    279 move_pages => refused(ENOSYS, "as on a kernel without NUMA"),
    310 process_vm_readv => full(remote::process_vm_readv),
    311 process_vm_writev => full(remote::process_vm_writev),
    324 membarrier => full(mm::membarrier),
    325 mlock2 => full(locking::mlock2),
    329 pkey_mprotect => full(mm::pkey_mprotect),
    330 pkey_alloc => refused(ENOSPC, "the CPU has no protection keys"),
    331 pkey_free => refused(EINVAL, "the CPU has no protection keys"),
    450 set_mempolicy_home_node => refused(ENOSYS, "as on a kernel without NUMA"),
    453 map_shadow_stack => refused(EOPNOTSUPP, "the CPU has no shadow stacks"),

    missing:
    216 remap_file_pages, 323 userfaultfd, 440 process_madvise, 447 memfd_secret, 448 process_mrelease,
}
