//! `emumassif-report html`: one self-contained page, which has the profile as JSON beside its script and style.
//!
//! Rust decides whatever the summary also says: holders, titles, packages, which lines of two runs are the same, and the
//! sections' figures. The script only adds up and subtracts the stacks that the reader chooses, so the two cannot disagree.

pub mod data;
pub(super) mod notices;
mod stack_table;
pub mod tabs;

use super::AnalysisView;
use super::model::StoredProfile;
use data::PageData;

/// Each module comes after those that it imports.
const SCRIPT_MODULES: [&str; 26] = [
    include_str!("script/data.js"),
    include_str!("script/dom.js"),
    include_str!("script/format.js"),
    include_str!("script/zoom_keys.js"),
    include_str!("script/view.js"),
    include_str!("script/stacks.js"),
    include_str!("script/amounts.js"),
    include_str!("script/places.js"),
    include_str!("script/chosen_holder.js"),
    include_str!("script/search.js"),
    include_str!("script/tree.js"),
    include_str!("script/holders.js"),
    include_str!("script/keyboard.js"),
    include_str!("script/chart.js"),
    include_str!("script/estimates.js"),
    include_str!("script/timeline.js"),
    include_str!("script/overview.js"),
    include_str!("script/controls.js"),
    include_str!("script/details.js"),
    include_str!("script/flame.js"),
    include_str!("script/table.js"),
    include_str!("script/flat_table.js"),
    include_str!("script/tree_table.js"),
    include_str!("script/sections.js"),
    include_str!("script/links.js"),
    include_str!("script/main.js"),
];

/// The page has every moment of both profiles, and the reader chooses among them there.
pub fn page(
    profile: &StoredProfile,
    baseline: Option<&StoredProfile>,
    views: &[AnalysisView],
) -> Result<String, String> {
    let data = PageData::new(profile, baseline, views)?;
    // With no `<` in the data, nothing in it can end its element.
    let data = serde_json::to_string(&data).expect("it holds only plain values").replace('<', "\\u003c");
    // The data goes in last, so that it is never searched for a placeholder.
    let template = include_str!("page.html");
    let (before, after) = template.split_once("/* data */").expect("the template has a place for the data");
    let before = before.replace("/* style */", include_str!("page.css"));
    let after = after.replace("/* script */", &joined_script());
    Ok(format!("{before}{data}{after}"))
}

/// A page from `file://` cannot import, so the modules become one. No two may declare the same name.
fn joined_script() -> String {
    let mut script = String::new();
    let mut is_in_import = false;
    for line in SCRIPT_MODULES.iter().flat_map(|module| module.lines()) {
        if is_in_import || line.starts_with("import ") {
            is_in_import = !line.ends_with(';');
        } else {
            script += line;
            script.push('\n');
        }
    }
    script
}
