//! The text of a `.valgrindrc`.
#![no_main]

use emumassif::internal::{Request, parse, parse_words};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(Request::Profile(mut options)) = parse(["program".into()]) else {
        panic!("a .valgrindrc is in the way")
    };
    if parse_words(&mut options, "file", text).is_ok() {
        for pattern in options.outputs() {
            pattern.expand("1", b"program", &mut 0);
            pattern.directory_and_names(b"program").1(text.as_bytes());
        }
    }
});
