//! Whom to charge for a stack's bytes, and the table of holders that both summaries print.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::frame::{ByLine, FramePlace, ReportFrame, UNNAMED};
use super::model::Moment;
use super::with_commas;
use crate::profile::one_line;

const EXCEPTION_POOL: &str = "the C++ runtime's start-up pool for exceptions";

/// The user's own first frame in a stack that starts with its innermost, or else that innermost frame.
pub fn holder(stack: impl IntoIterator<Item = Rc<ReportFrame>>) -> Rc<ReportFrame> {
    let mut innermost = None;
    let mut named_callee = None;
    let mut is_at_start_up = false;
    for frame in stack {
        if !frame.is_library {
            // In a stripped program, the library function that it called says more.
            return if frame.is_named() { frame } else { named_callee.unwrap_or(frame) };
        }
        if frame.is_named() {
            named_callee = Some(frame.clone());
        }
        is_at_start_up |= &*frame.name == "_dl_init" || is_placed_in(&frame, "ld-linux");
        innermost.get_or_insert(frame);
    }
    let stand_in = |name| Rc::new(ReportFrame::stand_in(name, name, true));
    let Some(innermost) = innermost else { return stand_in(UNNAMED) };
    if is_at_start_up && (is_placed_in(&innermost, "libstdc++") || is_placed_in(&innermost, "eh_alloc")) {
        return stand_in(EXCEPTION_POOL);
    }
    innermost
}

fn is_placed_in(frame: &ReportFrame, part_of_path: &str) -> bool {
    match frame.place() {
        FramePlace::Line(path, _) | FramePlace::Object(path) => path.contains(part_of_path),
        FramePlace::Unknown => false,
    }
}

/// A figure for each holder.
#[derive(Default)]
pub struct Holders(FxHashMap<ByLine, u64>);

impl Holders {
    /// The bytes that each holds at a moment.
    pub fn at(moment: &Moment) -> Self {
        let mut holders = Self::default();
        for stack in moment.stacks() {
            holders.charge(stack.frames, stack.bytes);
        }
        holders
    }

    /// Adds to the figure of a stack's holder. The frames beyond the holder are not asked for.
    pub fn charge(&mut self, stack: impl IntoIterator<Item = Rc<ReportFrame>>, amount: u64) {
        if amount > 0 {
            let sum = self.0.entry(ByLine(holder(stack))).or_default();
            *sum = sum.saturating_add(amount);
        }
    }

    /// A line for each of the largest, with its share.
    pub fn lines(&self, most: usize, unit: &str) -> Vec<String> {
        let total = self.0.values().copied().fold(0, u64::saturating_add);
        let width = with_commas(total).len();
        let mut rows: Vec<(&ByLine, &u64)> = self.0.iter().collect();
        rows.sort_by_cached_key(|&(ByLine(frame), amount)| {
            (Reverse(amount), &frame.name, frame.place().to_string())
        });
        let mut lines = Vec::new();
        for (ByLine(frame), &amount) in rows.into_iter().take(most) {
            let share = 100.0 * amount as f64 / total as f64;
            let amount = with_commas(amount);
            lines.push(format!("  {share:5.1}% {amount:>width$}{unit}  {}", one_line(&frame.short_label())));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::super::frame::FrameFacts;
    use super::*;

    fn frame(symbol: Option<&str>, object: &str) -> Rc<ReportFrame> {
        Rc::new(ReportFrame::new(FrameFacts { symbol, object: Some(object), ..FrameFacts::default() }))
    }

    #[test]
    fn a_stripped_program_is_represented_by_the_function_it_called() {
        let charged = |caller| {
            let library = "/usr/lib/libdb.so";
            holder([frame(Some("grow"), library), frame(Some("step"), library), frame(caller, "/opt/shell")])
        };
        assert_eq!(&*charged(None).name, "step");
        assert_eq!(&*charged(Some("main")).name, "main");
    }
}
