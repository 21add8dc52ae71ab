//! Pieces of GitHub's Markdown, for `diff` and `check`.

use crate::profile::one_line;

/// Names are full of punctuation that Markdown and HTML would act on, so it is written as entities.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in one_line(text).chars() {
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
