//! System V semaphores and message queues, per sysvipc(7). They belong to the run, so no host process sees
//! them. The syscall table calls `semaphores` and `queues`, and shared memory uses `registry` too.

pub mod queues;
pub mod registry;
pub mod semaphores;
mod waiters;

use registry::Registry;

/// The flag that makes an operation fail where it would wait.
const IPC_NOWAIT: u32 = 0o4000;

#[derive(Default)]
pub struct Ipc {
    semaphore_sets: Registry<semaphores::SemaphoreSet>,
    queues: Registry<queues::MessageQueue>,
}
