//! The framing of GDB's remote protocol, as the GDB manual's "Remote Protocol" describes it. Both sides use it.

use std::fmt::Write;

/// The most bytes between a packet's `$` and `#`. With its frame it fits the buffer of `vgdb`.
pub const LONGEST_PACKET: usize = 16_000;
/// A client sends this outside a packet to stop the program. `vgdb` also begins with one.
pub const INTERRUPT: u8 = 0x03;
pub const ACKNOWLEDGEMENT: &[u8] = b"+";
pub const REJECTION: &[u8] = b"-";

const ESCAPE: u8 = b'}';
const ESCAPED_BIT: u8 = 0x20;
/// A packet ends with `#` and two digits.
const TRAILER_BYTES: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Message {
    Packet(Vec<u8>),
    /// A packet that is too long, or whose checksum is wrong.
    Garbled,
    Interrupt,
}

/// Finds the messages in a stream of bytes. Acknowledgements and noise between them are dropped.
#[derive(Default)]
pub struct PacketReader {
    /// What has come since the `$` of a packet that is not yet whole.
    unfinished: Option<Vec<u8>>,
}

impl PacketReader {
    pub fn take(&mut self, byte: u8) -> Option<Message> {
        match byte {
            b'$' => self.unfinished = Some(Vec::new()),
            // No request that we understand is binary, so this is never part of one.
            INTERRUPT => {
                self.unfinished = None;
                return Some(Message::Interrupt);
            }
            _ => self.unfinished.as_mut()?.push(byte),
        }
        let message = match self.unfinished.as_deref()? {
            [body @ .., b'#', high, low] if from_hex(&[*high, *low]) == Some(vec![checksum(body)]) => {
                Message::Packet(body.to_vec())
            }
            [.., b'#', _, _] => Message::Garbled,
            bytes if bytes.len() > LONGEST_PACKET + TRAILER_BYTES => Message::Garbled,
            _ => return None,
        };
        self.unfinished = None;
        Some(message)
    }
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, &byte| sum.wrapping_add(byte))
}

/// A packet as it is sent. The body may be binary.
pub fn framed(body: &[u8]) -> Vec<u8> {
    let mut packet = vec![b'$'];
    for &byte in body {
        if matches!(byte, b'$' | b'#' | b'*' | ESCAPE) {
            packet.extend([ESCAPE, byte ^ ESCAPED_BIT]);
        } else {
            packet.push(byte);
        }
    }
    let trailer = format!("#{:02x}", checksum(&packet[1..]));
    packet.extend(trailer.bytes());
    packet
}

pub fn to_hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

pub fn from_hex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |character: u8| char::from(character).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
    text.chunks(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(bytes: &[u8]) -> Vec<Message> {
        let mut reader = PacketReader::default();
        bytes.iter().filter_map(|&byte| reader.take(byte)).collect()
    }

    #[test]
    fn packets_are_framed_as_gdb_frames_them() {
        assert_eq!(framed(b"OK"), b"$OK#9a");
        assert_eq!(framed(b"#"), b"$}\x03#80");
    }

    #[test]
    fn a_reader_recovers_from_nonsense() {
        let endless = [b"$".as_slice(), &[b'x'; 2 * LONGEST_PACKET]].concat();
        let stream = [b"+noise$OK#00$cut off\x03".as_slice(), &endless, b"$also cut$OK#9a"].concat();
        let expected =
            [Message::Garbled, Message::Interrupt, Message::Garbled, Message::Packet(b"OK".to_vec())];
        assert_eq!(messages(&stream), expected);
    }
}
