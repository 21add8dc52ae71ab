//! Tells a Go program's own files from the standard library's, other modules' and cgo's, for the choice of holders.

use super::GoTables;

/// Every Go object has this function, in the directory `runtime` of the standard library.
const LANDMARK: &[u8] = b"runtime.goexit";
/// cgo writes the glue between the two languages into these.
const CGO_FILES: [&str; 4] = ["_cgo_gotypes.go", "_cgo_export.c", "cgo-gcc-prolog", "cgo-generated-wrapper"];

pub(super) struct Sources {
    /// The standard library's directory, with a final slash. Under `-trimpath` it is empty.
    standard: String,
    main_module: Option<String>,
}

impl Sources {
    pub fn of(tables: &GoTables) -> Option<Self> {
        let landmark = tables.functions().find(|function| function.name() == LANDMARK)?;
        Some(Self {
            standard: landmark.opening_line()?.directory.strip_suffix("runtime")?.to_owned(),
            main_module: tables.build.as_ref().and_then(|build| build.main_module.clone()),
        })
    }

    pub fn is_library(&self, path: &str) -> Option<bool> {
        let (directory, file) = path.rsplit_once('/').unwrap_or(("", path));
        if CGO_FILES.contains(&file) {
            return Some(true);
        }
        if !file.ends_with(".go") && !file.ends_with(".s") {
            return None;
        }
        if path.contains("/vendor/") {
            return Some(true);
        }
        if self.is_in_main_module(path) {
            return Some(false);
        }
        if let Some(rest) = path.strip_prefix(&self.standard)
            && let Some((first, _)) = rest.split_once('/')
            // Other packages' paths start with a domain.
            && !first.is_empty() && !first.contains(['.', '@'])
        {
            // Go's own tools are programs like any other.
            return Some(first != "cmd" && first != "command-line-arguments");
        }
        // A module that was downloaded has its version in its directory's name.
        Some(directory.contains("@v"))
    }

    /// Under `-trimpath` a file's path starts with its module's. After `go install`, the module's directory has it.
    fn is_in_main_module(&self, path: &str) -> bool {
        let Some(module) = &self.main_module else { return false };
        let rest = path.split_once("/pkg/mod/").map_or(path, |(_, rest)| rest);
        // The cache of modules writes a capital as an exclamation mark and the small letter.
        let rest = rest.replace('!', "").to_ascii_lowercase();
        let Some(within) = rest.strip_prefix(&module.to_ascii_lowercase()) else { return false };
        // Another module's path may continue this one's.
        within.starts_with('@') || (within.starts_with('/') && !within.contains("@v"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(standard: &str, main_module: &str, own: &[&str], library: &[&str]) {
        let sources = Sources { standard: standard.to_owned(), main_module: Some(main_module.to_owned()) };
        for path in own {
            assert_eq!(sources.is_library(path), Some(false), "{path}");
        }
        for path in library {
            assert_eq!(sources.is_library(path), Some(true), "{path}");
        }
        assert_eq!(sources.is_library("/usr/include/stdio.h"), None);
    }

    #[test]
    fn the_standard_library_is_found_wherever_it_is_installed() {
        check(
            "/opt/sdk/src/",
            "example.com/Shop",
            &["/app/main.go", "/opt/sdk/src/cmd/gofmt/gofmt.go", "/go/pkg/mod/example.com/!shop@v1.0.0/a.go"],
            &["/opt/sdk/src/fmt/print.go", "/app/vendor/a.org/b/b.go", "/go/pkg/mod/a.org/b@v1.2.0/b.go"],
        );
    }

    #[test]
    fn trimmed_paths_go_by_the_main_module() {
        check(
            "",
            "shop",
            &["shop/cart/cart.go", "./main.go", "/app/generated.go"],
            &["fmt/print.go", "a.org/b@v1.2.0/b.go", "shop/sdk@v1.0.0/sdk.go", "_cgo_gotypes.go"],
        );
    }
}
