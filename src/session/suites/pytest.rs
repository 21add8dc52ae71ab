//! pytest, which gets a plugin. That has the tests run in a profiled worker, as `emumassif_pytest.py` describes.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use emumassif_syscalls::end_with_parent;

use super::launcher::{become_command, profiler};
use super::plan::Plan;
use crate::analyses::tests::{Harness, SuitePlan};

const PLUGIN: &str = "emumassif_pytest";
const SOURCE: &str = include_str!("emumassif_pytest.py");
const PINS: [&str; 3] = ["--python=yes", "--env=PYTHON*", "--env=PYTEST_*"];

pub fn prepare(command: &mut Command, arguments: &[OsString], plan: &Plan) -> io::Result<()> {
    fs::write(plan.directory.join(PLUGIN).with_extension("py"), SOURCE)?;
    // The plugin takes these two first entries off again.
    for (name, first, separator) in
        [("PYTHONPATH", plan.directory.as_os_str(), ":"), ("PYTEST_PLUGINS", PLUGIN.as_ref(), ",")]
    {
        let own = std::env::var_os(name).filter(|value| !value.is_empty());
        command.env(name, Vec::from_iter([first].into_iter().chain(own.as_deref())).join(separator.as_ref()));
    }
    command.args(arguments);
    Ok(())
}

pub fn launch(plan: &Plan, python: &Path, arguments: &[OsString]) -> io::Result<u8> {
    let suite = SuitePlan { name: "pytest".to_owned(), harness: Harness::Pytest, program: python.to_owned() };
    // A test would have ended with the pytest that ran it.
    end_with_parent();
    become_command(profiler(plan, &suite, &suite.name, &PINS)?.arg(python).args(arguments))
}
