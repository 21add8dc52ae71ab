//! The syscalls on semaphores and message queues, and how much of each we provide.

use super::syntax::syscalls;
use crate::ipc::{queues, semaphores};

syscalls! {
    64 semget => partial(semaphores::semget, "sets are private to the run"),
    65 semop => full(semaphores::semop),
    66 semctl => full(semaphores::semctl),
    68 msgget => partial(queues::msgget, "queues are private to the run"),
    69 msgsnd => full(queues::msgsnd),
    70 msgrcv => full(queues::msgrcv),
    71 msgctl => full(queues::msgctl),
    220 semtimedop => full(semaphores::semtimedop),

    missing:
    240 mq_open, 241 mq_unlink, 242 mq_timedsend, 243 mq_timedreceive, 244 mq_notify, 245 mq_getsetattr,
}
