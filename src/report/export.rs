//! `emumassif-report export`: a moment's stacks in other tools' formats.

use std::io::{self, Write};
use std::rc::Rc;

use flate2::Compression;
use flate2::write::GzEncoder;
use rustc_hash::FxHashMap;

use super::frame::ReportFrame;
use super::holder::Holder;
use super::model::{Moment, StoredProfile};
use super::pprof::PprofWriter;
use crate::profile::one_line;

/// The format that flamegraph.pl, inferno and speedscope read.
pub fn folded(out: &mut dyn Write, moment: &Moment) -> io::Result<()> {
    for stack in moment.stacks() {
        writeln!(out, "{} {}", fold(&stack.frames), stack.bytes)?;
    }
    Ok(())
}

/// Joins the names, outermost first, with semicolons, which no name may then hold.
fn fold(stack: &[Rc<ReportFrame>]) -> String {
    let names: Vec<String> =
        stack.iter().rev().map(|frame| one_line(&frame.name).replace(';', ",")).collect();
    names.join(";")
}

pub fn csv(out: &mut dyn Write, moment: &Moment) -> io::Result<()> {
    writeln!(out, "bytes,holder,place,stack")?;
    for stack in moment.stacks() {
        let holder = Holder::of(stack.frames.iter().cloned()).frame;
        let name = csv_cell(&holder.name);
        let place = csv_cell(&holder.place().to_string());
        writeln!(out, "{},{name},{place},{}", stack.bytes, csv_cell(&fold(&stack.frames)))?;
    }
    Ok(())
}

fn csv_cell(text: &str) -> String {
    // A spreadsheet would run a cell that starts like a formula.
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", one_line(text).replace('"', "\"\""))
}

/// `inuse_space` is the moment. A JSON profile adds the allocations of the whole run.
pub fn pprof(out: &mut dyn Write, profile: &StoredProfile, moment: &Moment) -> io::Result<()> {
    let mut writer = PprofWriter::new();
    if let Some(run) = &profile.run {
        writer.sample_type("alloc_objects", "count");
        writer.sample_type("alloc_space", "bytes");
        writer.sample_type("inuse_space", "bytes");
        let mut held: FxHashMap<_, _> =
            moment.stacks().map(|stack| (identity(&stack.frames), stack.bytes)).collect();
        for site in &run.sites {
            let in_use = held.remove(&identity(&site.frames)).unwrap_or(0);
            writer.sample(&site.frames, &[site.allocations, site.allocated_bytes, in_use]);
        }
    } else {
        writer.sample_type("inuse_space", "bytes");
        for stack in moment.stacks() {
            writer.sample(&stack.frames, &[stack.bytes]);
        }
    }
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(writer.bytes())?;
    packed.try_finish()
}

/// A profile's sites and its moments share their frames, so equal stacks have equal pointers.
fn identity(stack: &[Rc<ReportFrame>]) -> Vec<*const ReportFrame> {
    stack.iter().map(Rc::as_ptr).collect()
}
