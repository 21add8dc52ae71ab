//! The spelling of functions' and objects' names: as they survive a rebuild, and as people want to read them.
//! `frame`, `library` and the page call this.

/// Each starts a symbol's version, or what a compiler adds to the name of a copy that it makes.
const COPY_MARKS: [&str; 8] =
    ["@", " [clone", ".llvm.", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".cold"];

pub fn without_copy_marks(symbol: &str) -> &str {
    let first_mark = COPY_MARKS.iter().filter_map(|mark| symbol.find(mark)).min();
    &symbol[..first_mark.unwrap_or(symbol.len())]
}

/// An object's name without its directory and its version: `libc` for `/usr/lib/libc.so.6`.
pub fn object_name(path: &str) -> &str {
    let file = path.rsplit_once('/').map_or(path, |(_, file)| file);
    file.split_once(".so").map_or(file, |(name, _)| name)
}

/// Replaces template arguments by an ellipsis. Rust's `<T as Trait>::f` keeps its outer brackets' contents.
pub fn shorten(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0_usize;
    let mut previous = ' ';
    for character in name.chars() {
        let follows_a_word = previous.is_alphanumeric() || previous == '_';
        match character {
            '<' if depth > 0 => depth += 1,
            '<' if follows_a_word && !short.ends_with("operator") => depth = 1,
            // The `>` of an arrow closes nothing.
            '>' if depth > 0 && previous != '-' => {
                depth -= 1;
                if depth == 0 {
                    short += "<…>";
                }
            }
            _ if depth == 0 => short.push(character),
            _ => {}
        }
        previous = character;
    }
    // Brackets that do not pair up were not template arguments after all.
    if depth == 0 { short } else { name.to_owned() }
}

/// The function's path alone: without template arguments, parameters or a C++ template's return type.
pub fn path_of(name: &str) -> String {
    let short = shorten(name);
    // Rust's `<Type as Trait>::method` belongs with its type.
    if let Some(from_type) = short.strip_prefix('<') {
        return from_type.to_owned();
    }
    let before_parameters = short.split('(').next().unwrap_or_default();
    match before_parameters.rsplit(' ').next() {
        Some("") | None => name.to_owned(),
        Some(path) => path.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn template_arguments_are_left_out() {
        assert_eq!(
            shorten("void n::f<a<b>, fn() -> c>(std::vector<int> const&)"),
            "void n::f<…>(std::vector<…> const&)"
        );
        assert_eq!(shorten("<alloc::vec::Vec<T> as Clone>::clone"), "<alloc::vec::Vec<…> as Clone>::clone");
        assert_eq!(shorten("operator<<(a, b)"), "operator<<(a, b)");
    }
}
