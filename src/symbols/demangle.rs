//! Symbols as people read them: C++ with its parameters, and Rust without its hash.

pub fn demangle(symbol: &str) -> String {
    let (name, version) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    rust(name).or_else(|| cpp(name)).map_or_else(|| symbol.to_owned(), |name| name + version)
}

fn rust(name: &str) -> Option<String> {
    let demangled = rustc_demangle::try_demangle(name).ok().filter(|_| name.starts_with('_'))?;
    let without_hash = format!("{demangled:#}");
    // The older scheme is a subset of C++'s, and only the hash tells them apart.
    (name.starts_with("_R") || without_hash != demangled.to_string()).then_some(without_hash)
}

fn cpp(name: &str) -> Option<String> {
    cpp_demangle::Symbol::new(Some(name).filter(|name| name.starts_with("_Z"))?).ok()?.demangle().ok()
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn each_language_reads_as_in_massif() {
        assert_eq!(demangle("_ZN1n1fEi"), "n::f(int)");
        assert_eq!(demangle("_Znwm@@GLIBCXX_3.4"), "operator new(unsigned long)@@GLIBCXX_3.4");
        assert_eq!(demangle("_ZN4prog7squares17h0123456789abcdefE"), "prog::squares");
        assert_eq!(demangle("_RNvCs1234_4prog7squares"), "prog::squares");
        assert_eq!(demangle("__grid_store_MOD_build"), "__grid_store_MOD_build");
        assert_eq!(demangle("f"), "f");
    }
}
