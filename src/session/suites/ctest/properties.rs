//! What CTest knows of its tests that their launchers cannot see.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::session::suites::shell;

const CONFIGURATION_OPTIONS: [&str; 2] = ["-C", "--build-config"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Properties {
    /// The variables that CTest sets, which the user's shell may have too.
    pub variables: Vec<String>,
    /// It sets other tests up, or cleans up after them.
    pub is_fixture: bool,
}

/// If CTest cannot list its tests, it will say why when it is to run them.
pub fn of_tests(
    ctest: &OsStr,
    arguments: &[OsString],
    build: &Path,
) -> io::Result<BTreeMap<String, Properties>> {
    let configuration =
        arguments.windows(2).filter(|pair| CONFIGURATION_OPTIONS.iter().any(|name| pair[0] == *name));
    let output = shell::listing(
        Command::new(ctest).current_dir(build).args(configuration.flatten()).arg("--show-only=json-v1"),
    )?;
    let listing: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let mut all = BTreeMap::<String, Properties>::new();
    for test in items(&listing["tests"]) {
        let own = all.entry(test["name"].as_str().unwrap_or_default().to_owned()).or_default();
        for property in items(&test["properties"]) {
            match property["name"].as_str() {
                Some("FIXTURES_SETUP" | "FIXTURES_CLEANUP") => own.is_fixture = true,
                Some("ENVIRONMENT" | "ENVIRONMENT_MODIFICATION") => {
                    let settings =
                        items(&property["value"]).filter_map(|setting| setting.as_str()?.split_once('='));
                    own.variables.extend(settings.map(|(name, _)| name.to_owned()));
                }
                _ => {}
            }
        }
    }
    Ok(all)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
