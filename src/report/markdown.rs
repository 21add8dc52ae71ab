//! Pieces of GitHub's Markdown, for `diff` and `check`.

use crate::profile::one_line;
use crate::report::with_commas;

/// GitHub drops a step's summary of more than 1 MiB. This leaves room for a note on what was cut.
const LARGEST_SUMMARY: usize = 1_000_000;
/// A longer name or message is cut, so that no single row can crowd the others out.
const LONGEST_TEXT: usize = 2_000;
pub const FOLD_START: &str = "<details>";
pub const FOLD_END: &str = "</details>";

/// Names are full of punctuation that Markdown and HTML would act on, so it is written as entities.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for (index, character) in one_line(text).chars().enumerate() {
        if index == LONGEST_TEXT {
            return escaped + "…";
        }
        if character.is_ascii_punctuation() && !":,.".contains(character) {
            escaped += &format!("&#{};", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

pub fn code(name: &str) -> String {
    format!("<code>{}</code>", escaped(name))
}

/// A table's row, of cells that are Markdown already.
pub fn row(cells: &[&str]) -> String {
    format!("| {} |\n", cells.join(" | "))
}

/// As many of the lines of `body` as GitHub will show, and then `ending`.
pub fn within_limit(body: &str, ending: &str) -> String {
    let room = LARGEST_SUMMARY.saturating_sub(ending.len());
    if body.len() <= room {
        return format!("{body}{ending}");
    }
    let last_newline = body.as_bytes()[..room].iter().rposition(|&byte| byte == b'\n');
    let (kept, cut) = body.split_at(last_newline.map_or(0, |newline| newline + 1));
    let is_in_fold = kept.matches(FOLD_START).count() > kept.matches(FOLD_END).count();
    let closing = if is_in_fold { format!("\n{FOLD_END}\n") } else { String::new() };
    let lines = with_commas(cut.lines().count() as u64);
    format!("{kept}{closing}\n{lines} more lines would not fit in a job's summary.\n{ending}")
}
