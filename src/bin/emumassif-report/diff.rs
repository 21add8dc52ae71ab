//! The options of `emumassif-report diff`.

use std::path::{Path, PathBuf};

use clap::Args;
use emumassif::internal::diff::{Diff, DiffFormat, DiffRequest, SuiteDiff};
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::{MomentChoice, StoredProfile, are_directories};

use crate::output::{read, show, warn};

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
    /// What to charge each change to
    #[arg(long, default_value = "function")]
    by: Grouping,
    #[arg(long, default_value = "text")]
    format: DiffFormat,
}

pub fn run(given: &DiffArguments) -> Result<(), String> {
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
        return show_diff(&profile, &profile, request, given.format);
    };
    if are_directories(new, Some(&given.old))? {
        return show_suite(&given.old, new, request, given.format);
    }
    show_diff(&read(&given.old)?, &read(new)?, request, given.format)
}

fn show_diff(
    old: &StoredProfile,
    new: &StoredProfile,
    request: DiffRequest,
    format: DiffFormat,
) -> Result<(), String> {
    let diff = Diff::new(old, new, request)?;
    for warning in &diff.warnings {
        warn(warning);
    }
    show(&diff.report(format))
}

fn show_suite(old: &Path, new: &Path, request: DiffRequest, format: DiffFormat) -> Result<(), String> {
    let suite = SuiteDiff::new(old, new, request)?;
    for warning in &suite.warnings {
        warn(warning);
    }
    show(&suite.report(format))
}
