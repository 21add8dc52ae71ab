//! The `#!` line, as execve(2) describes it under "Interpreter scripts". `Executable::parse` calls this.

use crate::Error;

/// Linux reads no more of the line than this.
const LINE_LIMIT: usize = 255;

#[derive(Debug, PartialEq)]
pub struct Script {
    pub interpreter: Vec<u8>,
    /// The rest of the line is one argument, spaces included.
    pub argument: Option<Vec<u8>>,
}

impl Script {
    pub(crate) fn parse(file: &[u8]) -> Result<Self, Error> {
        let head = &file[b"#!".len()..file.len().min(LINE_LIMIT)];
        let line_end = head.iter().position(|byte| matches!(byte, b'\n' | 0));
        let is_cut_short = line_end.is_none() && file.len() > LINE_LIMIT;
        let line = trim_start(&head[..line_end.unwrap_or(head.len())]);

        let name_end = line.iter().position(is_blank).unwrap_or(line.len());
        let (interpreter, rest) = line.split_at(name_end);
        // Linux accepts an argument that the limit has cut, but not an interpreter's name.
        if interpreter.is_empty() || (is_cut_short && rest.is_empty()) {
            return Err(Error::NoInterpreter);
        }
        let rest = trim_end(trim_start(rest));
        let argument = if rest.is_empty() { None } else { Some(rest.to_vec()) };
        Ok(Self { interpreter: interpreter.to_vec(), argument })
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim_start(text: &[u8]) -> &[u8] {
    let blanks = text.iter().take_while(|byte| is_blank(byte)).count();
    &text[blanks..]
}

fn trim_end(text: &[u8]) -> &[u8] {
    let blanks = text.iter().rev().take_while(|byte| is_blank(byte)).count();
    &text[..text.len() - blanks]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        let script = Script::parse(b"#! /usr/bin/awk \t-v x=1 -f \nBEGIN {}").unwrap();
        assert_eq!(script.interpreter, b"/usr/bin/awk");
        assert_eq!(script.argument.unwrap(), b"-v x=1 -f");
    }

    #[test]
    fn the_line_needs_no_argument_or_newline() {
        assert_eq!(
            Script::parse(b"#!/bin/sh"),
            Ok(Script { interpreter: b"/bin/sh".into(), argument: None })
        );
    }

    #[test]
    fn a_missing_or_cut_interpreter_is_refused() {
        assert_eq!(Script::parse(b"#!  \n"), Err(Error::NoInterpreter));
        assert_eq!(Script::parse(format!("#!/{}\n", "x".repeat(300)).as_bytes()), Err(Error::NoInterpreter));
    }
}
