//! Reads a stored profile, and makes every report of it. The `json` and `massif` targets call this.

use std::io::sink;

use emumassif::internal::check::{Budgets, CheckFormat, Tolerance, check};
use emumassif::internal::diff::{Diff, DiffFormat, DiffRequest};
use emumassif::internal::export::{Export, RetainersExport, StacksExport, TypesExport};
use emumassif::internal::figures::Figure;
use emumassif::internal::grouping::Grouping;
use emumassif::internal::input::{self, MomentChoice, StoredProfile};
use emumassif::internal::overview::{OverviewLayout, overview};
use emumassif::internal::print::PrintLayout;
use emumassif::internal::{VIEWS, html, print};

pub fn make_all(file: &[u8]) {
    let Ok(profile) = input::parse("fuzzed", file) else { return };
    let layout = PrintLayout { threshold: 1.0, width: 72, height: 20 };
    print::whole(&mut sink(), &profile, &layout, &[]).unwrap();
    let _ = html::page(&profile, Some(&profile), VIEWS);
    gate(&profile);
    for choice in [MomentChoice::Peak, MomentChoice::Snapshot(2), MomentChoice::End] {
        report_on(&profile, choice);
    }
}

/// Only a panic is a failure. A report may refuse the profile.
fn report_on(profile: &StoredProfile, choice: MomentChoice) {
    for grouping in
        [None, Some(Grouping::File), Some(Grouping::Package), Some(Grouping::Process), Some(Grouping::Type)]
    {
        let _ = overview(
            profile,
            &OverviewLayout { moment: choice, grouping, top: None, has_colour: true },
            VIEWS,
        );
        export_all(StacksExport::new(profile, choice, grouping));
    }
    export_all(RetainersExport::new(profile, choice));
    export_all(TypesExport::new(profile, choice));
    let request = DiffRequest { from: MomentChoice::Peak, to: choice, grouping: Grouping::Function };
    if let Ok(diff) = Diff::new(profile, profile, request, &[Figure::Peak]) {
        for format in [DiffFormat::Text, DiffFormat::Markdown, DiffFormat::Json] {
            diff.report(format);
        }
    }
}

fn export_all(export: Result<impl Export, String>) {
    let Ok(export) = export else { return };
    export.pprof(&mut sink()).unwrap();
    export.folded(&mut sink()).unwrap();
    export.csv(&mut sink()).unwrap();
}

fn gate(profile: &StoredProfile) {
    let budgets = Budgets {
        peak: Some(1),
        at_exit: Some(1),
        leaked: None,
        allocations: Some(1),
        instructions: Some(1),
        functions: vec![("main".to_owned(), 1)],
        scopes: Vec::new(),
        tolerance: Tolerance::Percent(1.0),
        compared: Figure::ALL.to_vec(),
    };
    if let Ok(result) = check(profile, Some(profile), &budgets) {
        for format in [CheckFormat::Text, CheckFormat::Markdown, CheckFormat::Junit] {
            result.report(format);
        }
    }
}
