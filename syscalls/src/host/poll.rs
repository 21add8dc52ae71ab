//! Waiting for host descriptors, real time and host signals, for the scheduler and for inherited pipes.

use std::rc::Rc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{HostFd, fifo, reversed, signals, tape, translate};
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
    sleep(waits, timeout);
    tell_readiness(waits)
}

/// Whether a client has knocked, for a call that then gives way.
pub fn has_knock() -> bool {
    tape::news("knock", || fifo::has_knock().then_some(())).is_some()
}

/// The first half of [`wait`], which leaves nothing on the tape. Says whether a descriptor or a signal has ended it.
/// A replay waits for nothing.
pub fn sleep(waits: &mut [HostWait], mut timeout: Option<Duration>) -> bool {
    if tape::is_replaying() {
        return true;
    }
    // A server may be killed as it waits, and its recording must then have its last request.
    if tape::is_on()
        && timeout != Some(Duration::ZERO)
        && let Some(until_flush) = tape::time_until_flush()
        && timeout.is_none_or(|timeout| timeout > until_flush)
    {
        if poll(waits, Some(until_flush)) {
            return true;
        }
        tape::flush();
        timeout = timeout.map(|timeout| timeout - until_flush);
    }
    poll(waits, timeout)
}

/// The second half of [`wait`], after which a replay has the same answers.
pub fn tell_readiness(waits: &mut [HostWait]) -> bool {
    if tape::is_on() {
        let questions = Vec::from_iter(waits.iter().map(|wait| (wait.fd.number(), wait.wanted.bits())));
        let ready = tape::ask(("ready", questions), || {
            let all = waits.iter().map(|wait| wait.ready.bits()).enumerate();
            Vec::from_iter(all.filter(|&(_, bits)| bits != 0))
        });
        for (index, bits) in ready {
            if let Some(wait) = waits.get_mut(index) {
                wait.ready = Events::from_bits_retain(bits);
            }
        }
    }
    is_any_ready(waits)
}

fn is_any_ready(waits: &[HostWait]) -> bool {
    waits.iter().any(|wait| !wait.ready.is_empty())
}

fn poll(waits: &mut [HostWait], timeout: Option<Duration>) -> bool {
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
    is_any_ready(waits) || signals::is_signal_waiting()
}
