//! The syscalls on the machine as a whole, and how much of each we provide.

use super::syntax::syscalls;
use crate::{machine, random};

syscalls! {
    63 uname => full(machine::uname),
    99 sysinfo => full(machine::sysinfo),
    203 sched_setaffinity => full(machine::sched_setaffinity),
    204 sched_getaffinity => full(machine::sched_getaffinity),
    309 getcpu => full(machine::getcpu),
    318 getrandom => full(random::getrandom),

    missing:
    103 syslog, 134 uselib, 153 vhangup, 155 pivot_root, 156 _sysctl, 163 acct, 165 mount, 166 umount2,
    167 swapon, 168 swapoff, 169 reboot, 170 sethostname, 171 setdomainname, 172 iopl, 173 ioperm,
    174 create_module, 175 init_module, 176 delete_module, 177 get_kernel_syms, 178 query_module,
    179 quotactl, 180 nfsservctl, 181 getpmsg, 182 putpmsg, 183 afs_syscall, 184 tuxcall, 185 security,
    212 lookup_dcookie, 214 epoll_ctl_old, 215 epoll_wait_old, 236 vserver, 246 kexec_load, 248 add_key,
    249 request_key, 250 keyctl, 298 perf_event_open, 313 finit_module, 320 kexec_file_load, 321 bpf,
    428 open_tree, 429 move_mount, 430 fsopen, 431 fsconfig, 432 fsmount, 433 fspick, 442 mount_setattr,
    443 quotactl_fd, 444 landlock_create_ruleset, 445 landlock_add_rule, 446 landlock_restrict_self,
}
