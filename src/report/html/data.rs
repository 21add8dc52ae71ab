//! What the page's script reads. `script/data.js` declares the same types.

use serde::Serialize;

use super::notices::{self, Unrecorded};
use super::stack_table::{StackTable, StackTableData};
use super::tabs::{self, Tab};
use crate::profile::Measure;
use crate::report::AnalysisView;
use crate::report::model::{Moment, MomentChoice, StoredProfile};
use crate::report::moved_lines::Side;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageData<'a> {
    command: &'a str,
    facts: Vec<String>,
    warnings: Vec<String>,
    subject: &'static str,
    time_unit: &'a str,
    has_one_clock: bool,
    is_only_now: bool,
    peak_of_stacks: Option<PeakOfStacks>,
    #[serde(flatten)]
    stacks: StackTableData,
    run: PageRun,
    baseline: Option<PageRun>,
    sections: Vec<Tab>,
    unrecorded: Vec<Unrecorded>,
}

#[derive(Serialize)]
struct PeakOfStacks {
    bytes: u64,
    time: u64,
}

#[derive(Serialize)]
struct PageRun {
    moments: Vec<PageMoment>,
    measures: Vec<PageMeasure>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageMoment {
    /// It is what `--at` would call it.
    id: String,
    title: String,
    phrase: String,
    time: u64,
    heap: u64,
    /// A JSON profile does not record it at its end.
    overhead: Option<u64>,
    stack_bytes: u64,
    /// It is the exact peak, or the snapshot that Massif marks as its peak.
    is_peak: bool,
    figures: Option<Figures>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PageMeasure {
    #[serde(flatten)]
    name: MeasureName,
    figures: Figures,
}

/// Something other than the bytes held at a moment that the flame graph can show.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MeasureName {
    pub id: String,
    pub title: String,
    /// It follows the title in a heading.
    pub when: String,
    pub unit: Unit,
    /// There may be thousands of scopes, so only links lead to those.
    pub is_in_menu: bool,
}

/// A measure, with pairs of an index into the profile's sites and an amount.
pub struct SiteMeasure {
    pub name: MeasureName,
    pub amounts: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Bytes,
    Count,
}

/// An amount for some of the page's stacks. Each is given as its distance from the last, which is shorter.
#[derive(Default, Serialize)]
struct Figures {
    gaps: Vec<usize>,
    amounts: Vec<u64>,
}

impl Figures {
    fn new(amounts: impl Iterator<Item = (usize, u64)>) -> Self {
        let mut amounts: Vec<(usize, u64)> = amounts.filter(|&(_, amount)| amount > 0).collect();
        amounts.sort_unstable();
        let mut figures = Self::default();
        let mut previous = 0;
        for same_stack in amounts.chunk_by(|first, second| first.0 == second.0) {
            let (stack, _) = same_stack[0];
            figures.gaps.push(stack - previous);
            figures.amounts.push(same_stack.iter().map(|&(_, amount)| amount).fold(0, u64::saturating_add));
            previous = stack;
        }
        figures
    }
}

impl SiteMeasure {
    pub fn new(
        id: &str,
        title: &str,
        when: &str,
        unit: Unit,
        amounts: impl IntoIterator<Item = (usize, u64)>,
    ) -> Self {
        let name =
            MeasureName { id: id.into(), title: title.into(), when: when.into(), unit, is_in_menu: true };
        Self { name, amounts: Vec::from_iter(amounts) }
    }
}

impl<'a> PageData<'a> {
    pub fn new(
        profile: &'a StoredProfile,
        baseline: Option<&StoredProfile>,
        views: &[AnalysisView],
    ) -> Result<Self, String> {
        let mut table = StackTable::new(profile, baseline)?;
        let run = PageRun::new(profile, Side::New, views, &mut table)?;
        let baseline_run =
            baseline.map(|baseline| PageRun::new(baseline, Side::Old, views, &mut table)).transpose()?;
        Ok(Self {
            command: &profile.command,
            facts: notices::facts(profile, baseline),
            warnings: notices::warnings(profile, baseline),
            subject: subject(profile),
            time_unit: &profile.time_unit,
            has_one_clock: baseline.is_none_or(|baseline| baseline.time_unit == profile.time_unit),
            is_only_now: profile.is_only_now(),
            peak_of_stacks: profile
                .peak_of_stacks()
                .map(|moment| PeakOfStacks { bytes: moment.totals.stacks, time: moment.time }),
            stacks: table.finish(),
            run,
            baseline: baseline_run,
            sections: tabs::of(profile, baseline, views),
            unrecorded: notices::unrecorded(profile, views),
        })
    }
}

/// What the profile's bytes are, as the subject of a sentence.
pub fn subject(profile: &StoredProfile) -> &'static str {
    let describes = |option| profile.descriptions.iter().any(|description| description.contains(option));
    match profile.run.as_ref().map(|run| run.json.mode.measure) {
        Some(Measure::MappedPages) => "mapped memory",
        Some(Measure::ResidentPages) => "resident memory",
        None if describes("--pages-as-heap=yes") => "mapped memory",
        None if describes("--pages-as-heap=resident") => "resident memory",
        _ => "the heap",
    }
}

