//! Tells library code from the user's own where the profile does not say. `frame` calls this.

use super::frame::FramePlace;
use super::names;

/// How the names of runtimes and their containers start.
#[rustfmt::skip]
const LIBRARY_PREFIXES: [&str; 14] = [
    "std::", "__gnu_cxx::", "operator new", "alloc::", "core::", "hashbrown::", "T as alloc::", "runtime.", "__", "_IO_",
    "_dl_", "_nl_", "call_init", "(below ",
];
const LIBC_WRAPPERS: [&str; 10] =
    ["strdup", "strndup", "fopen", "getdelim", "asprintf", "vasprintf", "mmap", "mremap", "brk", "sbrk"];

pub fn is_library(name: &str, place: FramePlace) -> bool {
    let is_in_system_object = matches!(place, FramePlace::Object(path) if path.starts_with("/usr/lib"));
    is_in_system_object || LIBC_WRAPPERS.contains(&name) || is_named_like_a_runtime(name)
}

fn is_named_like_a_runtime(name: &str) -> bool {
    let path = names::path_of(name);
    // gfortran calls a module's procedures `__module_MOD_name`.
    LIBRARY_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) && !path.contains("_MOD_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_type_does_not_decide_whose_a_function_is() {
        assert!(is_named_like_a_runtime("void std::vector<int>::grow<int>(int&&)"));
        assert!(is_named_like_a_runtime("(below main)"));
        assert!(!is_named_like_a_runtime("std::vector<int> load<int>()"));
        assert!(!is_named_like_a_runtime("__store_MOD_build"));
    }
}
