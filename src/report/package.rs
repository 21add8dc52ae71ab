//! Which package a frame's code is from: a shared library, a Rust crate, or a Go or Python package.
//! `grouping` asks here.

use std::rc::Rc;

use crate::naming::frame::{ReportFrame, UNNAMED};
use crate::naming::library::{is_named_like_a_runtime, is_runtime_object};
use crate::naming::names::{FunctionPath, object_name};
use crate::naming::wrappers::MemoryRole;
use crate::profile::FrameKind;

const RUST_RUNTIME: &str = "std";
/// The crates of Rust's own library, as they show in names.
const RUST_RUNTIME_CRATES: [&str; 5] = ["std", "core", "alloc", "hashbrown", "__rustc"];
/// Where the sources of Rust's own library, and of the crates built into it, lie.
const RUST_RUNTIME_DIRECTORIES: [&str; 6] = [
    "/rustc/",
    "/rust/deps/",
    "/lib/rustlib/",
    "library/std/src/",
    "library/core/src/",
    "library/alloc/src/",
];
/// Crates that are published as the insides of another, which is the one that users know they depend on.
const INNER_CRATES: [(&str, &str); 5] = [
    ("regex_automata", "regex"),
    ("regex_syntax", "regex"),
    ("serde_core", "serde"),
    ("clap_builder", "clap"),
    ("rayon_core", "rayon"),
];
const PYTHON_RUNTIME: &str = "python";
/// A script's directory may have any name, so the user's own files are one package, as an executable is.
const OWN_PYTHON_CODE: &str = "(your Python code)";

/// How much a package says about the memory that is allocated through it, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is no code, or nothing is known of it.
    Unknown,
    Libc,
    /// It is a language's runtime or standard containers, or an allocator.
    Runtime,
    Ordinary,
}

#[derive(Clone)]
pub struct Package {
    pub name: Rc<str>,
    pub standing: Standing,
}

impl Package {
    pub fn of(frame: &ReportFrame) -> Self {
        if frame.is_outer() {
            return Self::new(&frame.name, Standing::Unknown);
        }
        let function = FunctionPath::of(&frame.name);
        let source = frame.defined_in().or(frame.source_path());
        let of_language = match source {
            Some(path) if frame.kind == FrameKind::Python => Some(python_package(path, frame.is_library)),
            Some(path) if is_go_source(path, &frame.name) => go_package(&frame.name),
            Some(path) if path.ends_with(".rs") => crate_at(path).or_else(|| crate_named_in(&function)),
            Some(_) => None,
            // Of the names with `::`, only C++'s have parameters.
            None if function.has_parameters => None,
            None => crate_named_in(&function),
        };
        let mut package = of_language.unwrap_or_else(|| object_package(frame, &function));
        if frame.role == MemoryRole::Allocator {
            package.standing = package.standing.min(Standing::Runtime);
        }
        package
    }

    fn new(name: &str, standing: Standing) -> Self {
        Self { name: name.into(), standing }
    }
}

fn object_package(frame: &ReportFrame, function: &FunctionPath) -> Package {
    let Some(path) = frame.object() else { return Package::new(UNNAMED, Standing::Unknown) };
    if let Some(package) = installed_python_package(path) {
        return package;
    }
    let name = object_name(path);
    if path.contains("/lib-dynload/") || is_python_interpreter(name) {
        return Package::new(PYTHON_RUNTIME, Standing::Runtime);
    }
    // The linker keeps one copy of a standard template, in whichever object has it first.
    let is_runtimes_code = frame.is_library && is_named_like_a_runtime(function);
    let standing = if name == "libc" || name.starts_with("ld-") {
        Standing::Libc
    } else if is_runtime_object(path) || is_runtimes_code {
        Standing::Runtime
    } else {
        Standing::Ordinary
    };
    Package::new(name, standing)
}

/// The crate of a source file that is Rust's own, or that Cargo has fetched.
fn crate_at(path: &str) -> Option<Package> {
    if RUST_RUNTIME_DIRECTORIES.iter().any(|directory| path.contains(directory)) {
        return Some(Package::new(RUST_RUNTIME, Standing::Runtime));
    }
    // It goes on as REGISTRY/NAME-VERSION/FILE. Only the version has a dot, and a hyphen comes before that.
    let (_, within) = path.split_once("/registry/src/")?;
    let (up_to_dot, _) = within.split('/').nth(1)?.split_once('.')?;
    let (name, _) = up_to_dot.rsplit_once('-')?;
    Some(rust_crate(&name.replace('-', "_")))
}

/// A method is from its type's crate, or from its trait's if the type is generic or one of Rust's own.
fn crate_named_in(function: &FunctionPath) -> Option<Package> {
    let first_segment = |path: &str| {
        let (name, _) = path.split_once("::")?;
        name.chars()
            .all(|character| character.is_alphanumeric() || character == '_')
            .then(|| rust_crate(name))
    };
    let Some(of_trait) = &function.of_trait else { return first_segment(&function.path) };
    let has_type_path = function.path.matches("::").count() > 1;
    match first_segment(&function.path) {
        Some(of_type) if has_type_path && of_type.standing == Standing::Ordinary => Some(of_type),
        _ => first_segment(of_trait),
    }
}

fn rust_crate(name: &str) -> Package {
    let is_primitive_type = ["str", "char", "bool"].contains(&name);
    if RUST_RUNTIME_CRATES.contains(&name) || is_primitive_type {
        return Package::new(RUST_RUNTIME, Standing::Runtime);
    }
    let outer = INNER_CRATES.iter().find(|&&(inner, _)| inner == name);
    Package::new(outer.map_or(name, |&(_, outer)| outer), Standing::Ordinary)
}

