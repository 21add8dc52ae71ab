//! Symbols as people read them: C++ with its parameters, and Rust without its hash.
//!
//! Frames are named this way, and options that name functions are matched this way.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{NonNull, null_mut};

/// How Rust's older symbols spell every closure and `async` block.
pub const UNNUMBERED_CLOSURE: &str = "{{closure}}";

pub fn demangle(symbol: &str) -> String {
    let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    match rust(name).or_else(|| cpp(name)) {
        Some(demangled) => demangled + version,
        None => symbol.to_owned(),
    }
}

fn rust(name: &str) -> Option<String> {
    // The crate also accepts Windows's forms, which lack the underscore.
    if !name.starts_with('_') {
        return None;
    }
    let demangled = rustc_demangle::try_demangle(name).ok()?;
    let without_hash = format!("{demangled:#}");
    // The older scheme is a subset of C++'s, and only the hash tells them apart.
    let is_rust = name.starts_with("_R") || without_hash != demangled.to_string();
    is_rust.then_some(without_hash)
}

/// Uses the C++ runtime's demangler. It spells names as Massif does, which `--alloc-fn` depends on, and the
/// `cpp_demangle` crate loses parameters of variadic templates.
#[allow(unsafe_code)]
fn cpp(name: &str) -> Option<String> {
    unsafe extern "C" {
        fn __cxa_demangle(
            name: *const c_char,
            out: *mut c_char,
            length: *mut usize,
            status: &mut c_int,
        ) -> *mut c_char;
    }
    // The demangler reads any other name as a type, so that `f` would become `float`.
    if !name.starts_with("_Z") {
        return None;
    }
    let name = CString::new(name).ok()?;
    // SAFETY: given no buffer, it returns null or a string from `malloc`, which we copy and then free.
    unsafe {
        let text = NonNull::new(__cxa_demangle(name.as_ptr(), null_mut(), null_mut(), &mut 0))?.as_ptr();
        let demangled = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        Some(demangled)
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_reads_as_in_massif() {
        assert_eq!(demangle("_ZN1n1fEi"), "n::f(int)");
        assert_eq!(demangle("_Z1gIJiRcEEvDpOT_"), "void g<int, char&>(int&&, char&)");
        assert_eq!(demangle("_Znwm@@GLIBCXX_3.4"), "operator new(unsigned long)@@GLIBCXX_3.4");
        assert_eq!(demangle("_ZN4prog7squares17h0123456789abcdefE"), "prog::squares");
        assert_eq!(demangle("_RNvCs1234_4prog7squares"), "prog::squares");
        assert_eq!(demangle("__grid_store_MOD_build"), "__grid_store_MOD_build");
        assert_eq!(demangle("f"), "f");
    }
}
