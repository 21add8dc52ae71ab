//! Names of output files, with Valgrind's `%` escapes. The option table makes them, and the session expands
//! them for each process.

use std::path::{Path, PathBuf};

/// This stands for a pid or a counter in a name's shape, which is safe since no path holds a NUL.
const NUMBER: u8 = 0;

/// Cargo ends the names of test binaries with a dash and so many hexadecimal digits.
const CARGO_HASH_DIGITS: usize = 16;

/// What `%e` stands for: the file name in a program's path, less Cargo's hash.
pub fn program_name(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    let name = path.rsplit('/').next().unwrap_or_default();
    let is_hash =
        |text: &str| text.len() == CARGO_HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match name.rsplit_once('-') {
        Some((stem, hash)) if is_hash(hash) && !stem.is_empty() => stem.to_owned(),
        _ => name.to_owned(),
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Pid,
    Program,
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
            Some(("e", after)) => Ok((Self::Program, after)),
            Some(("n", after)) => Ok((Self::Counter, after)),
            Some(("%", after)) => Ok((Self::Text("%".to_owned()), after)),
            _ => Err("% must be followed by p, e, n, q{VARIABLE} or another %".to_owned()),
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

    pub fn names_program(&self) -> bool {
        self.0.contains(&Part::Program)
    }

    /// Fills in the escapes. `counter` is the last number that `%n` gave in this process.
    pub fn expand(&self, pid: &str, program: &[u8], counter: &mut u32) -> PathBuf {
        let mut path = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => path.push_str(text),
                Part::Pid => path.push_str(pid),
                Part::Program => path.push_str(&program_name(program)),
                Part::Counter => {
                    *counter += 1;
                    path.push_str(&counter.to_string());
                }
            }
        }
        path.into()
    }

    /// The directory that one program's files go to, and a test for their names.
    pub fn directory_and_names(&self, program: &[u8]) -> (PathBuf, impl Fn(&[u8]) -> bool + use<>) {
        let mut shape = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => shape.push_str(text),
                Part::Program => shape.push_str(&program_name(program)),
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
        let pattern = Pattern::new("out/%q{CARGO_PKG_NAME}.%p.%e.%n%%").unwrap();
        let path = pattern.expand("12-3", b"deps/my-app-0123456789abcdef", &mut 1);
        assert_eq!(path, Path::new("out/emumassif.12-3.my-app.2%"));
        assert_eq!(program_name(b"/usr/bin/gcc-12"), "gcc-12");
        for bad in ["%", "%x", "%q{NO_SUCH_VARIABLE}", "%q{", "~/out", "%é"] {
            assert!(Pattern::new(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_pattern_knows_its_files() {
        let (directory, matches) = Pattern::new("out/massif.%p").unwrap().directory_and_names(b"prog");
        assert_eq!(directory, Path::new("./out"));
        assert!(matches(b"massif.123") && matches(b"massif.123-4"));
        assert!(!matches(b"massif.") && !matches(b"massif.c") && !matches(b"massif.1x"));
    }
}
