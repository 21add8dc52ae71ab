//! Parsers for options' values, which the option table calls. An error says what the value must be.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use emumassif_syscalls::container::Volume;

use crate::heap::{CustomFunction, Signature};

pub fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    if let Some(&(_, chosen)) = choices.iter().find(|(name, _)| *name == value) {
        return Ok(chosen);
    }
    let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
    Err(format!("it must be {}", names.join(" or ")))
}

pub fn boolean(value: &str) -> Result<bool, String> {
    choice(value, &[("yes", true), ("no", false)])
}

pub fn integer<T: FromStr + PartialOrd + Display>(
    value: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    match value.parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(format!("it must be a whole number from {} to {}", range.start(), range.end())),
    }
}

pub fn percentage(value: &str, most: f64) -> Result<f64, String> {
    match value.parse::<f64>() {
        Ok(number) if number.is_finite() && (0.0..=most).contains(&number) => Ok(number),
        _ => Err("it must be a number from 0 to 100, without a % sign".to_owned()),
    }
}

pub fn alignment(value: &str) -> Result<u64, String> {
    match integer::<u64>(value, 16..=4096) {
        Ok(bytes) if bytes.is_power_of_two() => Ok(bytes),
        _ => Err("it must be a power of two from 16 to 4096".to_owned()),
    }
}

pub fn list(value: &str) -> Vec<String> {
    value.split(',').map(String::from).collect()
}

/// Parses bytes, or a number of K, M, G or T, each 1024 of the last. `B` or `iB` may follow, in either case.
pub fn size(value: &str) -> Result<u64, String> {
    const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];
    let unit_start = value.find(char::is_alphabetic).unwrap_or(value.len());
    let (number, unit) = value.split_at(unit_start);
    let unit = unit.to_ascii_uppercase();
    let prefix = unit.trim_end_matches('B').trim_end_matches('I');
    if let Some(power) = PREFIXES.iter().position(|&known| known == prefix)
        && let Ok(number) = number.trim().parse::<f64>()
        && number >= 0.0
    {
        return Ok((number * 1024_f64.powi(power as i32)) as u64);
    }
    Err("it must be a size, such as 65536, 500M or 1.5G".to_owned())
}

/// Parses `NAME:N,N`, with arguments counted from 1. `signature` gets them counted from 0.
pub fn custom_function(
    value: &str,
    signature: fn(&[usize]) -> Option<Signature>,
) -> Result<CustomFunction, String> {
    const USAGE: &str =
        "after the name and a colon come the argument numbers that --help-all shows, from 1 to 6";
    const ARGUMENT_REGISTERS: usize = 6;
    let (name, numbers) = match value.rsplit_once(':') {
        // A double colon belongs to a C++ or Rust name.
        Some((name, numbers)) if !name.ends_with(':') => (name, numbers),
        _ => (value, "1"),
    };
    if name.is_empty() {
        return Err(USAGE.to_owned());
    }
    let mut indices = Vec::new();
    for number in numbers.split(',') {
        let number = integer(number, 1..=ARGUMENT_REGISTERS).map_err(|_| USAGE)?;
        indices.push(number - 1);
    }
    let signature = signature(&indices).ok_or(USAGE)?;
    Ok(CustomFunction { name: name.to_owned(), signature })
}

/// Parses `NAME` or `NAME=VALUE`.
pub fn variable(text: &str) -> Result<(String, Option<String>), String> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, Some(value.to_owned())),
        None => (text, None),
    };
    if name.is_empty() {
        return Err("give a variable's name".to_owned());
    }
    if value.is_some() && name.contains(['*', '?']) {
        return Err("a glob passes variables on as they are; drop the value".to_owned());
    }
    Ok((name.to_owned(), value))
}

pub fn function_glob(value: &str) -> Result<String, String> {
    if value.is_empty() {
        return Err("give a function's whole name, in which * and ? are wildcards".to_owned());
    }
    Ok(value.to_owned())
}

/// Finds the glob after `somalloc=`.
pub fn malloc_sonames(value: &str) -> Result<String, String> {
    match value.split(',').find_map(|pair| pair.strip_prefix("somalloc=")) {
        Some(glob) => Ok(glob.to_owned()),
        None => Err("write it as somalloc=GLOB".to_owned()),
    }
}

pub(super) fn directory(value: &str) -> Result<PathBuf, String> {
    match std::fs::read_dir(value) {
        Ok(_) => Ok(value.into()),
        Err(error) => Err(format!("{error}; name a directory")),
    }
}

pub(super) fn volume(value: &str) -> Result<Volume, String> {
    let Some((host, guest)) = value.rsplit_once(":/").filter(|(host, _)| !host.is_empty()) else {
        return Err("write it as HOST:GUEST, with an absolute path in the image, as in data:/data".to_owned());
    };
    if guest.contains(':') {
        return Err(
            "a volume has no options, and the program may write to it; give it a copy if it must not"
                .to_owned(),
        );
    }
    let host = std::fs::canonicalize(host).map_err(|error| format!("{host}: {error}; check the path"))?;
    Ok(Volume { host, guest: format!("/{guest}").into() })
}
