//! Reads a stored profile, and makes every report of it.

use std::io::sink;

use emumassif::internal::check::{Budgets, check};
use emumassif::internal::{diff::Diff, export, html, input::Input, overview, print};

pub fn make_all(file: &[u8]) {
    let Ok(input) = Input::parse(String::new(), file.to_vec()) else { return };
    print::whole(&mut sink(), &input.timeline, &print::Layout { threshold: 1.0, width: 72, height: 20 }, &[]).unwrap();
    let _ = (overview::overview(&input, true), html::page(&input));
    let _ = Diff::new(&input, &input).map(|diff| [diff.text(), diff.markdown(), diff.json()]);
    let (peak, at_exit, allocations, instructions) = (Some(1), Some(1), Some(1), Some(1));
    let functions = vec![("main".to_owned(), 1)];
    let _ = check(&input, &Budgets { peak, at_exit, allocations, instructions, functions, baseline: None });
    if let Ok(peak) = input.peak() {
        for write in [export::pprof, export::folded, export::csv] {
            write(&mut sink(), &input, peak).unwrap();
        }
    }
}
