//! Answers those who reach the running profiler: `emumassif-report`, `vgdb` and gdb.
//!
//! Clients are served between turns, or while a debugger has a turn suspended. A monitor command never holds the
//! guest up for longer than it takes. A debugger halts every process, and the clock with them.

mod debugger;
mod monitor;
mod pointers;
mod queries;
mod registers;
mod requests;
mod signals;
mod snapshots;
mod stops;
mod unpacked;

use std::cell::Cell;
use std::time::{Duration, Instant};

use emumassif_syscalls::{Kernel, Signal, fifo, is_asked_to_end, status_line, tape};

use super::processes::Processes;
use super::records::Records;
use crate::cpu::Cpu;
use crate::live::packets::{ACKNOWLEDGEMENT, Message, REJECTION, framed, from_hex};
use crate::live::{Arrival, Channel};
use debugger::Debugger;
use snapshots::SuspendedTurn;
use stops::PlannedStops;

/// How often to look for a client while the guest computes. While it waits for the host, a client wakes us.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub struct Clients {
    channel: Option<Channel>,
    next_look: Instant,
    conversation: Conversation,
    debugger: Option<Debugger>,
    stops: PlannedStops,
    /// The signal that a debugger has sent, until the turn is over.
    sent_signal: Option<signals::SentSignal>,
    /// The last number that `%n` gave in a client's file.
    names_counted: Cell<u32>,
    unpacked: Option<unpacked::Unpacked>,
    pub has_killed_replay: bool,
}

/// What the present client has settled.
#[derive(Default)]
struct Conversation {
    skips_acknowledgements: bool,
    /// The label or the pid of the process that it has chosen.
    process: Option<String>,
}

impl Clients {
    pub fn new(records: &Records) -> Result<Self, String> {
        let options = &records.options.live;
        let stops = PlannedStops::new(options, records.options.profiles_whole_tree)?;
        let prefix = options.prefix();
        let mut channel = None;
        if !options.is_refused {
            match Channel::open(&prefix) {
                Ok(opened) => channel = Some(opened),
                Err(error) => {
                    let message = format!(
                        "snapshots and gdb cannot reach this run, since its pipes cannot be made in {}: {error}; \
                         choose another place with TMPDIR or --vgdb-prefix",
                        prefix.directory().display()
                    );
                    if !stops.is_empty() {
                        return Err(message);
                    } else if options.prefix.is_some() {
                        records.log.warn(&message);
                    } else {
                        records.log.detail(&message);
                    }
                }
            }
        }
        Ok(Self {
            channel,
            next_look: Instant::now() + LOOK_INTERVAL,
            conversation: Conversation::default(),
            debugger: None,
            stops,
            sent_signal: None,
            names_counted: Cell::new(0),
            unpacked: None,
            has_killed_replay: false,
        })
    }

    fn send(&mut self, bytes: &[u8]) {
        if let Some(channel) = &mut self.channel {
            channel.send(bytes);
        }
    }

    fn reply(&mut self, body: impl AsRef<[u8]>) {
        self.send(&framed(body.as_ref()));
    }

    fn holds_guest(&self) -> bool {
        self.stops.reached.is_some() || self.debugger.as_ref().is_some_and(Debugger::is_in_control)
    }
}

/// The clients, with what answering them takes.
pub struct Attendant<'a> {
    pub clients: &'a mut Clients,
    pub kernel: &'a mut Kernel,
    pub cpu: &'a mut Cpu,
    pub processes: &'a mut Processes,
    pub records: &'static Records,
}

impl Attendant<'_> {
    /// Call this between turns.
    #[inline]
    pub(super) fn answer_clients(&mut self, now: Instant) {
        if self.clients.debugger.is_some() {
            self.tell_debugger_of_changes();
        }
        if now >= self.clients.next_look || fifo::has_knock() {
            self.serve(None);
        }
        if let Some(sent) = self.clients.sent_signal.take() {
            self.send_signal(sent);
        }
    }

    fn send_signal(&mut self, sent: signals::SentSignal) {
        if tape::is_replaying() && sent.signal == Signal::KILL {
            self.clients.has_killed_replay = true;
        } else if self.may_change_guest() {
            if let Some(debugger) = &mut self.clients.debugger {
                debugger.signals.own = Some(sent);
            }
            self.kernel.signal_for_debugger(sent.thread, sent.signal);
        }
    }

    /// Says why if a debugger may not.
    fn may_change_guest(&self) -> bool {
        const REFUSAL: &str =
            "a replay runs as it was recorded, so gdb cannot change its memory, its registers or its signals";
        if tape::is_replaying() {
            self.records.log.warn_once_of_host(REFUSAL.to_owned());
        }
        !tape::is_replaying()
    }

    /// Answers what has arrived, and goes on doing so for as long as the guest is to be held.
    #[cold]
    fn serve(&mut self, turn: Option<SuspendedTurn>) {
        while let Some(channel) = &mut self.clients.channel {
            for arrival in channel.receive() {
                self.on_arrival(arrival, turn);
            }
            // The user must be able to end a run that waits for a debugger.
            if is_asked_to_end() {
                self.clients.stops.reached = None;
            }
            if !self.clients.holds_guest() {
                break;
            }
            status_line::clear();
            if let Some(channel) = &self.clients.channel {
                channel.wait_for_client(LOOK_INTERVAL);
            }
        }
        self.clients.next_look = Instant::now() + LOOK_INTERVAL;
    }

    fn on_arrival(&mut self, arrival: Arrival, turn: Option<SuspendedTurn>) {
        let acknowledges = !self.clients.conversation.skips_acknowledgements;
        match arrival {
            Arrival::HangUp => {
                self.clients.conversation = Conversation::default();
                self.detach_debugger();
            }
            Arrival::Message(Message::Interrupt) => self.interrupt_for_debugger(),
            Arrival::Message(Message::Garbled) if acknowledges => self.clients.send(REJECTION),
            Arrival::Message(Message::Garbled) => self.clients.reply(requests::FAILED),
            Arrival::Message(Message::Packet(packet)) => {
                if acknowledges {
                    self.clients.send(ACKNOWLEDGEMENT);
                }
                self.on_packet(&String::from_utf8_lossy(&packet), turn);
            }
        }
    }

    fn on_packet(&mut self, packet: &str, turn: Option<SuspendedTurn>) {
        if packet == "QStartNoAckMode" {
            self.clients.conversation.skips_acknowledgements = true;
            self.clients.reply(requests::DONE);
        } else if let Some(command) = packet.strip_prefix("qRcmd,") {
            self.answer_monitor_command(&from_hex(command.as_bytes()).unwrap_or_default(), turn);
        } else if let Some(reply) = self.answer_debugger(packet) {
            self.clients.reply(reply);
        }
    }
}
