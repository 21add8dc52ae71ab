//! Recognises the scripts that installers write for a package's commands, so that `functions` can count them as
//! library code. They lie beside the user's own scripts, so only their contents tell.

use emumassif_syscalls::Addr;

use super::layout::{CODE_CONSTANTS, CODE_CONSTANTS_3_10, Layout, Linkage};
use super::reader::Reader;
use crate::heap::graph::WORD_BYTES;

/// No launcher has more constants or names than this.
const MOST_ITEMS: u64 = 32;
/// Each installer's launcher cuts Windows's suffix off its own name, with one of these.
const SUFFIX_PATTERNS: [&str; 3] = [r"(-script\.pyw|\.exe)?$", r"(-script\.pyw?|\.exe)?$", ".exe"];
/// This is the only function that a launcher defines. Setuptools writes it, and so Debian's packages have it.
const ENTRY_POINT_LOADER: &str = "importlib_load_entry_point";
#[rustfmt::skip]
const TEMPLATE_NAMES: [&str; 18] = [
    "__name__", "__requires__", "argv", "distribution", "endswith", "exit", "globals", "ImportError",
    "importlib.metadata", "importlib_metadata", ENTRY_POINT_LOADER, "load_entry_point", "pkg_resources", "re",
    "removesuffix", "setdefault", "sub", "sys",
];
/// An entry point is at most `module:object.attribute`.
const MOST_OTHER_NAMES: usize = 3;

/// Whether the code object at `code`, which is called `whole_name`, is a launcher or part of one.
pub fn is_launcher(code: Addr, whole_name: &str, layout: &Layout, reader: &mut Reader) -> bool {
    if whole_name != "<module>" {
        return whole_name.split('.').next() == Some(ENTRY_POINT_LOADER);
    }
    let is_3_10 = layout.linkage == Linkage::RecordForEachFrame;
    let constants = code + if is_3_10 { CODE_CONSTANTS_3_10 } else { CODE_CONSTANTS };
    let (Some(constants), Some(names)) =
        (strings_in(constants, reader), strings_in(constants + WORD_BYTES, reader))
    else {
        return false;
    };
    let other_names = names.iter().filter(|name| !TEMPLATE_NAMES.contains(&name.as_str()));
    constants.iter().any(|constant| SUFFIX_PATTERNS.contains(&constant.as_str()))
        && ["argv", "exit"].iter().all(|needed| names.iter().any(|name| name == needed))
        && other_names.count() <= MOST_OTHER_NAMES
}

/// The items that can be read as strings, of the short tuple that `field` points to.
fn strings_in(field: Addr, reader: &mut Reader) -> Option<Vec<String>> {
    let tuple = reader.link(field)?;
    let items = reader.items_of_tuple(tuple, MOST_ITEMS)?;
    Some(items.into_iter().filter_map(|item| reader.string(item)).collect())
}
