//! `emumassif-report summary`: a stored profile on one screen.

use super::function::holder;
use super::input::Input;
use super::summary::Holders;
use super::timeline::Snapshot;
use super::{print, with_commas};
use crate::profile::one_line;

pub fn overview(input: &Input, has_colour: bool) -> Result<String, String> {
    let (timeline, peak) = (&input.timeline, input.peak()?);
    let heading = |text: String| {
        if has_colour { format!("\n\x1b[1;36m{text}\x1b[0m\n") } else { format!("\n{text}\n") }
    };
    let list = |holders: Holders, most, unit| holders.lines(most, unit).join("\n") + "\n";
    let holders_in = |snapshot: &Snapshot| {
        let mut holders = Holders::default();
        timeline.for_each_stack(&snapshot.tree, |stack, bytes| {
            holders.add(&holder(stack.iter().cloned()), bytes)
        });
        holders
    };
    let mut text = format!("{}\n{}", one_line(&timeline.command), print::graph(timeline, 72, 8));
    let [bytes, extra, time] = [peak.totals.heap, peak.totals.extra, peak.time].map(with_commas);
    let title = if peak.is_peak { "Peak" } else { "No peak is marked. Largest detailed snapshot" };
    text +=
        &heading(format!("{title}: {bytes} B, plus {extra} B of overhead, at {time} {}", timeline.time_unit));
    text += &list(holders_in(peak), 8, " B");

    if let Some((profile, _)) = &input.json {
        let (mut at_exit, mut frequent) = (Holders::default(), Holders::default());
        for (stack, figures) in input.json_stacks() {
            let holder = holder(stack);
            at_exit.add(&holder, figures.at_exit_bytes);
            frequent.add(&holder, figures.allocations);
        }
        text += &heading(format!("Still held at exit: {} B", with_commas(profile.at_exit.bytes)));
        text += &list(at_exit, 3, " B");
        text += &heading(format!("Allocations: {}", with_commas(profile.allocations)));
        text += &list(frequent, 3, "");
    } else if let Some(last) = timeline.snapshots.last() {
        text += &heading(format!("Held at the last snapshot: {} B", with_commas(last.totals.heap)));
        text += &list(holders_in(last), 3, " B");
    }
    Ok(text.replace("\n\n\n", "\n\n"))
}
