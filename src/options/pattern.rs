//! Names of output files, with Valgrind's `%` escapes. The option table makes them, and the session expands
//! them for each process.

use std::path::{Path, PathBuf};

/// This stands for a pid or a counter in a name's shape, which is safe since no path holds a NUL.
const NUMBER: u8 = 0;

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Pid,
    Counter,
}

impl Part {
    /// Parses what follows a `%`, and returns the text after it too.
    fn from_escape(escape: &str) -> Result<(Self, &str), String> {
        if let Some(rest) = escape.strip_prefix("q{")
            && let Some((name, after)) = rest.split_once('}')
        {
            let Ok(value) = std::env::var(name) else {
                return Err(format!("the environment variable {name} is not set"));
            };
            return Ok((Self::Text(value), after));
        }
        match escape.split_at_checked(1) {
            Some(("p", after)) => Ok((Self::Pid, after)),
            Some(("n", after)) => Ok((Self::Counter, after)),
            Some(("%", after)) => Ok((Self::Text("%".to_owned()), after)),
            _ => Err("% must be followed by p, n, q{VARIABLE} or another %".to_owned()),
        }
    }
}

/// A file name whose variables are already filled in, so that expanding it cannot fail after a long run.
#[derive(Clone)]
pub struct Pattern(Vec<Part>);

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, String> {
        if pattern.is_empty() || pattern.starts_with('~') {
            return Err("give a file name; the shell does not expand ~ here, so write $HOME".to_owned());
        }
        let mut parts = Vec::new();
        let mut rest = pattern;
        while let Some((text, escape)) = rest.split_once('%') {
            parts.push(Part::Text(text.to_owned()));
            let (part, after) = Part::from_escape(escape)?;
            parts.push(part);
            rest = after;
        }
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }

    /// Fills in the pid and the counters. `counter` is the last number that `%n` gave in this process.
    pub fn expand(&self, pid: &str, counter: &mut u32) -> PathBuf {
        let mut path = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => path.push_str(text),
                Part::Pid => path.push_str(pid),
                Part::Counter => {
                    *counter += 1;
                    path.push_str(&counter.to_string());
                }
            }
        }
        path.into()
    }

    /// The directory that its files go to, and a test for their names.
    pub fn directory_and_names(&self) -> (PathBuf, impl Fn(&[u8]) -> bool + use<>) {
        let mut shape = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => shape.push_str(text),
                Part::Pid | Part::Counter => shape.push(char::from(NUMBER)),
            }
        }
        let name_start = shape.rfind('/').map_or(0, |slash| slash + 1);
        let name_shape = shape.split_off(name_start);
        let directory = Path::new(".").join(shape);
        (directory, move |name: &[u8]| has_shape(name_shape.as_bytes(), name))
    }
}

/// Whether `name` is `shape` with a pid or a counter for each `NUMBER`.
fn has_shape(shape: &[u8], name: &[u8]) -> bool {
    match shape {
        [] => name.is_empty(),
        [NUMBER, rest @ ..] => {
            // A child's pid is written as its parent's, a dash and a number.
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
        for bad in ["%", "%x", "%q{NO_SUCH_VARIABLE}", "%q{", "~/out", "%é"] {
            assert!(Pattern::new(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pattern_knows_its_files() {
        let (directory, matches) = Pattern::new("out/massif.%p").unwrap().directory_and_names();
        assert_eq!(directory, Path::new("./out"));
        assert!(matches(b"massif.123") && matches(b"massif.123-4"));
        assert!(!matches(b"massif.") && !matches(b"massif.c") && !matches(b"massif.1x"));
    }
}
