//! Parsers for options' values. An error says what the value must be.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::heap::{CustomFunction, Signature};

pub fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
    choices
        .iter()
        .find(|choice| choice.0 == value)
        .map(|choice| choice.1)
        .ok_or_else(|| format!("it must be {}", names()))
}

pub fn boolean(value: &str) -> Result<bool, String> {
    choice(value, &[("yes", true), ("no", false)])
}

pub fn integer<T: FromStr + PartialOrd + Display>(
    value: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("it must be a whole number from {} to {}", range.start(), range.end()))
}

pub fn percentage(value: &str, most: f64) -> Result<f64, String> {
    let number =
        value.parse().ok().filter(|number: &f64| number.is_finite() && (0.0..=most).contains(number));
    number.ok_or_else(|| "it must be a number from 0 to 100, without a % sign".to_owned())
}

pub fn alignment(value: &str) -> Result<u64, String> {
    let bytes = integer(value, 16..=4096).ok().filter(|bytes: &u64| bytes.is_power_of_two());
    bytes.ok_or_else(|| "it must be a power of two from 16 to 4096".to_owned())
}

pub fn list(value: &str) -> Vec<String> {
    value.split(',').map(String::from).collect()
}

/// Bytes, or a number of K, M, G or T, each 1024 of the last.
pub fn size(value: &str) -> Result<u64, String> {
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let unit = unit.to_ascii_uppercase();
    let power = ["", "K", "M", "G", "T"]
        .iter()
        .position(|&known| known == unit.trim_end_matches('B').trim_end_matches('I'));
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024_f64.powi(power as i32));
    bytes
        .filter(|&bytes| bytes >= 0.0)
        .map(|bytes| bytes as u64)
        .ok_or_else(|| "it must be a size, such as 65536, 500M or 1.5G".to_owned())
}

/// `NAME:N,N`, with arguments counted from 1. `signature` gets them counted from 0.
pub fn custom_function(
    value: &str,
    signature: fn(&[usize]) -> Option<Signature>,
) -> Result<CustomFunction, String> {
    let split = value.rsplit_once(':').filter(|(name, _)| !name.ends_with(':'));
    let (name, numbers) = split.unwrap_or((value, "1"));
    let numbers: Result<Vec<usize>, String> =
        numbers.split(',').map(|number| integer(number, 1..=6).map(|number: usize| number - 1)).collect();
    let signature = numbers.ok().and_then(|numbers| signature(&numbers)).filter(|_| !name.is_empty());
    let signature = signature
        .ok_or("after the name and a colon come the argument numbers that --help shows, from 1 to 6")?;
    Ok(CustomFunction { name: name.to_owned(), signature })
}

/// `NAME` or `NAME=VALUE`.
pub fn variable(text: &str) -> Result<(String, Option<String>), String> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    if name.is_empty() { Err("give a variable's name".to_owned()) } else { Ok((name.to_owned(), value)) }
}

/// The glob after `somalloc=`.
pub fn malloc_sonames(value: &str) -> Result<String, String> {
    let glob = value.split(',').find_map(|pair| pair.strip_prefix("somalloc="));
    glob.map(String::from).ok_or_else(|| "write it as somalloc=GLOB".to_owned())
}

pub(super) fn directory(value: &str) -> Result<std::path::PathBuf, String> {
    std::fs::read_dir(value).map(|_| value.into()).map_err(|error| format!("{error}; name a directory"))
}
