//! Starts the guest's kernel, with the arguments and the environment that the options ask for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use emumassif_syscalls::container::Container;
use emumassif_syscalls::hermetic::{self, Hermetic};
use emumassif_syscalls::{Config, Kernel, OwnFiles, Sysroot};

use super::SetupError;
use crate::analyses::tests::Harness;
use crate::cpu::PATH_VARIABLE;
use crate::files::leftovers::{self, PrivateDirectory};
use crate::glob::glob_matches;
use crate::image::Image;
use crate::options::{Options, RUN_VARIABLE, SUITE_VARIABLE};
use crate::symbols::DebugPlaces;

pub struct Guest {
    pub kernel: Kernel,
    pub debug_places: DebugPlaces,
    pub temporary_directory: Option<PrivateDirectory>,
}

/// What the first process starts with, and where. A recording keeps it.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Launch {
    program: Vec<u8>,
    arguments: Vec<Vec<u8>>,
    environment: Vec<Vec<u8>>,
    hermetic: Option<Hermetic>,
    sysroot: Option<Sysroot>,
    container: Option<Rc<Container>>,
    #[serde(skip)]
    temporary_directory: Option<PrivateDirectory>,
}

impl Launch {
    pub fn start(self, options: &Options) -> Result<Guest, SetupError> {
        let Self { program, arguments, environment, hermetic, sysroot, container, temporary_directory } =
            self;
        let debug_places = DebugPlaces {
            sysroot: sysroot.clone(),
            container: container.clone(),
            directories: options.debug_directories.clone(),
        };
        let config = Config { hermetic, sysroot, container, ..config(options) };
        Ok(Guest {
            kernel: Kernel::start(config, &program, arguments, environment)?,
            debug_places,
            temporary_directory,
        })
    }
}

/// Also gives the options the image's command, if they have none.
pub fn open_image(options: &mut Options) -> Result<Option<Image>, SetupError> {
    let Some(name) = &options.image else { return Ok(None) };
    if let Some(option) = options.sweep_option()
        && std::fs::metadata(name).is_ok_and(|image| image.file_type().is_fifo())
    {
        return Err(SetupError::Other(format!(
            "each run of {option} reads the image, and {name} is a pipe; save it to a file"
        )));
    }
    let image = Image::open(name).map_err(SetupError::Other)?;
    if options.command.is_empty() {
        options.command.clone_from(&image.command);
    }
    if options.command.is_empty() {
        return Err(SetupError::Other(format!(
            "the image {name} has no command; name a program after the options"
        )));
    }
    Ok(Some(image))
}

pub fn launch_in_image(options: &Options, image: Image) -> Result<Launch, SetupError> {
    let variables = with_users_variables(image.environment.clone(), options);
    let (container, directory) = image.into_container(options.volumes.clone()).map_err(SetupError::Other)?;
    Ok(Launch {
        program: options.program().to_vec(),
        arguments: options.command.iter().cloned().map(OsString::into_vec).collect(),
        environment: variables
            .into_iter()
            .map(|(name, value)| [name.into_vec(), value.into_vec()].join(&b'='))
            .collect(),
        hermetic: options.is_hermetic.then(Hermetic::default),
        sysroot: None,
        container: Some(Rc::new(container)),
        temporary_directory: Some(directory),
    })
}

