//! Valgrind's wildcard patterns, which options use to name programs and libraries.

/// Whether `glob` matches the whole text. `*` matches anything, slashes too, and `?` any one byte.
pub fn glob_matches(glob: &[u8], text: &[u8]) -> bool {
    let matched = prefixes_matched(
        glob,
        text,
        |&symbol| symbol == b'*',
        |&symbol, &byte| symbol == b'?' || symbol == byte,
    );
    matched[text.len()]
}

/// Says for each n whether `pattern` matches exactly the first n items. A symbol stands for any run of items if
/// `is_star`, and otherwise for one that it `fits`.
pub fn prefixes_matched<Symbol, Item>(
    pattern: &[Symbol],
    items: &[Item],
    is_star: impl Fn(&Symbol) -> bool,
    fits: impl Fn(&Symbol, &Item) -> bool,
) -> Vec<bool> {
    let mut matched = vec![false; items.len() + 1];
    matched[0] = true;
    for symbol in pattern {
        if is_star(symbol) {
            for length in 1..=items.len() {
                matched[length] |= matched[length - 1];
            }
        } else {
            for length in (1..=items.len()).rev() {
                matched[length] = matched[length - 1] && fits(symbol, &items[length - 1]);
            }
            matched[0] = false;
        }
    }
    matched
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_texts() {
        assert!(glob_matches(b"*/s?d", b"/usr/bin/sed") && glob_matches(b"*", b""));
        assert!(!glob_matches(b"*/s?d", b"/usr/bin/sedx") && !glob_matches(b"sed", b"/bin/sed"));
    }
}
