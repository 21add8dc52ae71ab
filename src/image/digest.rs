//! The SHA-256 digests that name an image's parts, and the reader that checks them.

use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use sha2::{Digest as _, Sha256};

use super::Fault;
use crate::symbols::hex;

const ALGORITHM: &str = "sha256:";
const DIGITS: usize = 64;

/// It has only hexadecimal digits, so it is safe as a file's name.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.strip_prefix(ALGORITHM).and_then(Self::from_digits).ok_or(format!("{text} is no SHA-256 digest"))
    }
}

impl Digest {
    pub fn from_digits(digits: &str) -> Option<Self> {
        let is_valid =
            digits.len() == DIGITS && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        is_valid.then(|| Self(digits.to_owned()))
    }

    pub fn digits(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{ALGORITHM}{}", self.0)
    }
}

/// Hashes all that is read through it.
pub struct Hashing<R> {
    source: R,
    state: Sha256,
}

impl<R: Read> Hashing<R> {
    pub fn new(source: R) -> Self {
        Self { source, state: Sha256::new() }
    }

    /// Reads the rest, and compares.
    pub fn check(mut self, expected: &Digest) -> Result<(), Fault> {
        io::copy(&mut self, &mut io::sink()).map_err(Fault::damaged)?;
        if hex(&self.state.finalize()) == expected.0 {
            Ok(())
        } else {
            Err(Fault::Damaged(format!("the part {expected} does not match that digest")))
        }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.state.update(&buffer[..length]);
        Ok(length)
    }
}
