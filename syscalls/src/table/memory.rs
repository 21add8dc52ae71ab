//! The syscalls on memory, and how much of each we provide.

use super::syntax::syscalls;
use crate::memory::{advice, calls as mm, remap, segments};

syscalls! {
    9 mmap => partial(mm::mmap, "no `MAP_HUGETLB` or `MAP_GROWSDOWN`; host devices cannot be mapped"),
    10 mprotect => full(mm::mprotect),
    11 munmap => full(mm::munmap),
    12 brk => full(mm::brk),
    25 mremap => partial(remap::mremap, "no `MREMAP_DONTUNMAP`, and no old size of 0"),
    26 msync => full(advice::msync),
    27 mincore => full(advice::mincore),
    28 madvise => partial(advice::madvise, "no `MADV_REMOVE`; hints have no effect"),
    29 shmget => partial(segments::shmget, "segments are private to the run"),
    30 shmat => full(segments::shmat),
    31 shmctl => partial(segments::shmctl, "`IPC_STAT` and `IPC_RMID` only"),
    67 shmdt => full(segments::shmdt),
    149 mlock => partial(advice::mlock, "checks the range and locks nothing"),
    150 munlock => full(advice::mlock),
    237 mbind => refused(ENOSYS, "as on a kernel without NUMA"),
    238 set_mempolicy => refused(ENOSYS, "as on a kernel without NUMA"),
    239 get_mempolicy => refused(ENOSYS, "as on a kernel without NUMA"),
    324 membarrier => full(mm::membarrier),
    325 mlock2 => partial(advice::mlock, "as `mlock`"),
    330 pkey_alloc => refused(ENOSPC, "the CPU has no protection keys"),
    453 map_shadow_stack => refused(EOPNOTSUPP, "the CPU has no shadow stacks"),

    missing:
    151 mlockall, 152 munlockall, 216 remap_file_pages, 256 migrate_pages, 279 move_pages,
    310 process_vm_readv, 311 process_vm_writev, 323 userfaultfd, 329 pkey_mprotect, 331 pkey_free,
    440 process_madvise, 447 memfd_secret, 448 process_mrelease, 450 set_mempolicy_home_node,
}
