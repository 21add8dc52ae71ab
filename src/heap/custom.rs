//! The functions of the user's own allocator, as `--custom-alloc` and its kin name them.

use super::signature::Signature;
use crate::symbols::demangle;

#[derive(Clone)]
pub struct CustomFunction {
    /// Its symbol, or its demangled name with or without the parameters.
    pub name: String,
    pub signature: Signature,
}

impl CustomFunction {
    pub(super) fn matches(&self, symbol: &[u8]) -> bool {
        let symbol = String::from_utf8_lossy(symbol);
        if symbol == self.name {
            return true;
        }
        // Demangling is slow, and a mangled name holds its last component as it is.
        if !symbol.starts_with('_') || !symbol.contains(self.last_component()) {
            return false;
        }
        let demangled = demangle(&symbol);
        // A compiler's clone of the function may take other arguments.
        if demangled.contains("[clone") {
            return false;
        }
        // Rust's documentation calls `__rustc::__rust_alloc` by its last name alone.
        let is_named = |name: &str| {
            name.strip_prefix(&self.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('('))
        };
        is_named(&demangled) || demangled.strip_prefix("__rustc::").is_some_and(is_named)
    }

    /// For `pool::take<int>(unsigned long)`, this is `take`.
    fn last_component(&self) -> &str {
        let path = self.name.split('(').next().unwrap_or_default();
        let last = path.rsplit("::").next().unwrap_or_default();
        last.split(['<', ' ']).next().unwrap_or_default()
    }
}
