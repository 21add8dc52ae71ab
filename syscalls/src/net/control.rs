//! Ancillary data, per cmsg(3): the descriptors and credentials that `sendmsg` and `recvmsg` pass.

use std::rc::Rc;

use zerocopy::{FromBytes, IntoBytes};

use super::Socket;
use super::inbox::Envelope;
use crate::Kernel;
use crate::abi::socket::{SO_PASSCRED, SOL_SOCKET};
use crate::abi::{Addr, Errno, Fd, guest_struct};
use crate::files::OpenFile;

guest_struct! {
    /// `cmsghdr`.
    struct ControlHeader {
        length: u64,
        level: i32,
        kind: i32,
    }
}

const SCM_RIGHTS: i32 = 1;
const SCM_CREDENTIALS: i32 = 2;
const HEADER_SIZE: usize = size_of::<ControlHeader>();
/// Each item starts at a multiple of this.
const ALIGNMENT: usize = 8;
/// Linux's default `optmem_max`.
const LONGEST_CONTROL: u64 = 20480;

/// The files that a sender's ancillary data names.
pub(super) fn read_passed_files(
    k: &mut Kernel,
    start: Addr,
    length: u64,
) -> Result<Vec<Rc<OpenFile>>, Errno> {
    if length > LONGEST_CONTROL {
        return Err(Errno::ENOBUFS);
    }
    let control: Vec<u8> = k.memory.read_array(start.into(), length as usize)?;
    let mut files = Vec::new();
    let mut rest = &control[..];
    while let Ok((item, _)) = ControlHeader::read_from_prefix(rest) {
        let data = rest.get(HEADER_SIZE..item.length as usize).ok_or(Errno::EINVAL)?;
        if item.level == SOL_SOCKET && item.kind == SCM_RIGHTS {
            for &number in data.as_chunks().0 {
                files.push(k.file_or_path(Fd(i32::from_le_bytes(number)))?);
            }
        }
        rest = rest.get((item.length as usize).next_multiple_of(ALIGNMENT)..).unwrap_or_default();
    }
    Ok(files)
}

/// The ancillary data for a receiver.
pub(super) struct ControlData {
    pub bytes: Vec<u8>,
    /// Whether something did not fit.
    pub was_cut: bool,
}

impl ControlData {
    /// Describes `envelope` in at most `room` bytes, and gives the receiver the descriptors that fit.
    pub fn unpack(
        k: &mut Kernel,
        socket: &Socket,
        envelope: &Envelope,
        room: usize,
        close_on_exec: bool,
    ) -> Self {
        let mut control = Self { bytes: Vec::new(), was_cut: false };
        if socket.is_on(SO_PASSCRED) {
            control.append(SCM_CREDENTIALS, envelope.sender.as_bytes());
        }
        let fitting = room.saturating_sub(control.bytes.len() + HEADER_SIZE) / size_of::<i32>();
        let mut numbers: Vec<i32> = Vec::new();
        for file in envelope.files.iter().take(fitting) {
            let Ok(fd) = k.install(file.clone(), Fd(0), close_on_exec) else { break };
            numbers.push(fd.0);
        }
        control.was_cut = numbers.len() < envelope.files.len() || control.bytes.len() > room;
        if !numbers.is_empty() {
            control.append(SCM_RIGHTS, numbers.as_bytes());
        }
        control.bytes.truncate(room);
        control
    }

    fn append(&mut self, kind: i32, data: &[u8]) {
        let header = ControlHeader { length: (HEADER_SIZE + data.len()) as u64, level: SOL_SOCKET, kind };
        self.bytes.extend(header.as_bytes());
        self.bytes.extend(data);
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT), 0);
    }
}
