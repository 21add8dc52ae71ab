//! The options of `emumassif-report check`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use emumassif::internal::check::{Budgets, Tolerance, check};
use emumassif::internal::input::{self, MomentChoice};
use emumassif::internal::size;

use crate::output::{show, warn};

/// The exit status when a budget does not hold.
const EXCEEDED: u8 = 1;

#[derive(Args)]
#[command(group(ArgGroup::new("budget").required(true).multiple(true)))]
pub struct CheckArguments {
    file: PathBuf,
    /// The most bytes at the peak, as in 65536 or 1.5M
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_peak: Option<u64>,
    /// The most bytes still allocated at exit
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_at_exit: Option<u64>,
    /// The most bytes definitely or indirectly lost, in a profile made with --leak-check
    #[arg(long, value_name = "SIZE", value_parser = size, group = "budget")]
    max_leaked: Option<u64>,
    /// The most allocations, counting each realloc as one
    #[arg(long, value_name = "N", group = "budget")]
    max_allocations: Option<u64>,
    /// The most instructions
    #[arg(long, value_name = "N", group = "budget")]
    max_instructions: Option<u64>,
    /// The most bytes that a function and those it calls hold at the peak; repeatable
    #[arg(long, value_name = "NAME=SIZE", value_parser = function_budget, group = "budget")]
    max_function: Vec<(String, u64)>,
    /// An earlier JSON profile, whose peak must not be exceeded
    #[arg(long, value_name = "OLD", group = "budget")]
    baseline: Option<PathBuf>,
    /// How far it may be exceeded, as in 2% or 4K [default: not at all]
    #[arg(long, value_name = "PERCENT|SIZE", value_parser = tolerance, requires = "baseline")]
    tolerance: Option<Tolerance>,
}

fn function_budget(text: &str) -> Result<(String, u64), String> {
    let (name, budget) = text.rsplit_once('=').ok_or("write it as NAME=SIZE")?;
    Ok((name.to_owned(), size(budget)?))
}

fn tolerance(text: &str) -> Result<Tolerance, String> {
    let Some(percent) = text.strip_suffix('%') else { return size(text).map(Tolerance::Bytes) };
    match percent.parse::<f64>() {
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(Tolerance::Percent(percent)),
        _ => Err("it must be a percentage, such as 2.5%".to_owned()),
    }
}

/// What is only a warning about a profile elsewhere is an error here, so this does not call `output::read`.
pub fn run(given: CheckArguments) -> Result<ExitCode, String> {
    let baseline = match &given.baseline {
        Some(path) => Some((input::read(path)?, given.tolerance.unwrap_or(Tolerance::Bytes(0)))),
        None => None,
    };
    let budgets = Budgets {
        moment: MomentChoice::Peak,
        bytes: given.max_peak,
        functions: given.max_function,
        baseline,
        at_exit: given.max_at_exit,
        leaked: given.max_leaked,
        allocations: given.max_allocations,
        instructions: given.max_instructions,
    };
    let result = check(&input::read(&given.file)?, &budgets)?;
    for warning in &result.warnings {
        warn(warning);
    }
    show(&result.report)?;
    Ok(if result.is_exceeded { ExitCode::from(EXCEEDED) } else { ExitCode::SUCCESS })
}