impl PageRun {
    fn new(
        profile: &StoredProfile,
        side: Side,
        views: &[AnalysisView],
        table: &mut StackTable,
    ) -> Result<Self, String> {
        let sites = profile.run.as_ref().map_or(&[][..], |run| &run.sites);
        let stack_of_site: Vec<usize> = sites.iter().map(|frames| table.index_of(side, frames)).collect();

        let mut moments = Vec::new();
        for (choice, moment) in timeline(profile)? {
            let held = moment.stacks().map(|stack| match stack.site {
                Some(site) => (stack_of_site[site], stack.bytes),
                None => (table.index_of(side, &stack.frames), stack.bytes),
            });
            // An empty heap has no stacks to miss.
            let figures = (moment.is_detailed() || moment.totals.heap == 0).then(|| Figures::new(held));
            moments.push(PageMoment::new(profile, choice, moment, figures));
        }

        let mut measures = Vec::new();
        for SiteMeasure { name, amounts } in profile.run.iter().flat_map(|run| tabs::measures(run, views)) {
            let amounts = amounts.into_iter().map(|(site, amount)| (stack_of_site[site], amount));
            measures.push(PageMeasure { name, figures: Figures::new(amounts) });
        }
        Ok(Self { moments, measures })
    }
}

/// Every moment, in order of time. In a massif.out, the peak and the end are two of the snapshots.
fn timeline(profile: &StoredProfile) -> Result<Vec<(MomentChoice, &Moment)>, String> {
    let peak = profile.moment(MomentChoice::Peak)?;
    let snapshots = profile.snapshots.iter().enumerate();
    let mut moments: Vec<_> =
        snapshots.map(|(number, moment)| (MomentChoice::Snapshot(number), moment)).collect();
    if let Some(run) = &profile.run {
        // With a coarse unit of time, many snapshots share the peak's. It goes beside the largest of them.
        let same_time = (0..moments.len()).filter(|&index| moments[index].1.time == peak.time);
        let largest = same_time.max_by_key(|&index| moments[index].1.totals.heap);
        moments.insert(largest.map_or(0, |index| index + 1), (MomentChoice::Peak, peak));
        moments.push((MomentChoice::End, &run.end));
    } else {
        if let Some((choice, _)) = moments.last_mut() {
            *choice = MomentChoice::End;
        }
        if let Some((choice, _)) = moments.iter_mut().find(|(_, moment)| std::ptr::eq(*moment, peak)) {
            *choice = MomentChoice::Peak;
        }
    }
    moments.sort_by_key(|(_, moment)| moment.time);
    Ok(moments)
}

impl PageMoment {
    fn new(profile: &StoredProfile, choice: MomentChoice, moment: &Moment, figures: Option<Figures>) -> Self {
        let id = match choice {
            MomentChoice::Peak => "peak".to_owned(),
            MomentChoice::Snapshot(number) => number.to_string(),
            MomentChoice::End => "end".to_owned(),
        };
        let (title, phrase) = match (choice, &profile.run) {
            (MomentChoice::End, Some(run)) if run.json.finished => ("Exit".into(), "exit".into()),
            (MomentChoice::End, Some(_)) => ("Latest moment".into(), "the latest moment".into()),
            (MomentChoice::End, None) => ("Last snapshot".into(), "the last snapshot".into()),
            (MomentChoice::Snapshot(_), _) if moment.is_peak => {
                (format!("{} (the peak in massif.out)", choice.title()), choice.phrase())
            }
            _ => (choice.title(), choice.phrase()),
        };
        let knows_overhead = choice != MomentChoice::End || profile.run.is_none();
        Self {
            id,
            title,
            phrase,
            time: moment.time,
            heap: moment.totals.heap,
            overhead: knows_overhead.then_some(moment.totals.extra),
            stack_bytes: moment.totals.stacks,
            is_peak: moment.is_peak,
            figures,
        }
    }
}
