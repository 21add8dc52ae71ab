//! Fuzzes the reports. `scripts/fuzz` seeds this target with massif.out files.
#![no_main]

mod reports;

libfuzzer_sys::fuzz_target!(|file: &[u8]| reports::make_all(file));