fn is_go_source(path: &str, function: &str) -> bool {
    let is_go_assembly = path.ends_with(".s") && function.contains('.');
    path.ends_with(".go") || path.ends_with("<autogenerated>") || is_go_assembly
}

/// A Go function's name starts with its package's import path, in whose last part dots are escaped.
fn go_package(function: &str) -> Option<Package> {
    let qualified = function.split(['(', '[']).next()?;
    let last_part = qualified.rfind('/').unwrap_or(0);
    let path = &qualified[..last_part + qualified[last_part..].find('.')?];
    let is_runtime = matches!(path.split('/').next(), Some("runtime" | "internal"));
    if is_runtime {
        return Some(Package::new("runtime", Standing::Runtime));
    }
    Some(Package::new(&path.replace("%2e", "."), Standing::Ordinary))
}

fn python_package(path: &str, is_library: bool) -> Package {
    if !is_library {
        return Package::new(OWN_PYTHON_CODE, Standing::Ordinary);
    }
    if let Some(package) = installed_python_package(path) {
        return package;
    }
    let in_standard_library = path.rsplit_once("/python3").and_then(|(_, rest)| rest.split_once('/'));
    match in_standard_library.map(|(_, within)| top_level_module(within)) {
        // Code with no file, such as `<frozen os>`, is the interpreter's own.
        Some("importlib") | None => Package::new(PYTHON_RUNTIME, Standing::Runtime),
        Some(module) => Package::new(module, Standing::Ordinary),
    }
}

/// The package of an installed module, be that Python's source or an extension.
fn installed_python_package(path: &str) -> Option<Package> {
    let (_, within) = path.rsplit_once("/site-packages/").or(path.rsplit_once("/dist-packages/"))?;
    Some(Package::new(top_level_module(within), Standing::Ordinary))
}

/// `numpy` for `numpy/core/numeric.py` and for `numpy.libs/libopenblas.so`, and `six` for `six.py`.
fn top_level_module(relative_path: &str) -> &str {
    relative_path.split(['/', '.']).next().unwrap_or_default()
}

fn is_python_interpreter(object: &str) -> bool {
    let version = object.trim_start_matches("lib").strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with('3'))
}

#[cfg(test)]
mod tests {
    use super::Standing::{Libc, Ordinary, Runtime};
    use super::*;
    use crate::naming::frame::FrameFacts;

    #[test]
    fn each_language_has_its_packages() {
        const APP: &str = "/opt/app";
        for (function, file, object, name, standing) in [
            ("x264_malloc", "", "/usr/lib/libx264.so.164", "libx264", Ordinary),
            ("strdup", "strdup.c", "/usr/lib/libc.so.6", "libc", Libc),
            ("db::load(int)", "", APP, "app", Ordinary),
            ("std::vector<int>::reserve(unsigned long)", "", APP, "app", Runtime),
            ("operator new(unsigned long)", "", "/usr/lib/libtcmalloc.so.4", "libtcmalloc", Runtime),
            ("parse", "/c/registry/src/r-1/serde_json-1.0.1/src/de.rs", APP, "serde_json", Ordinary),
            ("new", "/c/registry/src/r-1/md-5-0.9.0-rc.1/src/lib.rs", APP, "md_5", Ordinary),
            ("insert", "/rust/deps/hashbrown-0.15.2/src/map.rs", APP, "std", Runtime),
            ("store::Table::new", "/home/app/store/src/lib.rs", APP, "store", Ordinary),
            ("regex_automata::meta::Builder::build", "", APP, "regex", Ordinary),
            ("<alloc::string::String as serde::Deserialize>::deserialize", "", APP, "serde", Ordinary),
            ("<u8 as alloc::vec::SpecFromElem>::from_elem", "", APP, "std", Runtime),
            ("<store::Row as core::clone::Clone>::clone", "", APP, "store", Ordinary),
            ("main.(*Cache).Fill", "main.go", APP, "main", Ordinary),
            ("a.org/b/yaml%2ev3.Load[a.org/c.T]", "load.go", APP, "a.org/b/yaml.v3", Ordinary),
            ("internal/runtime/maps.newTable", "table.go", APP, "runtime", Runtime),
            ("read", "/v/lib/python3.12/site-packages/pandas/io/api.py", "", "pandas", Ordinary),
            ("fill", "", "/usr/lib/python3/dist-packages/numpy/core/_m.cpython-311.so", "numpy", Ordinary),
            ("loads", "/usr/lib/python3.11/json/__init__.py", "", "json", Ordinary),
            ("_load", "<frozen importlib._bootstrap>", "", "python", Runtime),
            ("PyList_New", "", "/usr/bin/python3.11", "python", Runtime),
            ("load", "/home/app/job.py", "", OWN_PYTHON_CODE, Ordinary),
        ] {
            let package = Package::of(&ReportFrame::new(FrameFacts {
                kind: if object.is_empty() { FrameKind::Python } else { FrameKind::Code },
                is_library: file.starts_with('<') || file.contains("/lib/"),
                symbol: Some(function),
                file_and_line: (!file.is_empty()).then_some((file, 1)),
                object: (!object.is_empty()).then_some(object),
                ..FrameFacts::default()
            }));
            assert_eq!((&*package.name, package.standing), (name, standing), "{function}");
        }
    }
}
