//! A line of source code, as DWARF and Go's tables both give it to `stacks`.

use std::path::Path;

/// The relative ones are those of Rust's library, when a build has trimmed its paths.
const LIBRARY_DIRECTORIES: [&str; 10] = [
    "/usr/include/",
    "/usr/local/include/",
    "/usr/lib/",
    "/usr/local/go/",
    "/usr/share/go",
    "/rustc/",
    "/rust/deps/",
    "library/std/src/",
    "library/core/src/",
    "library/alloc/src/",
];
/// These mark a library wherever it is installed.
#[rustfmt::skip]
const LIBRARY_SUBDIRECTORIES: [&str; 15] = [
    "/include/c++/", "/lib/gcc/", "/lib/clang/", "/libstdc++-v3/", "/libcxx/src/", "/glibc-2.", "/musl-1.",
    "/lib/rustlib/", "/library/std/src/", "/library/core/src/", "/library/alloc/src/",
    "/registry/src/", "/.cargo/git/checkouts/",
    "/go/src/runtime/", "/pkg/mod/",
];

/// Whether a source file is a system header, or part of Rust's library or a crate, or of Go's or a module.
pub fn is_library_source(path: &str) -> bool {
    // This is Go's runtime under `-trimpath`, unless it is a C program's own directory.
    if path.starts_with("runtime/") {
        return path.ends_with(".go") || path.ends_with(".s");
    }
    LIBRARY_DIRECTORIES.iter().any(|start| path.starts_with(start))
        || LIBRARY_SUBDIRECTORIES.iter().any(|part| path.contains(part))
}

#[derive(Clone)]
pub struct SourceLine {
    /// The name as the line table has it, without the directory entry.
    pub file: String,
    pub directory: String,
    pub line: u64,
}

impl SourceLine {
    pub fn path(&self) -> String {
        Path::new(&self.directory).join(&self.file).display().to_string()
    }
}
