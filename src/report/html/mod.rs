//! One self-contained page: the profile as JSON, beside page.js and page.css.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::function::{Function, holder, shorten};
use super::input::Input;
use super::timeline::Snapshot;

/// A snapshot keeps this many of its largest stacks, so that a huge profile still makes a usable page.
const MOST_STACKS: usize = 2000;

pub fn page(input: &Input) -> Result<String, String> {
    let (timeline, peak) = (&input.timeline, input.peak()?);
    let mut snapshots: Vec<&Snapshot> =
        timeline.snapshots.iter().chain(input.json.iter().map(|json| &json.1)).collect();
    snapshots.sort_by_key(|snapshot| snapshot.time);

    let (mut functions, mut ids) = (Vec::new(), FxHashMap::default());
    let mut id = |function: &Function| {
        *ids.entry((function.key(), function.is_library)).or_insert_with(|| {
            functions.push(json!({ "name": shorten(&function.name), "full": &*function.name, "place": &*function.place, "library": function.is_library }));
            functions.len() - 1
        })
    };
    let mut describe = |snapshot: &Snapshot| {
        let mut stacks: Vec<(u64, usize, Vec<usize>)> = Vec::new();
        timeline.for_each_stack(&snapshot.tree, |stack, bytes| {
            stacks.push((bytes, id(&holder(stack.iter().cloned())), stack.iter().map(&mut id).collect()));
        });
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.0));
        if stacks.len() > MOST_STACKS {
            let (bytes, rest) = (
                stacks.drain(MOST_STACKS..).fold(0, |sum: u64, stack| sum.saturating_add(stack.0)),
                id(&Function::new("(smaller stacks)", false)),
            );
            stacks.push((bytes, rest, vec![rest]));
        }
        let (totals, stacks) = (snapshot.totals, (!snapshot.tree.is_empty()).then_some(stacks));
        json!({ "time": snapshot.time, "heap": totals.heap, "total": totals.sum(), "peak": std::ptr::eq(snapshot, peak), "stacks": stacks })
    };
    let snapshots: Vec<Value> = snapshots.into_iter().map(&mut describe).collect();
    let data = json!({ "command": timeline.command, "unit": timeline.time_unit, "functions": functions, "snapshots": snapshots });

    // With no `<` in the data, nothing in it can end its element. The data goes in last, so that it is never searched.
    let (before, after) =
        include_str!("page.html").split_once("/* data */").expect("the template has a place for it");
    let (before, after) = (
        before.replace("/* style */", include_str!("page.css")),
        after.replace("/* script */", include_str!("page.js")),
    );
    Ok(format!("{before}{}{after}", data.to_string().replace('<', "\\u003c")))
}
