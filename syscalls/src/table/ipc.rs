//! The syscalls on semaphores and message queues, and how much of each we provide.

use super::syntax::syscalls;

syscalls! {
    missing:
    64 semget, 65 semop, 66 semctl, 68 msgget, 69 msgsnd, 70 msgrcv, 71 msgctl, 220 semtimedop, 240 mq_open,
    241 mq_unlink, 242 mq_timedsend, 243 mq_timedreceive, 244 mq_notify, 245 mq_getsetattr,
}
