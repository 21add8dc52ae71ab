//! Names of output files, with Valgrind's `%` escapes, and globs.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Pid,
    Counter,
}

/// A file name whose variables are already filled in, so that expanding it cannot fail after a long run.
#[derive(Clone)]
pub struct Pattern(Vec<Part>);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() || pattern.starts_with('~') {
            return Err("give a file name; the shell does not expand ~ here, so write $HOME".to_owned());
        }
        let (mut parts, mut rest) = (Vec::new(), pattern);
        while let Some((text, escape)) = rest.split_once('%') {
            parts.push(Part::Text(text.to_owned()));
            let (part, after) = match (
                escape.split_at_checked(1),
                escape.strip_prefix("q{").and_then(|rest| rest.split_once('}')),
            ) {
                (_, Some((name, after))) => (
                    Part::Text(
                        std::env::var(name)
                            .map_err(|_| format!("the environment variable {name} is not set"))?,
                    ),
                    after,
                ),
                (Some(("p", after)), _) => (Part::Pid, after),
                (Some(("n", after)), _) => (Part::Counter, after),
                (Some(("%", after)), _) => (Part::Text("%".to_owned()), after),
                _ => return Err("% must be followed by p, n, q{VARIABLE} or another %".to_owned()),
            };
            parts.push(part);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    /// `counter` is the last number that `%n` gave in this process.
    pub fn expand(&self, pid: &str, counter: &mut u32) -> PathBuf {
        let expand = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Pid => pid.to_owned(),
            Part::Counter => {
                *counter += 1;
                counter.to_string()
            }
        };
        self.0.iter().map(expand).collect::<String>().into()
    }

    /// The directory that its files go to, and a test for their names.
    pub fn directory_and_names(&self) -> (PathBuf, impl Fn(&[u8]) -> bool + use<>) {
        // No path holds a NUL, so that can stand for a number.
        let shape: String =
            self.0.iter().map(|part| if let Part::Text(text) = part { text } else { "\0" }).collect();
        let (directory, name) = shape.split_at(shape.rfind('/').map_or(0, |slash| slash + 1));
        let (directory, name) = (Path::new(".").join(directory), name.as_bytes().to_vec());
        (directory, move |candidate: &[u8]| has_shape(&name, candidate))
    }
}

/// Whether `name` is `shape` with a pid or a counter for each NUL.
fn has_shape(shape: &[u8], name: &[u8]) -> bool {
    match shape {
        [] => name.is_empty(),
        [0, rest @ ..] => {
            let digits = name.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b'-').count();
            (1..=digits).any(|taken| has_shape(rest, &name[taken..]))
        }
        [first, rest @ ..] => name.first() == Some(first) && has_shape(rest, &name[1..]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_expand() {
        let pattern = Pattern::new("out/%q{CARGO_PKG_NAME}.%p.%n%%").unwrap();
        assert_eq!(pattern.expand("12-3", &mut 1), Path::new("out/emumassif.12-3.2%"));
        assert!(
            ["%", "%x", "%q{NO_SUCH_VARIABLE}", "%q{", "~/out", "%é"]
                .iter()
                .all(|bad| Pattern::new(bad).is_err())
        );
    }

    #[test]
    fn a_pattern_knows_its_files() {
        let (directory, matches) = Pattern::new("out/massif.%p").unwrap().directory_and_names();
        assert_eq!(directory, Path::new("./out"));
        assert!(matches(b"massif.123") && matches(b"massif.123-4"));
        assert!(!matches(b"massif.") && !matches(b"massif.c") && !matches(b"massif.1x"));
    }
}
