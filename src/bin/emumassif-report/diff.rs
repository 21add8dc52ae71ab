//! The options of `emumassif-report diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use emumassif::internal::diff::{Diff, DiffFormat, DiffRequest, SuiteDiff, TestsDiff};
use emumassif::internal::figures::Figure;
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::{Inputs, MomentChoice, StoredProfile};

use crate::UNUSABLE;
use crate::output::{read, say, show, warn};

#[derive(Args)]
pub struct DiffArguments {
    /// A JSON profile, a massif.out, or a directory of profiles
    old: PathBuf,
    /// The same. Without it, --from and --to choose two moments of OLD
    new: Option<PathBuf>,
    /// The moment to compare: the peak, the end, or a detailed snapshot by its number [default: peak]
    #[arg(long, value_name = "peak|end|N", conflicts_with_all = ["from", "to"])]
    at: Option<MomentChoice>,
    /// The old side's moment [default: peak]
    #[arg(long, value_name = "peak|end|N")]
    from: Option<MomentChoice>,
    /// The new side's moment [default: peak, or end for one file]
    #[arg(long, value_name = "peak|end|N")]
    to: Option<MomentChoice>,
    /// The figures to compare, with commas between them
    #[arg(long, value_name = "FIGURES", value_delimiter = ',', default_value = "peak")]
    compare: Vec<Figure>,
    /// What to charge each change to
    #[arg(long, default_value = "function")]
    by: Grouping,
    /// The form of the report
    #[arg(long, default_value = "text")]
    format: DiffFormat,
}

pub fn run(given: &DiffArguments) -> Result<ExitCode, String> {
    let figures = Figure::in_order(&given.compare);
    let default_to = if given.new.is_some() { MomentChoice::Peak } else { MomentChoice::End };
    let request = DiffRequest {
        from: given.from.or(given.at).unwrap_or(MomentChoice::Peak),
        to: given.to.or(given.at).unwrap_or(default_to),
        grouping: given.by,
    };
    let Some(new) = &given.new else {
        if given.from.is_none() && given.to.is_none() {
            return Err(
                "give a second profile, or choose two moments of this one with --from and --to".to_owned()
            );
        }
        let profile = read(&given.old)?;
        return show_diff(&profile, &profile, request, &figures, given.format);
    };
    match Inputs::open(&given.old, new)? {
        Inputs::Profiles(old, new) => {
            old.warning.iter().chain(&new.warning).for_each(|warning| warn(warning));
            show_diff(&old, &new, request, &figures, given.format)
        }
        Inputs::Programs(old, new) => {
            let suite = SuiteDiff::new(&old, &new, request, &figures)?;
            suite.warnings.iter().for_each(|warning| warn(warning));
            show(&suite.report(given.format))?;
            Ok(ExitCode::SUCCESS)
        }
        Inputs::Tests(old, new) => {
            let diff = TestsDiff::new(&old, &new, request, &figures)?;
            diff.warnings.sentences().for_each(|warning| warn(&warning));
            diff.errors.iter().for_each(|error| say(error));
            show(&diff.report(given.format))?;
            Ok(if diff.errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(UNUSABLE) })
        }
    }
}

fn show_diff(
    old: &StoredProfile,
    new: &StoredProfile,
    request: DiffRequest,
    figures: &[Figure],
    format: DiffFormat,
) -> Result<ExitCode, String> {
    let diff = Diff::new(old, new, request, figures)?;
    for warning in &diff.warnings {
        warn(warning);
    }
    show(&diff.report(format))?;
    Ok(ExitCode::SUCCESS)
}
