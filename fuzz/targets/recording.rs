//! A recording's chunks, its stored answers and its facts. A fuzzing build accepts any checksum.
#![no_main]

use emumassif_syscalls::tape::{self, State};

const MOST_QUESTIONS: u32 = 1000;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // A replay keeps its file for good.
    if tape::replay(Vec::leak(file.to_vec())).is_err() {
        return;
    }
    tape::attachment("debug file");
    for _ in (0..MOST_QUESTIONS).take_while(|_| tape::state() == State::Replaying) {
        tape::ask::<Vec<String>>("setup", || panic!("a replay has asked the host"));
    }
});
