//! `emumassif-report summary`: a stored profile on one screen.

use super::graph::graph;
use super::holder_table::HolderTable;
use super::model::{MomentChoice, StoredLeakCheck, StoredProfile};
use super::with_commas;
use crate::profile::one_line;

const GRAPH_WIDTH: usize = 72;
const GRAPH_HEIGHT: usize = 8;
/// How many holders are listed for the chosen moment, and how many in the sections after it.
const MAIN_ROWS: usize = 8;
const MINOR_ROWS: usize = 3;
const BOLD_CYAN: &str = "\x1b[1;36m";
const PLAIN: &str = "\x1b[0m";

pub fn overview(profile: &StoredProfile, choice: MomentChoice, has_colour: bool) -> Result<String, String> {
    let moment = profile.moment(choice)?;
    let graph = graph(profile, GRAPH_WIDTH, GRAPH_HEIGHT);
    let mut screen = Screen { text: format!("{}\n{graph}", one_line(&profile.command)), has_colour };

    let title = if choice == MomentChoice::Peak && !moment.is_peak {
        "No peak is marked. Largest detailed snapshot".to_owned()
    } else {
        choice.title()
    };
    let heading = format!(
        "{title}: {} B, plus {} B of overhead, at {} {}",
        with_commas(moment.totals.heap),
        with_commas(moment.totals.extra),
        with_commas(moment.time),
        profile.time_unit
    );
    screen.section(&heading, &HolderTable::at(moment).lines(MAIN_ROWS, " B"));

    if let Some(run) = &profile.run {
        let heading = format!("Still held at exit: {} B", with_commas(run.end.totals.heap));
        screen.section(&heading, &HolderTable::at(&run.end).lines(MINOR_ROWS, " B"));

        if let Some(StoredLeakCheck { totals, lost }) = &run.leak_check {
            let heading = format!(
                "Of that, lost: {} B, and possibly lost: {} B",
                with_commas(lost.totals.heap),
                with_commas(totals.possible.bytes)
            );
            screen.section(&heading, &HolderTable::at(lost).lines(MINOR_ROWS, " B"));
        }

        let mut counts = HolderTable::default();
        for site in &run.sites {
            counts.charge(site.frames.iter().cloned(), site.allocations);
        }
        let heading = format!("Allocations: {}", with_commas(run.allocations));
        screen.section(&heading, &counts.lines(MINOR_ROWS, ""));
    } else if let Some(last) = profile.snapshots.last() {
        let heading = format!("Held at the last snapshot: {} B", with_commas(last.totals.heap));
        screen.section(&heading, &HolderTable::at(last).lines(MINOR_ROWS, " B"));
    }
    Ok(screen.text)
}

struct Screen {
    text: String,
    has_colour: bool,
}

impl Screen {
    fn section(&mut self, heading: &str, rows: &[String]) {
        // A section without rows has already left a blank line.
        if !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
        if self.has_colour {
            self.text += &format!("{BOLD_CYAN}{heading}{PLAIN}\n");
        } else {
            self.text += &format!("{heading}\n");
        }
        self.text += &rows.join("\n");
        self.text.push('\n');
    }
}
