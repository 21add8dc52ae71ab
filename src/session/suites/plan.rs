//! What `--tests` leaves for its launchers, in a private directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::ctest::Build;
use crate::options::Options;

pub const LAUNCHER: &str = "emumassif-launcher";
const PLAN_FILE: &str = "plan.json";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Runner {
    Cargo,
    Nextest,
    Go,
    Pytest,
    Ctest,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub runner: Runner,
    pub directory: PathBuf,
    /// The user's own options, for each profiled run.
    pub options: Vec<OsString>,
    pub build: Option<Build>,
    /// The command's environment. Whatever its runner adds is meant for the tests.
    environment: Vec<(OsString, OsString)>,
}

impl Plan {
    pub fn new(runner: Runner, options: &Options, directory: PathBuf) -> Self {
        let mut own = options.words.clone();
        // These concern this process, whose log the runs must not overwrite.
        let is_ours = |option: &OsStr| {
            let name = option.to_str().and_then(|option| option.split('=').next());
            matches!(name, Some("--" | "--tests" | "--log-file" | "--log-fd"))
        };
        own.retain(|option| !is_ours(option));
        Self { runner, directory, options: own, build: None, environment: Vec::new() }
    }

    pub fn launcher(&self) -> PathBuf {
        self.directory.join(LAUNCHER)
    }

    /// The profiles lie here until the command has ended.
    pub fn staging(&self) -> PathBuf {
        self.directory.join("profiles")
    }

    pub fn save(&mut self, command: &Command) -> io::Result<()> {
        let mut variables = BTreeMap::from_iter(std::env::vars_os());
        variables.extend(command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        self.environment = variables.into_iter().collect();
        fs::create_dir(self.staging())?;
        std::os::unix::fs::symlink(std::env::current_exe()?, self.launcher())?;
        fs::write(self.directory.join(PLAN_FILE), serde_json::to_vec(self)?)
    }

    pub fn beside(launcher: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(launcher.with_file_name(PLAN_FILE))?)?)
    }

    /// The names of the variables that the runner has set for this launcher.
    pub fn runners_variables(&self) -> Vec<String> {
        // A shell or a wrapper sets these for itself.
        const NOT_MEANT: [&str; 4] = ["PWD", "OLDPWD", "SHLVL", "_"];
        let added = std::env::vars_os().filter(|variable| !self.environment.contains(variable));
        let names = added.filter_map(|(name, _)| name.into_string().ok());
        names.filter(|name| !NOT_MEANT.contains(&name.as_str())).collect()
    }
}
