//! The options of `emumassif-report summary`.

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use emumassif::internal::VIEWS;
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::MomentChoice;
use emumassif::internal::overview::{OverviewLayout, overview};

use crate::output::{read, show};

#[derive(Args)]
pub struct SummaryArguments {
    /// A JSON profile, or a massif.out
    file: PathBuf,
    /// The moment to show: the peak, the end, or a detailed snapshot by its number
    #[arg(long, value_name = "peak|end|N", default_value = "peak")]
    at: MomentChoice,
    /// Give one row to each of these, rather than to each line of code
    #[arg(long)]
    by: Option<Grouping>,
    /// Show this many rows of each table, however small they are
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
}

pub fn run(given: &SummaryArguments) -> Result<(), String> {
    let refuses_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    let layout = OverviewLayout {
        moment: given.at,
        grouping: given.by,
        top: given.top.map(NonZeroUsize::get),
        has_colour: io::stdout().is_terminal() && !refuses_colour,
    };
    show(&overview(&read(&given.file)?, &layout, VIEWS)?)
}
