//! A pseudoterminal's line discipline, per termios(3): line editing, echo, and the processing of output.
//!
//! It knows nothing of processes. The two ends feed it, and send the signals that it asks for.

use std::collections::VecDeque;

use crate::abi::Signal;
use crate::abi::terminal::*;

/// A line that is being edited keeps this many bytes besides its end, and loses the rest.
const LONGEST_LINE: usize = 4095;
/// How much may wait in each direction. Linux's figure varies with the sizes of the writes.
const CAPACITY: usize = 16384;
const TAB_WIDTH: usize = 8;
const BACKSPACE: u8 = 0x08;
/// Linux finds words by Latin-1, in which the bytes that start a UTF-8 character are letters.
const FIRST_LATIN_LETTER: u8 = 0xc0;
/// A special character with this value is switched off.
const DISABLED: u8 = 0;

pub(super) struct Discipline {
    modes: Termios,
    /// The lines that have been ended. An empty one stands for the end of the file.
    finished: VecDeque<Vec<u8>>,
    finished_bytes: usize,
    /// The line that is being edited. Without `ICANON` it holds all input, and can be read at once.
    line: Vec<u8>,
    /// The last character was `VLNEXT`, so the next has no special meaning.
    quotes_next: bool,
    /// What the master has yet to read.
    pub output: VecDeque<u8>,
    column: usize,
    /// The column at which the line that is being edited began.
    first_column: usize,
    /// Output has been stopped by `VSTOP` or by `tcflow`.
    pub is_stopped: bool,
    /// What the master has yet to be told, while it is in packet mode.
    pub packet_status: Option<PacketStatus>,
}

