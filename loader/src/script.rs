//! The `#!` line, as execve(2) describes it under "Interpreter scripts".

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
        let head = &file[2..file.len().min(LINE_LIMIT)];
        let end = head.iter().position(|byte| matches!(byte, b'\n' | 0));
        let cut_short = end.is_none() && file.len() > LINE_LIMIT;
        let line = trim_start(&head[..end.unwrap_or(head.len())]);
        let (interpreter, rest) = line.split_at(line.iter().position(is_blank).unwrap_or(line.len()));
        if interpreter.is_empty() || (cut_short && rest.is_empty()) {
            return Err(Error::NoInterpreter);
        }
        let rest = trim_start(rest);
        let argument = rest.iter().rposition(|byte| !is_blank(byte)).map(|last| rest[..=last].to_vec());
        Ok(Self { interpreter: interpreter.to_vec(), argument })
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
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
