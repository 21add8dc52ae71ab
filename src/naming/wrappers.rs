//! Knows by name the functions that only get or fill memory for their callers. `holder` steps past them.

use super::library::is_named_like_a_runtime;
use super::names::FunctionPath;

/// What a function does with the memory that a stack through it holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MemoryRole {
    /// It may be the reason for the memory.
    Ordinary,
    /// It is `malloc` itself or a runtime's way to it, which is not worth a mention.
    Allocator,
    /// It allocates whatever its caller asks for, as `xmalloc` does.
    Wrapper,
    /// It is a variant of this function, such as `memset`, and was the first to touch a page.
    Filler(&'static str),
}

const ALLOCATORS: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "operator new",
    "operator new[]",
];
const FILLERS: [&str; 7] = ["memset", "memcpy", "memmove", "mempcpy", "memclr", "bzero", "strcpy"];

/// A wrapper's name ends in one of these, as `xmalloc`, `ngx_palloc` and `PyMem_RawCalloc` do.
#[rustfmt::skip]
const VERBS: [&str; 11] = [
    "malloc", "calloc", "realloc", "reallocarray", "palloc", "zalloc", "xalloc", "memalign", "strdup", "strndup", "memdup",
];
/// After the verb may come digits, a `z`, and these words: `g_malloc0_n`, `av_mallocz`, `sqlite3DbMallocRawNN`.
#[rustfmt::skip]
const QUALIFIERS: [&str; 20] = [
    "n", "nn", "array", "zero", "raw", "aligned", "extended", "huge", "usable", "internal", "impl", "body", "wrapper",
    "checked", "safe", "or", "die", "null", "fail", "size",
];
/// These words show that a function is about an allocator, and is not one.
const EXERCISES: [&str; 5] = ["test", "bench", "benchmark", "stress", "fuzz"];

/// How the paths of well-known wrappers start that the rule about verbs would miss.
const WRAPPER_PREFIXES: [&str; 22] = [
    // GCC and binutils.
    "ggc_internal_",
    "ggc_alloc",
    "_obstack_",
    "objalloc_",
    "_objalloc_",
    // PostgreSQL.
    "MemoryContextAlloc",
    "AllocSet",
    // LLVM.
    "llvm::allocate_buffer",
    "llvm::SmallVectorBase::",
    "llvm::BumpPtrAllocatorImpl::",
    // CPython.
    "PyType_GenericAlloc",
    "_PyType_AllocNoTrack",
    "_PyObject_New",
    "_PyObject_GC_New",
    "_PyObject_GC_Resize",
    // Perl, GLib, nginx, APR and talloc.
    "Perl_safesys",
    "g_slice_alloc",
    "ngx_alloc",
    "ngx_pnalloc",
    "apr_pmemdup",
    "_talloc",
    "talloc_named",
];

impl MemoryRole {
    pub fn of(function: &FunctionPath) -> Self {
        if let Some(filler) = filler(&function.path) {
            return Self::Filler(filler);
        }
        let is_rust_allocator = function.last_segment().starts_with("__rust_alloc")
            || function.of_trait.as_ref().is_some_and(|name| name.ends_with("::GlobalAlloc"));
        if is_rust_allocator || ALLOCATORS.contains(&function.path.as_str()) {
            return Self::Allocator;
        }
        let is_wrapper = ends_in_a_verb(function.last_segment())
            || function.last_segment().starts_with("operator new")
            || WRAPPER_PREFIXES.iter().any(|prefix| function.path.starts_with(prefix));
        if !is_wrapper {
            Self::Ordinary
        } else if is_named_like_a_runtime(function) {
            Self::Allocator
        } else {
            Self::Wrapper
        }
    }

    pub fn allocates_for_its_caller(self) -> bool {
        matches!(self, Self::Allocator | Self::Wrapper)
    }
}

/// glibc has a variant for each kind of CPU, such as `__memset_avx2_unaligned`, and Go has `runtime.memmove`.
fn filler(path: &str) -> Option<&'static str> {
    match path.strip_prefix("__").or(path.strip_prefix("runtime.")) {
        Some(variant) => FILLERS.into_iter().find(|filler| variant.starts_with(filler)),
        None => FILLERS.into_iter().find(|&filler| filler == path),
    }
}

fn ends_in_a_verb(name: &str) -> bool {
    let words = words(name);
    if words.iter().any(|word| EXERCISES.contains(&word.as_str())) {
        return false;
    }
    let last = words.iter().rfind(|word| !QUALIFIERS.contains(&word.as_str()));
    last.is_some_and(|word| VERBS.iter().any(|verb| word.trim_end_matches('z').ends_with(verb)))
}

/// The words of a name in lower case. A capital starts one, and anything but a letter ends one.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for character in name.chars() {
        if previous.is_lowercase() && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        previous = character;
    }
    spaced.split_whitespace().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_roles(names: &[&str], role: MemoryRole) {
        for name in names {
            assert_eq!(MemoryRole::of(&FunctionPath::of(name)), role, "{name}");
        }
    }

    #[test]
    fn wrappers_are_known_by_their_names() {
        let wrappers = [
            "xmalloc",
            "palloc0",
            "g_malloc0_n",
            "av_mallocz",
            "ztrymalloc_usable_internal",
            "sqlite3DbMallocRawNN",
            "PyMem_RawCalloc",
            "llvm::safe_malloc(unsigned long)",
            "ggc_internal_cleared_alloc(unsigned long, void (*)(void*))",
        ];
        assert_roles(&wrappers, MemoryRole::Wrapper);
        assert_roles(&["__memset_sse2_unaligned_erms", "memset"], MemoryRole::Filler("memset"));
        let allocators = ["operator new(unsigned long)", "__libc_malloc", "__rustc::__rust_alloc_zeroed"];
        assert_roles(&allocators, MemoryRole::Allocator);
    }

    #[test]
    fn functions_that_decide_what_to_allocate_are_not_wrappers() {
        let names = [
            "alloc_table",
            "av_frame_alloc",
            "heapAlloc",
            "test_realloc",
            "malloc_stats",
            "memset_rows",
            "n",
        ];
        assert_roles(&names, MemoryRole::Ordinary);
    }
}
