//! The options of `emumassif-report print`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use emumassif::internal::input::StoredProfile;
use emumassif::internal::print::{self, PrintLayout};

use crate::output::{read, to_stdout};

#[derive(Args)]
pub struct PrintArguments {
    /// A JSON profile, or a massif.out
    file: PathBuf,
    /// Hide nodes below this percentage
    #[arg(long, default_value = "1.0", value_parser = threshold)]
    threshold: f64,
    /// The graph's width
    #[arg(long, default_value_t = 72, value_parser = value_parser!(u16).range(4..=1000))]
    x: u16,
    /// The graph's height
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u16).range(4..=1000))]
    y: u16,
    /// Only the peak snapshot
    #[arg(long, conflicts_with = "snapshot")]
    peak: bool,
    /// Only this snapshot
    #[arg(long, value_name = "N")]
    snapshot: Option<usize>,
}

fn threshold(text: &str) -> Result<f64, String> {
    match text.trim_end_matches('%').parse() {
        Ok(percent) if (0.0..=100.0).contains(&percent) => Ok(percent),
        _ => Err("it must be a number from 0 to 100".to_owned()),
    }
}

pub fn run(given: &PrintArguments) -> Result<(), String> {
    let profile = read(&given.file)?;
    let layout = PrintLayout { threshold: given.threshold, width: given.x.into(), height: given.y.into() };
    let only = if given.peak { Some(marked_peak(&profile)?) } else { given.snapshot };
    if let Some(number) = only {
        let snapshot = profile.snapshot(number)?;
        return to_stdout(|out| print::table(out, &profile, &layout, [(number, snapshot)]));
    }
    // The first two words are the command and the subcommand.
    let words = std::env::args_os().skip(2);
    let arguments: Vec<String> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    to_stdout(|out| print::whole(out, &profile, &layout, &arguments))
}

/// The number of the snapshot that Massif calls the peak.
fn marked_peak(profile: &StoredProfile) -> Result<usize, String> {
    profile.snapshots.iter().position(|snapshot| snapshot.is_peak).ok_or_else(|| {
        format!("{} marks no peak, since nothing was freed; use `summary`, or --snapshot", profile.name)
    })
}
