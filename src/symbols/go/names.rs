//! The parts of Go's names for functions, variables and types, which start with a package's whole path.

/// The package of `net/http.DefaultClient`.
pub fn go_package_of(name: &str) -> &str {
    let before_arguments = name.split('[').next().unwrap_or(name);
    let last_part = before_arguments.rfind('/').map_or(0, |slash| slash + 1);
    name[last_part..].find('.').map_or(name, |dot| &name[..last_part + dot])
}

/// Packages lose their directories, as in the source.
pub fn short_go_name(name: &str) -> String {
    let is_separator = |letter: char| !letter.is_alphanumeric() && !"./-_~%".contains(letter);
    let parts = name.split_inclusive(is_separator).filter_map(|part| part.rsplit('/').next());
    String::from_iter(parts).replace("go.shape.", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_ends_at_the_first_dot_after_its_directories() {
        let names = ["main.cache", "a.org/b.(*T).Run.func1", "a.org/b.Map[c.org/d.Key]", "nameless"];
        assert_eq!(names.map(go_package_of), ["main", "a.org/b", "a.org/b", "nameless"]);
    }

    #[test]
    fn short_names_have_no_directories() {
        assert_eq!(short_go_name("map[net/netip.Addr][]*a.org/b-c/shop.Cart"), "map[netip.Addr][]*shop.Cart");
        assert_eq!(short_go_name("sync/atomic.Pointer[go.shape.int]"), "atomic.Pointer[int]");
        assert_eq!(short_go_name("a.org/b.(*T).Run.func1"), "b.(*T).Run.func1");
    }
}