fn sysroot(options: &Options) -> Result<Option<Sysroot>, SetupError> {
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

/// What a hermetic run needs before its kernel starts.
struct Isolation {
    hermetic: Hermetic,
    directory: PrivateDirectory,
    /// The guest's PATH will not be the user's, so the program is looked up beforehand.
    program: Option<PathBuf>,
}

fn isolate(options: &Options, sysroot: Option<&Sysroot>) -> Result<Isolation, SetupError> {
    let cannot_isolate = |error| {
        SetupError::Other(format!(
            "cannot set up --hermetic: {error}; check TMPDIR and the working directory"
        ))
    };
    // A sweep kills the runs that it no longer wants, and then removes their directories.
    let parent = options.sweep.run_directory.clone().unwrap_or_else(std::env::temp_dir);
    let directory = PrivateDirectory::new_in(&parent).map_err(cannot_isolate)?;
    let program = find_program(Path::new(&options.command[0]), sysroot);
    let tests = options.analyses.suite.as_ref().map(|suite| &suite.plan.program);
    let hermetic = Hermetic::new(&directory.path(), tests.or(program.as_ref()).map(AsRef::as_ref))
        .map_err(cannot_isolate)?;
    Ok(Isolation { hermetic, directory, program })
}

pub fn launch_on_host(options: &Options) -> Result<Launch, SetupError> {
    let sysroot = sysroot(options)?;
    let mut hermetic = None;
    let mut temporary = None;
    let mut program = options.command[0].clone();
    if options.is_hermetic {
        let isolation = isolate(options, sysroot.as_ref())?;
        hermetic = Some(isolation.hermetic);
        temporary = Some(isolation.directory);
        program = isolation.program.map_or(program, OsString::from);
    }

    let for_guest = |text: OsString| match &hermetic {
        Some(hermetic) => hermetic.rewrite(&text.into_vec()),
        None => text.into_vec(),
    };
    let mut arguments: Vec<Vec<u8>> = options.command.iter().cloned().map(for_guest).collect();
    let python_environment = virtual_environment(Path::new(&program)).filter(|_| options.is_hermetic);
    let name = for_guest(program);
    if python_environment.is_some() && !arguments[0].contains(&b'/') {
        // Python finds its virtual environment by its own name, which it would look up in the pinned PATH.
        arguments[0].clone_from(&name);
    }
    let environment = environment(options, python_environment.as_deref())
        .into_iter()
        .map(|(name, value)| [name.into_vec(), for_guest(value)].join(&b'='))
        .collect();
    Ok(Launch {
        program: name,
        arguments,
        environment,
        hermetic,
        sysroot,
        container: None,
        temporary_directory: temporary,
    })
}

fn config(options: &Options) -> Config {
    Config {
        time_slice: options.time_slice.unwrap_or(Config::default().time_slice),
        trace: options.strace,
        own_files: own_files(options),
        stack_size: options.stack_size,
        memory_limit: options.memory_limit,
        huge_pages: options.huge_pages,
        report_page_changes: options.follows_pages(),
        seed: options.seed(),
        streams_are_pipes: options.streams_are_pipes,
        waits_for_input: options
            .analyses
            .suite
            .as_ref()
            .is_some_and(|suite| suite.plan.harness == Harness::Pytest),
        cpus: options.cpus,
        cpu_level: options.cpu_level,
        clock: options.clock(),
        ..Config::default()
    }
}

fn find_program(name: &Path, sysroot: Option<&Sysroot>) -> Option<PathBuf> {
    if name.as_os_str().as_encoded_bytes().contains(&b'/') {
        return Some(name.to_owned());
    }
    let search_path = std::env::var_os("PATH")?;
    let mut candidates = std::env::split_paths(&search_path).map(|directory| directory.join(name));
    candidates.find(|candidate| is_executable(candidate, sysroot))
}

fn is_executable(path: &Path, sysroot: Option<&Sysroot>) -> bool {
    const ANY_EXECUTE_BIT: u32 = 0o111;
    let on_host = match sysroot {
        Some(sysroot) if sysroot.owns(path) => sysroot.resolve(path),
        _ => Some(path.to_owned()),
    };
    let Some(Ok(file)) = on_host.map(std::fs::metadata) else { return false };
    file.is_file() && file.permissions().mode() & ANY_EXECUTE_BIT != 0
}

/// The directory of a program that belongs to one of Python's virtual environments, if that is activated.
fn virtual_environment(program: &Path) -> Option<PathBuf> {
    let programs = program.parent()?;
    let is_in_path = std::env::split_paths(&std::env::var_os("PATH")?).any(|directory| directory == programs);
    let root = programs.parent()?;
    let is_environment = root.join("pyvenv.cfg").is_file() || root.join("conda-meta").is_dir();
    (is_in_path && is_environment).then(|| programs.canonicalize().ok()).flatten()
}

fn inherited() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os()
        .filter(|(name, _)| ![RUN_VARIABLE, SUITE_VARIABLE, PATH_VARIABLE].iter().any(|ours| name == ours))
}

fn environment(options: &Options, python_environment: Option<&Path>) -> Vec<(OsString, OsString)> {
    let mut variables: Vec<(OsString, OsString)> = if options.is_hermetic {
        hermetic::ENVIRONMENT.iter().map(|&(name, value)| (name.into(), value.into())).collect()
    } else {
        inherited().collect()
    };
    if let Some(programs) = python_environment
        && let Some((_, path)) = variables.iter_mut().find(|(name, _)| name == "PATH")
    {
        *path = [programs.as_os_str(), path].join(":".as_ref());
    }
    with_users_variables(variables, options)
}

/// Applies each `--env`.
fn with_users_variables(
    mut variables: Vec<(OsString, OsString)>,
    options: &Options,
) -> Vec<(OsString, OsString)> {
    for (name, value) in &options.variables {
        let mut added: Vec<(OsString, OsString)> = match value {
            Some(value) => vec![(name.into(), value.into())],
            None => {
                inherited().filter(|(own, _)| glob_matches(name.as_bytes(), own.as_encoded_bytes())).collect()
            }
        };
        // The order of our own environment differs between machines.
        added.sort();
        variables.retain(|(old, _)| added.iter().all(|(new, _)| new != old));
        variables.extend(added);
    }
    variables
}

/// The files that the guest's listings must not show, or a save would change its run.
fn own_files(options: &Options) -> Vec<OwnFiles> {
    let mut own_files = Vec::new();
    for pattern in options.outputs().chain(&options.log_file).chain(&options.tape.record) {
        let (directory, is_output) = pattern.directory_and_names(options.program());
        let matches = Rc::new(move |name: &[u8]| {
            is_output(name) || name.starts_with(leftovers::FILE_PREFIX.as_bytes())
        });
        own_files.push(OwnFiles { directory, matches });
    }
    // A program that read its own recording would never reach the end of it.
    if options.tape.is_needed {
        let matches = Rc::new(|name: &[u8]| name.starts_with(leftovers::DIRECTORY_PREFIX.as_bytes()));
        own_files.push(OwnFiles { directory: std::env::temp_dir(), matches });
    }
    // Other runs' pipes are hidden too, even under `--vgdb=no`, since they come and go.
    let prefix = options.live.prefix();
    let directory = prefix.directory().to_owned();
    own_files.push(OwnFiles { directory, matches: Rc::new(move |name| prefix.names(name)) });
    own_files
}
