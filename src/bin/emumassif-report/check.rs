//! The options of `emumassif-report check`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgGroup, Args};
use emumassif::internal::check::{Budgets, CheckFormat, Tolerance, check_path};
use emumassif::internal::figures::Figure;
use emumassif::internal::size;

use crate::UNUSABLE;
use crate::output::{say, show, warn};

/// The exit status when a budget does not hold.
const EXCEEDED: u8 = 1;

#[derive(Args)]
#[command(group(ArgGroup::new("budget").required(true).multiple(true)))]
pub struct CheckArguments {
    /// A JSON profile, or a directory of them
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
    #[arg(long, value_name = "NAME=SIZE", value_parser = named_budget, group = "budget")]
    max_function: Vec<(String, u64)>,
    /// The most bytes at the own peak of each scope or test that matches; repeatable
    #[arg(long, value_name = "GLOB=SIZE", value_parser = named_budget, group = "budget")]
    max_scope: Vec<(String, u64)>,
    /// An earlier profile or directory, whose figures and whose scopes' or tests' figures must not be exceeded
    #[arg(long, value_name = "OLD", group = "budget")]
    baseline: Option<PathBuf>,
    /// The figures to hold to it, with commas between them [default: peak]
    #[arg(long, value_name = "FIGURES", value_delimiter = ',', requires = "baseline")]
    compare: Option<Vec<Figure>>,
    /// How far it may be exceeded, as in 2% or 4K [default: not at all]
    #[arg(long, value_name = "PERCENT|SIZE", value_parser = tolerance, requires = "baseline")]
    tolerance: Option<Tolerance>,
    /// The form of the report
    #[arg(long, default_value = "text")]
    format: CheckFormat,
}

fn named_budget(text: &str) -> Result<(String, u64), String> {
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

pub fn run(given: CheckArguments) -> Result<ExitCode, String> {
    let budgets = Budgets {
        peak: given.max_peak,
        at_exit: given.max_at_exit,
        leaked: given.max_leaked,
        allocations: given.max_allocations,
        instructions: given.max_instructions,
        functions: given.max_function,
        scopes: given.max_scope,
        tolerance: given.tolerance.unwrap_or(Tolerance::Bytes(0)),
        compared: Figure::in_order(given.compare.as_deref().unwrap_or(&[Figure::Peak])),
    };
    let result = check_path(&given.file, given.baseline.as_deref(), &budgets)?;
    for warning in result.warnings.sentences() {
        warn(&warning);
    }
    let mut status = if result.is_exceeded() { EXCEEDED } else { 0 };
    for error in result.errors() {
        say(error);
        status = UNUSABLE;
    }
    show(&result.report(given.format))?;
    Ok(ExitCode::from(status))
}
