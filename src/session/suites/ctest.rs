//! `ctest`, which has no way to wrap its tests. So it is shown a stand-in for the build directory, whose list of tests
//! defines `add_test` anew and then reads the real one.

mod properties;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::{fs, os};

use properties::Properties;
use serde::{Deserialize, Serialize};

use super::launcher::{become_command, profiler};
use super::plan::Plan;
use super::{googletest, shell};
use crate::analyses::tests::{Harness, SuitePlan};

const LIST: &str = "CTestTestfile.cmake";
/// CTest keeps its logs here, and the last run's failures.
const RECORDS: &str = "Testing";
const DIRECTORY_OPTION: &str = "--test-dir";
const JUNIT_OPTION: &str = "--output-junit";
const LOG_OPTIONS: [&str; 2] = ["-O", "--output-log"];

/// Each argument is passed on in brackets, since a list would lose those that are empty or have semicolons.
const WRAPPER: &str = r#"
function(add_test name program)
  set(call "_add_test([==[${name}]==]")
  if(NOT program MATCHES "NOT_(AVAILABLE|BUILT)")
    string(APPEND call " [==[${LAUNCHER}]==] [==[${name}]==] [==[${CMAKE_CURRENT_LIST_DIR}]==]")
  endif()
  math(EXPR last "${ARGC} - 1")
  foreach(index RANGE 1 ${last})
    string(APPEND call " [==[${ARGV${index}}]==]")
  endforeach()
  cmake_language(EVAL CODE "${call})")
endfunction()
subdirs("${BUILD}")
"#;

#[derive(Serialize, Deserialize)]
pub struct Build {
    directory: PathBuf,
    /// By the tests' names.
    properties: BTreeMap<String, Properties>,
}

fn stand_in(plan: &Plan) -> PathBuf {
    plan.directory.join("build")
}

pub fn prepare(command: &mut Command, arguments: &[OsString], plan: &mut Plan) -> io::Result<()> {
    let mut arguments = arguments.to_vec();
    let stand_in = stand_in(plan);
    let named = arguments
        .iter()
        .position(|word| word == DIRECTORY_OPTION)
        .and_then(|index| arguments.get_mut(index + 1));
    let is_named = named.is_some();
    let build = match named {
        Some(directory) => PathBuf::from(std::mem::replace(directory, stand_in.clone().into())),
        None => {
            command.current_dir(&stand_in);
            PathBuf::from(".")
        }
    };
    if !build.join(LIST).is_file()
        || arguments.iter().any(|word| word.as_encoded_bytes().starts_with(b"--preset"))
    {
        return Err(io::Error::other(format!(
            "--tests needs CTest's build directory; run ctest there, or give {DIRECTORY_OPTION} DIRECTORY and no preset"
        )));
    }
    let build = build.canonicalize()?;
    // These files must not go to the stand-in. CTest opens its log before it enters a directory that it is given.
    for index in 1..arguments.len() {
        let option = &arguments[index - 1];
        if option == JUNIT_OPTION || (!is_named && LOG_OPTIONS.iter().any(|name| option == name)) {
            arguments[index] = build.join(&arguments[index]).into();
        }
    }
    fs::create_dir_all(build.join(RECORDS))?;
    fs::create_dir(&stand_in)?;
    for entry in build.read_dir()? {
        let name = entry?.file_name();
        if name != LIST {
            os::unix::fs::symlink(build.join(&name), stand_in.join(&name))?;
        }
    }
    let paths = format!(
        "set(LAUNCHER [==[{}]==])\nset(BUILD [==[{}]==])",
        plan.launcher().display(),
        build.display()
    );
    fs::write(stand_in.join(LIST), paths + WRAPPER)?;
    // On a terminal CTest draws its progress, which is worth more than the name in its first line.
    if !io::stdout().is_terminal() {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    let properties = properties::of_tests(command.get_program(), &arguments, &build)?;
    command.args(arguments);
    plan.build = Some(Build { directory: build, properties });
    Ok(())
}

/// Passes CTest's output on, with the real directory's name.
pub fn relay(ctest: &mut Child, plan: &Plan) -> Vec<JoinHandle<io::Result<()>>> {
    let outputs = ctest.stdout.take().map(|from| relay_stream(from, io::stdout(), plan));
    let errors = ctest.stderr.take().map(|from| relay_stream(from, io::stderr(), plan));
    outputs.into_iter().chain(errors).collect()
}

fn relay_stream(
    from: impl Read + Send + 'static,
    mut to: impl Write + Send + 'static,
    plan: &Plan,
) -> JoinHandle<io::Result<()>> {
    let stand_in = stand_in(plan).display().to_string();
    let build = plan.build.as_ref().map(|build| build.directory.display().to_string()).unwrap_or_default();
    std::thread::spawn(move || {
        for line in BufReader::new(from).split(b'\n') {
            writeln!(to, "{}", String::from_utf8_lossy(&line?).replace(&stand_in, &build))?;
        }
        Ok(())
    })
}

/// Tests of different directories may have one name.
fn suite_name(directory: &Path, build: &Build) -> String {
    let directory = directory.canonicalize().unwrap_or_default();
    let within = directory.strip_prefix(&build.directory).unwrap_or("".as_ref());
    format!("ctest {}", within.display()).trim_end().to_owned()
}

pub fn launch(plan: &Plan, name: &str, words: &[OsString]) -> io::Result<u8> {
    let (Some(build), [directory, program, arguments @ ..]) = (&plan.build, words) else {
        return Err(io::Error::other(format!("{name} has no command")));
    };
    let properties = build.properties.get(name).cloned().unwrap_or_default();
    // A server that it starts must outlive it.
    if properties.is_fixture {
        return become_command(Command::new(program).args(arguments));
    }
    // CTest looks in the working directory first, and the guest's PATH is not the user's.
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::iter::once(std::env::current_dir()?).chain(std::env::split_paths(&search_path));
    let found = directories.map(|directory| directory.join(program)).find(|path| path.is_file());
    let program = found.unwrap_or_else(|| program.into());
    let harness = if googletest::is_linked_into(&program) { Harness::GoogleTest } else { Harness::None };
    let suite = SuitePlan { name: suite_name(directory.as_ref(), build), harness, program };
    let variables = Vec::from_iter(properties.variables.iter().map(|name| format!("--env={name}")));
    let profiler = profiler(plan, &suite, name, &Vec::from_iter(variables.iter().map(String::as_str)))?;
    if harness == Harness::GoogleTest
        && let Some(cases) = googletest::cases(&suite.program, arguments, &plan.directory)?
    {
        return googletest::run_each(profiler, name, &cases, &suite.program, arguments);
    }
    shell::become_test(profiler, name, &suite.program, arguments)
}
