//! Waiting for host descriptors, real time and host signals, for the scheduler and for inherited pipes.

use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{HostFd, fifo, reversed, signals, translate};
use crate::abi::Events;

/// A question about one descriptor, and room for the answer.
pub struct HostWait {
    pub fd: Rc<HostFd>,
    pub wanted: Events,
    pub ready: Events,
}

impl HostWait {
    pub fn new(fd: &Rc<HostFd>, wanted: Events) -> Self {
        Self { fd: fd.clone(), wanted, ready: Events::empty() }
    }
}

const EVENTS: &[(Events, PollFlags)] = &[
    (Events::IN, PollFlags::IN),
    (Events::RDNORM, PollFlags::IN),
    (Events::PRI, PollFlags::PRI),
    (Events::OUT, PollFlags::OUT),
    (Events::WRNORM, PollFlags::OUT),
    (Events::ERR, PollFlags::ERR),
    (Events::HUP, PollFlags::HUP),
    #[cfg(target_os = "linux")]
    (Events::RDHUP, PollFlags::RDHUP),
];

/// Waits until a descriptor is ready, the time is up, a signal has arrived or a client knocks. Says whether a
/// descriptor is ready.
pub fn wait(waits: &mut [HostWait], timeout: Option<Duration>) -> bool {
    let door = if timeout == Some(Duration::ZERO) { None } else { fifo::listened_to() };
    let wanted = |wait: &HostWait| translate(wait.wanted, EVENTS.iter().copied());
    let mut fds: Vec<PollFd> = waits.iter().map(|wait| PollFd::new(&*wait.fd, wanted(wait))).collect();
    fds.extend(signals::doorbell().map(|doorbell| PollFd::new(doorbell, PollFlags::IN)));
    fds.extend(door.as_deref().map(|door| PollFd::new(door, PollFlags::IN)));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // The only likely error is an interruption, which leaves nothing ready.
    let _ = rustix::event::poll(&mut fds, timeout.as_ref());
    let ready: Vec<PollFlags> = fds.iter().map(PollFd::revents).collect();
    if door.is_some() && ready.last().is_some_and(|ready| !ready.is_empty()) {
        fifo::note_knock();
    }
    for (wait, ready) in waits.iter_mut().zip(ready) {
        wait.ready = translate(ready, reversed(EVENTS.iter().copied())) & (wait.wanted | Events::ALWAYS);
    }
    waits.iter().any(|wait| !wait.ready.is_empty())
}
