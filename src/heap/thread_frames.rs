//! `--separate-threads`: the frame that stands for a thread. The session names each thread as its turn begins.

use emumassif_syscalls::Pid;
use rustc_hash::FxHashMap;

use super::profiler::Profiler;
use crate::profile::{FrameId, FrameKind};
use crate::stacks::{Frames, NamedFrame};

#[derive(Default)]
pub struct ThreadFrames {
    /// The frame of the thread that is running, or that ran last.
    pub current: Option<FrameId>,
    /// Each thread's place in the order in which they first ran, from 1.
    numbers: FxHashMap<Pid, usize>,
}

impl Profiler {
    /// A thread that nobody has named has the first thread's name, `is_unnamed`, and is told apart by a number.
    pub fn name_thread(&self, thread: Pid, name: &[u8], is_unnamed: bool, frames: &mut Frames) {
        let threads = &mut self.books.borrow_mut().threads;
        let next_number = threads.numbers.len() + 1;
        let number = *threads.numbers.entry(thread).or_insert(next_number);
        let mut name = String::from_utf8_lossy(name).into_owned();
        if is_unnamed {
            name += &format!(" #{number}");
        }
        threads.current = Some(frames.intern_named(NamedFrame::new(FrameKind::Thread, name)));
    }
}
