//! Numbers as people read them, for every message and report.

/// A number with commas between its thousands.
pub fn with_commas(number: u64) -> String {
    let mut text = number.to_string();
    let mut end = text.len();
    while end > 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

/// A number with its noun, as in `1 block` and `1,000 blocks`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", with_commas(count), if count == 1 { "" } else { "s" })
}
