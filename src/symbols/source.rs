//! A line of source code, as DWARF and Go's tables both give it to `stacks`.

use std::path::Path;

const LIBRARY_DIRECTORIES: [&str; 6] =
    ["/usr/include/", "/usr/lib/", "/usr/local/go/", "/usr/share/go", "/rustc/", "/rust/deps/"];
/// These mark a library wherever it is installed.
const LIBRARY_SUBDIRECTORIES: [&str; 3] = ["/include/c++/", "/lib/rustlib/", "/registry/src/"];

#[derive(Clone)]
pub struct SourceLine {
    /// The name as the line table has it, without the directory entry.
    pub file: String,
    pub directory: String,
    pub line: u64,
}

impl SourceLine {
    /// Whether it lies in a system header, in Rust's library or a crate's, or in Go's.
    pub fn is_in_library(&self) -> bool {
        let path = self.path();
        LIBRARY_DIRECTORIES.iter().any(|start| path.starts_with(start))
            || LIBRARY_SUBDIRECTORIES.iter().any(|part| path.contains(part))
    }

    pub fn path(&self) -> String {
        Path::new(&self.directory).join(&self.file).display().to_string()
    }
}
