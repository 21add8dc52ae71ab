//! Starts the guest's kernel, with the arguments and the environment that the options ask for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use emumassif_syscalls::hermetic::{self, Hermetic};
use emumassif_syscalls::{Config, Kernel, Sysroot};
use tempfile::TempDir;

use super::{SetupError, output};
use crate::options::Options;
use crate::profile::Measure;

pub fn sysroot(options: &Options) -> Result<Option<Sysroot>, SetupError> {
    let Some(root) = &options.sysroot else { return Ok(None) };
    let beside_program =
        Path::new(&options.command[0]).parent().and_then(|parent| parent.canonicalize().ok());
    let sysroot = Sysroot::new(root, std::env::current_dir().into_iter().chain(beside_program));
    sysroot.map(Some).map_err(|error| {
        SetupError::Other(format!(
            "cannot use {} as the sysroot: {error}; --sysroot and EMUMASSIF_SYSROOT name an unpacked x86-64 system",
            root.display()
        ))
    })
}

/// Also returns a hermetic run's temporary directory.
pub fn start(options: &Options, sysroot: Option<Sysroot>) -> Result<(Kernel, Option<TempDir>), SetupError> {
    let cannot_isolate = |error| {
        SetupError::Other(format!(
            "cannot set up --hermetic: {error}; check TMPDIR and the working directory"
        ))
    };
    let temporary = options
        .is_hermetic
        .then(|| tempfile::Builder::new().prefix("emumassif.").tempdir())
        .transpose()
        .map_err(cannot_isolate)?;
    // The guest's PATH will not be the user's, so a hermetic run looks the program up beforehand.
    let program = options
        .command
        .first()
        .filter(|_| options.is_hermetic)
        .and_then(|name| find_program(Path::new(name), sysroot.as_ref()));
    let hermetic = temporary
        .as_ref()
        .map(|directory| Hermetic::new(directory.path(), program.as_deref()))
        .transpose()
        .map_err(cannot_isolate)?;

    let for_guest = |text: OsString| match &hermetic {
        Some(hermetic) => hermetic.rewrite(&text.into_vec()),
        None => text.into_vec(),
    };
    let arguments: Vec<Vec<u8>> = options.command.iter().cloned().map(for_guest).collect();
    let name = program.map_or_else(|| arguments[0].clone(), |path| for_guest(path.into()));
    let environment = environment(options)
        .into_iter()
        .map(|(name, value)| [name.into_vec(), for_guest(value)].join(&b'='))
        .collect();
    let config = Config {
        time_slice: options.time_slice,
        trace: options.strace,
        own_files: output::own_files(options),
        stack_size: options.stack_size,
        memory_limit: options.memory_limit,
        report_page_changes: options.profile.measure == Measure::ResidentPages,
        seed: options.seed,
        cpus: options.cpus,
        cpu_level: options.cpu_level,
        uses_host_clock: options.uses_host_clock,
        hermetic,
        sysroot,
    };
    Ok((Kernel::start(config, &name, arguments, environment)?, temporary))
}

fn find_program(name: &Path, sysroot: Option<&Sysroot>) -> Option<PathBuf> {
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(name.to_owned());
    }
    let is_executable = |path: &PathBuf| {
        let sysroot = sysroot.filter(|sysroot| sysroot.owns(path));
        let file = sysroot.map_or(Some(path.clone()), |sysroot| sysroot.resolve(path));
        file.and_then(|file| file.metadata().ok())
            .is_some_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(is_executable)
}

fn environment(options: &Options) -> Vec<(OsString, OsString)> {
    let mut variables: Vec<(OsString, OsString)> = match options.is_hermetic {
        true => hermetic::ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        false => std::env::vars_os().collect(),
    };
    for (name, value) in &options.variables {
        if let Some(value) = value.as_ref().map(OsString::from).or_else(|| std::env::var_os(name)) {
            variables.retain(|variable| variable.0 != **name);
            variables.push((name.into(), value));
        }
    }
    variables
}
