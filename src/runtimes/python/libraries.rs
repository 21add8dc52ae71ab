//! Tells the user's own code from the interpreter, the standard library and installed packages.

use std::path::Path;

use super::build::Build;
use crate::profile::FrameId;
use crate::stacks::{Frames, NativeCode};

const PACKAGE_DIRECTORIES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// The standard library is a directory or an archive whose path has one of these.
const STANDARD_LIBRARIES: [&str; 2] = ["/lib/python3", "/lib64/python3"];
/// CPython's own sources are in these.
const SOURCE_DIRECTORIES: [&str; 6] = ["Include", "Modules", "Objects", "Parser", "Programs", "Python"];

/// If a file is installed, the index in its path of `site-packages`, `dist-packages` or `python3`.
fn installed_from(path: &str) -> Option<usize> {
    PACKAGE_DIRECTORIES.iter().chain(&STANDARD_LIBRARIES).find_map(|part| {
        let last_name = part.trim_end_matches('/').rfind('/')? + 1;
        Some(path.rfind(part)? + last_name)
    })
}

fn is_installed(path: &str) -> bool {
    installed_from(path).is_some()
}

/// Splits a path into a directory and the name that labels show. A library's file keeps some of its path, as in
/// `python3.13/json/decoder.py`, so that a reader of massif.out can tell it from the user's own.
pub fn split_path(path: &str) -> (&str, &str) {
    let base_name = path.rfind('/').map_or(0, |slash| slash + 1);
    path.split_at(installed_from(path).unwrap_or(base_name))
}

/// Code that has no file is named like `<frozen os>` or `<string>`, which is what `dataclasses` generates.
pub fn is_library_source(file: &str) -> bool {
    is_installed(file) || (file.starts_with('<') && file != "<stdin>")
}

pub fn classify(build: &Build, frames: &Frames, frame: FrameId) -> NativeCode {
    let Some(object) = frames.object(frame) else { return NativeCode::Other };
    if std::ptr::eq(object, build.module.object) {
        let is_the_programs = !is_only_python(build.path()) && is_embedding_code(frames, frame);
        return if is_the_programs { NativeCode::Other } else { NativeCode::Interpreter };
    }
    // An environment such as conda's has its packages' native libraries in `lib`, beside the interpreter's `bin`.
    let prefix = build.path().ancestors().nth(2).filter(|_| is_only_python(build.path()));
    let is_in_environment = prefix.is_some_and(|prefix| object.path().starts_with(prefix.join("lib")));
    if is_in_environment || is_installed(&object.path().to_string_lossy()) {
        NativeCode::Library
    } else {
        NativeCode::Other
    }
}

/// Whether the file is Python's own executable or library, rather than a program with Python linked into it.
fn is_only_python(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let version = name.strip_prefix("lib").unwrap_or(&name).strip_prefix("python");
    version.is_some_and(|version| !version.starts_with(|next: char| !next.is_ascii_digit()))
}

/// Within one file, only debug information tells a program's functions from the interpreter's.
fn is_embedding_code(frames: &Frames, frame: FrameId) -> bool {
    let Some(file) = frames.calls(frame).last().and_then(|call| call.declared_in.as_deref()) else {
        return frames.function(frame) == Some("main");
    };
    !file.split('/').any(|part| SOURCE_DIRECTORIES.contains(&part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_files_are_their_own() {
        for file in [
            "/usr/lib/python3.11/json/decoder.py",
            "/opt/env/lib/python313.zip/os.py",
            "/home/app/.venv/lib/python3.13/site-packages/pandas/core/frame.py",
            "/usr/lib/python3/dist-packages/numpy/core/numeric.py",
            "<frozen importlib._bootstrap>",
            "<string>",
        ] {
            assert!(is_library_source(file), "{file}");
        }
        for file in ["/home/app/lib/job.py", "/home/app/python3/job.py", "job.py", "<stdin>"] {
            assert!(!is_library_source(file), "{file}");
        }
    }

    #[test]
    fn only_a_librarys_file_is_shown_with_directories() {
        assert_eq!(split_path("/usr/lib/python3.11/json/tool.py"), ("/usr/lib/", "python3.11/json/tool.py"));
        assert_eq!(split_path("/e/lib/python3.13/site-packages/six.py").1, "site-packages/six.py");
        assert_eq!(split_path("/home/app/job.py"), ("/home/app/", "job.py"));
        assert_eq!(split_path("<string>"), ("", "<string>"));
    }

    #[test]
    fn a_program_that_embeds_python_is_told_by_its_name() {
        for path in ["/usr/bin/python3.11", "/opt/bin/python", "/usr/lib/libpython3.11.so.1.0"] {
            assert!(is_only_python(Path::new(path)), "{path}");
        }
        for path in ["/usr/bin/uwsgi", "/home/app/python_host", "/home/app/libpythonic.so"] {
            assert!(!is_only_python(Path::new(path)), "{path}");
        }
    }
}
