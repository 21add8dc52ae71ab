//! Valgrind's wildcard patterns, which options use to name programs and libraries.

/// Whether `glob` matches the whole text. `*` matches anything, slashes too, and `?` any one byte.
pub fn glob_matches(glob: &[u8], text: &[u8]) -> bool {
    // `matched[n]` says whether the glob so far matches the first n bytes.
    let mut matched = vec![false; text.len() + 1];
    matched[0] = true;
    for &symbol in glob {
        if symbol == b'*' {
            for length in 1..=text.len() {
                matched[length] |= matched[length - 1];
            }
        } else {
            for length in (1..=text.len()).rev() {
                matched[length] = matched[length - 1] && (symbol == b'?' || symbol == text[length - 1]);
            }
            matched[0] = false;
        }
    }
    matched[text.len()]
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
