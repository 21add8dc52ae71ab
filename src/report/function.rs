//! A frame's names: as a file has it, as it survives a rebuild, and as people want to read it.

use std::rc::Rc;

/// Runtimes and their containers, for profiles that do not say where a function's source is.
#[rustfmt::skip]
const LIBRARY_PREFIXES: [&str; 14] = [
    "std::", "__gnu_cxx::", "operator new", "alloc::", "core::", "hashbrown::", "T as alloc::", "runtime.", "__", "_IO_",
    "_dl_", "_nl_", "call_init", "(below ",
];
const LIBC_WRAPPERS: [&str; 10] =
    ["strdup", "strndup", "fopen", "getdelim", "asprintf", "vasprintf", "mmap", "mremap", "brk", "sbrk"];

#[derive(Clone)]
pub struct Function {
    /// With nothing in it that moves when code is edited or built elsewhere.
    pub name: Rc<str>,
    /// `FILE:LINE`, `in OBJECT`, or nothing.
    pub place: Rc<str>,
    /// It is not the user's own code.
    pub is_library: bool,
}

/// What tells one function's line from another's.
pub type FunctionKey = (Rc<str>, Rc<str>);

impl Function {
    pub fn key(&self) -> FunctionKey {
        (self.name.clone(), self.place.clone())
    }

    /// From a tree node's text, without its address.
    pub fn new(label: &str, is_library: bool) -> Self {
        let split = label.strip_suffix(')').and_then(|label| label.rsplit_once(" ("));
        let (name, place) = split
            .filter(|(_, place)| place.starts_with("in ") || place.ends_with(char::is_numeric))
            .unwrap_or((label, ""));
        let object = place.strip_prefix("in ");
        // A symbol's version, and what the compiler adds to the copies that it makes.
        let marks = ["@", " [clone", ".llvm.", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".cold"];
        let name = match object
            .filter(|_| name == "???")
            .and_then(|path| path.rsplit('/').next()?.split(".so").next())
        {
            Some(file) => format!("??? (in {file})"),
            None => {
                name[..marks.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())].to_owned()
            }
        };
        // A C++ template's name comes after its return type.
        let short = shorten(&name);
        let before_parameters = short.split('(').next().unwrap_or_default();
        let qualified =
            short.strip_prefix('<').or_else(|| before_parameters.rsplit(' ').next()).unwrap_or_default();
        let qualified = if qualified.is_empty() { &name } else { qualified };
        // gfortran calls a module's procedures `__module_MOD_name`.
        let is_runtime = LIBRARY_PREFIXES.iter().any(|prefix| qualified.starts_with(prefix))
            && !qualified.contains("_MOD_");
        let is_library = is_library
            || is_runtime
            || LIBC_WRAPPERS.contains(&&*name)
            || object.is_some_and(|path| path.starts_with("/usr/lib"));
        Self { name: name.into(), place: place.into(), is_library }
    }

    pub fn file_and_line(&self) -> Option<(&str, u64)> {
        self.place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)))
    }

    /// With template arguments left out, and its place.
    pub fn short_label(&self) -> String {
        if self.place.is_empty() || self.name.starts_with("??? (") {
            shorten(&self.name)
        } else {
            format!("{} ({})", shorten(&self.name), self.place)
        }
    }
}

/// Replaces template arguments by an ellipsis. Rust's `<T as Trait>::f` keeps its outer brackets' contents.
pub fn shorten(name: &str) -> String {
    let (mut short, mut depth, mut previous) = (String::new(), 0_usize, ' ');
    for c in name.chars() {
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if (previous.is_alphanumeric() || previous == '_') && !short.ends_with("operator") => {
                depth = 1
            }
            '>' if depth == 1 && previous != '-' => (short, depth) = (short + "<…>", 0),
            '>' if depth > 1 && previous != '-' => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
        previous = c;
    }
    if depth == 0 { short } else { name.to_owned() }
}

/// Whom to charge for a stack, innermost frame first: the user's own first frame, or else the innermost.
pub fn holder(stack: impl IntoIterator<Item = Function>) -> Function {
    let (mut innermost, mut callee, mut is_at_start_up) = (None, None, false);
    for function in stack {
        let is_named = !function.name.starts_with("???");
        if !function.is_library {
            // In a stripped program, the library function that it called says more.
            return callee.filter(|_| !is_named).unwrap_or(function);
        }
        if is_named {
            callee = Some(function.clone());
        }
        is_at_start_up |= &*function.name == "_dl_init" || function.place.contains("ld-linux");
        innermost.get_or_insert(function);
    }
    match innermost {
        Some(function)
            if is_at_start_up
                && (function.place.contains("libstdc++") || function.place.contains("eh_alloc")) =>
        {
            Function::new("the C++ runtime's start-up pool for exceptions", true)
        }
        function => function.unwrap_or_else(|| Function::new("???", true)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stripped_program_is_represented_by_the_function_it_called() {
        let charged = |user: &str| {
            let library = [("grow (in /usr/lib/libdb.so)", true), ("step (in /usr/lib/libdb.so)", true)];
            let stack = library.into_iter().chain([(user, false)]);
            holder(stack.map(|(label, is_library)| Function::new(label, is_library))).name
        };
        assert_eq!(&*charged("??? (in /opt/shell)"), "step");
        assert_eq!(&*charged("main (shell.c:3)"), "main");
    }

    #[test]
    fn template_arguments_are_left_out() {
        assert_eq!(
            shorten("void n::f<a<b>, fn() -> c>(std::vector<int> const&)"),
            "void n::f<…>(std::vector<…> const&)"
        );
        assert_eq!(shorten("<alloc::vec::Vec<T> as Clone>::clone"), "<alloc::vec::Vec<…> as Clone>::clone");
        assert_eq!(shorten("operator<<(a, b)"), "operator<<(a, b)");
    }

    #[test]
    fn a_return_type_does_not_decide_whose_a_function_is() {
        let is_library = |label| Function::new(label, false).is_library;
        assert!(
            is_library("void std::vector<int>::grow<int>(int&&) (vector.tcc:4)")
                && is_library("(below main) (start.c:1)")
        );
        assert!(
            !is_library("std::vector<int> load<int>() (a.cpp:3)")
                && !is_library("__store_MOD_build (a.f90:8)")
        );
    }
}