bitflags::bitflags! {
    /// The `TIOCPKT_` flags.
    #[derive(Clone, Copy)]
    pub(super) struct PacketStatus: u8 {
        const FLUSHREAD = 0x1;
        const FLUSHWRITE = 0x2;
        const STOP = 0x4;
        const START = 0x8;
        const NOSTOP = 0x10;
        const DOSTOP = 0x20;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Erasure {
    Character,
    Word,
    Line,
}

impl Discipline {
    pub fn new() -> Self {
        let mut characters = [DISABLED; 19];
        #[rustfmt::skip]
        let keys = [
            (VINTR, b'C'), (VQUIT, b'\\'), (VERASE, b'?'), (VKILL, b'U'), (VEOF, b'D'), (VSTART, b'Q'), (VSTOP, b'S'),
            (VSUSP, b'Z'), (VREPRINT, b'R'), (VDISCARD, b'O'), (VWERASE, b'W'), (VLNEXT, b'V'),
        ];
        for (index, key) in keys {
            characters[index] = toggle_control(key);
        }
        characters[VMIN] = 1;
        Self {
            modes: Termios {
                input: ICRNL | IXON,
                output: OPOST | ONLCR,
                control: B38400 | CS8 | CREAD,
                local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
                line_discipline: 0,
                characters,
            },
            finished: VecDeque::new(),
            finished_bytes: 0,
            line: Vec::new(),
            quotes_next: false,
            output: VecDeque::new(),
            column: 0,
            first_column: 0,
            is_stopped: false,
            packet_status: None,
        }
    }

    pub fn modes(&self) -> Termios {
        self.modes
    }

    pub fn set_modes(&mut self, modes: Termios) {
        let was_canonical = self.has(ICANON);
        if self.modes.input & IXON != 0 && modes.input & IXON == 0 {
            self.set_stopped(false);
        }
        match (has_usual_flow_keys(&self.modes), has_usual_flow_keys(&modes)) {
            (true, false) => self.report_instead(PacketStatus::NOSTOP, PacketStatus::DOSTOP),
            (false, true) => self.report_instead(PacketStatus::DOSTOP, PacketStatus::NOSTOP),
            _ => {}
        }
        // A pseudoterminal always carries eight bits without parity.
        self.modes = Termios { control: modes.control & !PARENB | CS8 | CREAD, ..modes };
        if was_canonical && !self.has(ICANON) {
            self.line.splice(..0, self.finished.drain(..).flatten());
            self.finished_bytes = 0;
        } else if !was_canonical && self.has(ICANON) && !self.line.is_empty() {
            self.finish_line();
        }
    }

    /// Whether all of these local modes are on.
    pub fn has(&self, modes: u32) -> bool {
        self.modes.local & modes == modes
    }

    fn is_special(&self, byte: u8, index: usize) -> bool {
        byte != DISABLED && byte == self.modes.characters[index]
    }

    /// How many bytes reads could take now.
    pub fn input_size(&self) -> usize {
        if self.has(ICANON) { self.finished_bytes } else { self.line.len() }
    }

    /// Whether the terminal polls readable.
    pub fn has_input(&self) -> bool {
        if self.has(ICANON) {
            return !self.finished.is_empty();
        }
        let fewest = if self.modes.characters[VTIME] == 0 { self.modes.characters[VMIN] } else { 1 };
        self.line.len() >= usize::from(fewest.max(1))
    }

    pub fn takes_input(&self) -> bool {
        self.input_size() + self.finished.len() < CAPACITY
    }

    pub fn takes_output(&self) -> bool {
        !self.is_stopped && self.output.len() < CAPACITY
    }

    /// Takes input for a read, which never goes past the end of a line.
    pub fn take_input(&mut self, buffer: &mut [u8]) -> usize {
        let is_canonical = self.has(ICANON);
        let source = if is_canonical { self.finished.front_mut() } else { Some(&mut self.line) };
        let Some(source) = source else { return 0 };
        let count = buffer.len().min(source.len());
        buffer[..count].copy_from_slice(source.drain(..count).as_slice());
        if is_canonical {
            if source.is_empty() {
                self.finished.pop_front();
            }
            self.finished_bytes -= count;
        }
        count
    }

    pub fn discard_input(&mut self) {
        self.finished.clear();
        self.finished_bytes = 0;
        self.line.clear();
        self.quotes_next = false;
        self.report(PacketStatus::FLUSHREAD);
    }

    pub fn set_stopped(&mut self, is_stopped: bool) {
        match (std::mem::replace(&mut self.is_stopped, is_stopped), is_stopped) {
            (false, true) => self.report_instead(PacketStatus::STOP, PacketStatus::START),
            (true, false) => self.report_instead(PacketStatus::START, PacketStatus::STOP),
            _ => {}
        }
    }

    pub fn set_packet_mode(&mut self, is_on: bool) {
        self.packet_status = is_on.then_some(self.packet_status.unwrap_or(PacketStatus::empty()));
    }

    pub fn has_status(&self) -> bool {
        self.packet_status.is_some_and(|status| !status.is_empty())
    }

    /// Tells the master of a change, if it is in packet mode.
    pub fn report(&mut self, change: PacketStatus) {
        self.report_instead(change, PacketStatus::empty());
    }

    fn report_instead(&mut self, change: PacketStatus, opposite: PacketStatus) {
        if let Some(status) = &mut self.packet_status {
            *status = (*status - opposite) | change;
        }
    }

    /// Takes a byte that was typed at the master. Returns the signal that it stands for, if any.
    pub fn receive(&mut self, byte: u8) -> Option<Signal> {
        let byte = if self.modes.input & ISTRIP != 0 { byte & 0x7f } else { byte };
        if std::mem::take(&mut self.quotes_next) {
            self.add_to_line(byte);
            return None;
        }
        if self.control_flow(byte) {
            return None;
        }
        if let Some(signal) = self.signal_for(byte) {
            if !self.has(NOFLSH) {
                self.discard_input();
                self.report(PacketStatus::FLUSHWRITE);
            }
            if self.modes.input & IXON != 0 {
                self.set_stopped(false);
            }
            self.echo(byte);
            return Some(signal);
        }
        let translated = match byte {
            b'\r' if self.modes.input & IGNCR != 0 => return None,
            b'\r' if self.modes.input & ICRNL != 0 => b'\n',
            b'\n' if self.modes.input & INLCR != 0 => b'\r',
            _ => byte,
        };
        if self.has(ICANON) {
            self.edit(translated);
        } else if byte == b'\r' && translated == b'\n' {
            self.echo_as_it_is(b"\n");
            self.line.push(b'\n');
        } else {
            self.add_to_line(translated);
        }
        None
    }

    /// Stops or starts output. Says whether that was all that the byte was for.
    fn control_flow(&mut self, byte: u8) -> bool {
        if self.modes.input & IXON == 0 {
            return false;
        }
        let starts = self.is_special(byte, VSTART);
        let stops = !starts && self.is_special(byte, VSTOP);
        if starts || stops || self.modes.input & IXANY != 0 {
            self.set_stopped(stops);
        }
        starts || stops
    }

    fn signal_for(&self, byte: u8) -> Option<Signal> {
        if !self.has(ISIG) {
            return None;
        }
        let keys = [(VINTR, Signal::INT), (VQUIT, Signal::QUIT), (VSUSP, Signal::TSTP)];
        keys.into_iter().find(|&(index, _)| self.is_special(byte, index)).map(|(_, signal)| signal)
    }

    fn edit(&mut self, byte: u8) {
        let is_extended = self.has(IEXTEN);
        if self.is_special(byte, VERASE) {
            self.erase(byte, Erasure::Character);
        } else if is_extended && self.is_special(byte, VWERASE) {
            self.erase(byte, Erasure::Word);
        } else if self.is_special(byte, VKILL) {
            self.erase(byte, Erasure::Line);
        } else if is_extended && self.is_special(byte, VLNEXT) {
            self.quotes_next = true;
            if self.has(ECHOCTL) {
                self.echo_as_it_is(&[b'^', BACKSPACE]);
            }
        } else if is_extended && self.has(ECHO) && self.is_special(byte, VREPRINT) {
            self.echo(byte);
            self.echo_as_it_is(b"\n");
            for byte in self.line.clone() {
                self.echo(byte);
            }
        } else if byte == b'\n' {
            if (self.has(ECHO) || self.has(ECHONL)) && self.output.len() < CAPACITY {
                self.send(b'\n');
            }
            self.line.push(byte);
            self.finish_line();
        } else if self.is_special(byte, VEOF) {
            self.finish_line();
        } else if self.is_special(byte, VEOL) || (is_extended && self.is_special(byte, VEOL2)) {
            self.echo(byte);
            self.line.push(byte);
            self.finish_line();
        } else {
            self.add_to_line(byte);
        }
    }

    fn add_to_line(&mut self, byte: u8) {
        if self.line.is_empty() {
            self.first_column = self.column;
        }
        self.echo(byte);
        if !self.has(ICANON) || self.line.len() < LONGEST_LINE {
            self.line.push(byte);
        }
    }

    fn finish_line(&mut self) {
        self.finished_bytes += self.line.len();
        self.finished.push_back(std::mem::take(&mut self.line));
    }

    /// Does what the editing key `key` is for.
    fn erase(&mut self, key: u8, erasure: Erasure) {
        if self.line.is_empty() {
            return;
        }
        if erasure == Erasure::Line && !self.has(ECHOK | ECHOKE | ECHOE) {
            self.line.clear();
            self.echo(key);
            if self.has(ECHOK) {
                self.echo_as_it_is(b"\n");
            }
            return;
        }
        let mut is_in_word = false;
        while let Some(start) = self.line.iter().rposition(|&byte| !self.continues_character(byte)) {
            let first = self.line[start];
            let is_of_word = first.is_ascii_alphanumeric() || first == b'_' || first >= FIRST_LATIN_LETTER;
            if erasure == Erasure::Word && is_in_word && !is_of_word {
                break;
            }
            is_in_word |= is_of_word;
            let end_column = self.column_after_line();
            self.line.truncate(start);
            if erasure == Erasure::Character && !self.has(ECHOE) {
                self.echo(key);
            } else {
                // A tab has left nothing on the screen to blank out.
                let back: &[u8] = if first == b'\t' { &[BACKSPACE] } else { &[BACKSPACE, b' ', BACKSPACE] };
                self.echo_as_it_is(&back.repeat(end_column - self.column_after_line()));
            }
            if erasure == Erasure::Character {
                break;
            }
        }
    }

    /// Whether a byte is a later one of a UTF-8 character, where the terminal knows of those.
    fn continues_character(&self, byte: u8) -> bool {
        self.modes.input & IUTF8 != 0 && byte & 0xc0 == 0x80
    }

    /// The column that the echo of the line has reached.
    fn column_after_line(&self) -> usize {
        let mut column = self.first_column;
        for &byte in &self.line {
            column += match byte {
                b'\t' => TAB_WIDTH - column % TAB_WIDTH,
                _ if byte.is_ascii_control() && self.has(ECHOCTL) => "^X".len(),
                _ if byte.is_ascii_control() || self.continues_character(byte) => 0,
                _ => 1,
            };
        }
        column
    }

    fn echo(&mut self, byte: u8) {
        if self.has(ECHOCTL) && byte.is_ascii_control() && byte != b'\t' {
            self.echo_as_it_is(&[b'^', toggle_control(byte)]);
        } else {
            self.echo_as_it_is(&[byte]);
        }
    }

    /// An echo never holds up input, so it is lost if the master has left too much unread.
    fn echo_as_it_is(&mut self, bytes: &[u8]) {
        if self.has(ECHO) && self.output.len() < CAPACITY {
            for &byte in bytes {
                self.send(byte);
            }
        }
    }

    /// Passes a byte on to the master, as the output modes say.
    pub fn send(&mut self, byte: u8) {
        let modes = self.modes.output;
        let is_on = |mode: u32| modes & mode == mode;
        if !is_on(OPOST) {
            return self.output.push_back(byte);
        }
        let tab = TAB_WIDTH - self.column % TAB_WIDTH;
        match byte {
            b'\n' if is_on(ONLCR) => self.output.extend(b"\r\n"),
            b'\r' if is_on(ONOCR) && self.column == 0 => {}
            b'\r' if is_on(OCRNL) => self.output.push_back(b'\n'),
            b'\t' if is_on(XTABS) => self.output.extend(b" ".repeat(tab)),
            _ => self.output.push_back(byte),
        }
        self.column = match byte {
            b'\n' if is_on(ONLCR) || is_on(ONLRET) => 0,
            b'\r' if !is_on(OCRNL) || is_on(ONLRET) => 0,
            b'\t' => self.column + tab,
            BACKSPACE => self.column.saturating_sub(1),
            _ if byte.is_ascii_control() || self.continues_character(byte) => self.column,
            _ => self.column + 1,
        };
    }
}

fn has_usual_flow_keys(modes: &Termios) -> bool {
    modes.input & IXON != 0
        && modes.characters[VSTOP] == toggle_control(b'S')
        && modes.characters[VSTART] == toggle_control(b'Q')
}

/// Turns the letter of a control key into the byte that it sends, or that byte into the letter.
fn toggle_control(byte: u8) -> u8 {
    byte ^ 0x40
}
