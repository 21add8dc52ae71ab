//! How the shell or the plugin that starts a suite's tests tells the session of them: by a `write` of a mark and a word.
//! That needs nothing compiled, and the bytes may go to `/dev/null`.

use std::fs;
use std::path::Path;

use emumassif_syscalls::{Addr, Kernel, Pid};

use crate::analyses::tests::Suite;
use crate::files::leftovers::remove_tree;

pub const MARK: &str = "\u{1}emumassif-test ";
/// Within the run's temporary directory, each test finds this one empty.
pub const TEST_DIRECTORY: &str = "test";

const SYS_WRITE: u64 = 1;
const LONGEST_MESSAGE: u64 = 1 << 16;
/// Each step begins this many seconds after the run's start, so that the steps before it lie in its past.
const PACKAGES_TIME: u64 = 1200;
const FILE_TIME: u64 = 2400;
const TEST_TIME: u64 = 3600;

pub struct Mark {
    writer: Pid,
    message: String,
}

/// The mark that the current thread is about to write, if it is.
pub fn read(kernel: &mut Kernel) -> Option<Mark> {
    let (_, writer) = kernel.current_ids();
    let (context, memory) = kernel.running();
    let regs = &context.regs;
    if regs.rax != SYS_WRITE || !(MARK.len() as u64..LONGEST_MESSAGE).contains(&regs.rdx) {
        return None;
    }
    let start = Addr(regs.rsi);
    if memory.inspect(start, MARK.len()) != MARK.as_bytes() {
        return None;
    }
    let bytes = memory.inspect(start, regs.rdx as usize);
    Some(Mark { writer, message: String::from_utf8_lossy(bytes.get(MARK.len()..)?).into_owned() })
}

/// Call this once the turn that wrote the mark has been charged for. `temporary` is the run's temporary directory.
pub fn heed(
    Mark { writer, message }: &Mark,
    suite: &Suite,
    kernel: &mut Kernel,
    instructions: u64,
    temporary: &Path,
) {
    let words = message.split_once(' ').unwrap_or((message, ""));
    // What the last test has left running would be charged to the next.
    if matches!(words.0, "name" | "packages" | "file")
        && let Some(mut spared) = suite.older_processes.take()
    {
        spared.push(*writer);
        kernel.kill_all(&spared);
    }
    match words {
        ("name", name) => {
            suite.older_processes.set(Some(kernel.process_ids()));
            suite.announce(name, instructions);
            kernel.pin_again(TEST_TIME);
            let own = temporary.join(TEST_DIRECTORY);
            remove_tree(&own);
            // If this fails, the test will say so when it needs the directory.
            let _ = fs::create_dir(own);
        }
        ("packages", _) => kernel.pin_again(PACKAGES_TIME),
        ("file", _) => kernel.pin_again(FILE_TIME),
        ("failed", _) => suite.note_failure(),
        ("open", _) => {
            suite.open(instructions);
            kernel.renew_slice();
        }
        _ => suite.close(instructions),
    }
}
