//! A process's command line as it is now, for `/proc/PID/cmdline` and for the profiler's summaries.

use std::ops::Range;

use super::{Memory, SpaceId};
use crate::abi::{Access, Addr, PAGE_SIZE};

impl Memory {
    /// The words, each with a NUL after it. This touches no page, so looking changes nothing.
    pub(crate) fn command_line(&self, id: SpaceId) -> Vec<u8> {
        let layout = &self.space_with(id).layout;
        let words = self.written_bytes(id, layout.arguments.clone());
        if words.last().is_none_or(|&last| last == 0) {
            return words;
        }
        // A long title runs on into the environment. Linux then shows it up to its first NUL, within one page.
        let end = layout.environment.end.min(layout.arguments.start + PAGE_SIZE);
        let mut title = self.written_bytes(id, layout.arguments.start..end);
        if let Some(nul) = title.iter().position(|&byte| byte == 0) {
            title.truncate(nul + 1);
        }
        title
    }

    /// The command line as `ps` shows it, or `None` if the process has blanked it.
    pub fn title_of(&self, id: SpaceId) -> Option<String> {
        let line = String::from_utf8_lossy(&self.command_line(id)).replace('\0', " ");
        let title = line.trim_end();
        (!title.is_empty()).then(|| title.to_owned())
    }

    /// The bytes of `range` up to its first page that is untouched or cannot be read.
    fn written_bytes(&self, id: SpaceId, range: Range<Addr>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut next = range.start;
        while next < range.end {
            let entry = self.space_with(id).table.get(next);
            let Some(entry) = entry.filter(|entry| entry.prot().allows(Access::Read)) else { break };
            let Ok(rest) = self.frames.look_at(entry, next.page_offset()..PAGE_SIZE as usize) else { break };
            let length = rest.len().min((range.end - next) as usize);
            bytes.extend(&rest[..length]);
            next = next + length as u64;
        }
        bytes
    }
}
