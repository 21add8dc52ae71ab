//! Recognises the scripts that installers write for a package's commands, so that `functions` can count them as
//! library code. They lie beside the user's own scripts, so only their contents tell.

use emumassif_syscalls::Addr;

use super::layout::{
    CODE_CONSTANTS, CODE_CONSTANTS_3_10, Layout, Linkage, OBJECT_LENGTH, OBJECT_TYPE, TYPE_BASIC_SIZE,
};
use super::reader::Reader;

const POINTER_BYTES: u64 = 8;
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
        (strings_in(constants, reader), strings_in(constants + POINTER_BYTES, reader))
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
    let length = reader.pointer(tuple + OBJECT_LENGTH).filter(|length| length.0 <= MOST_ITEMS)?.0;
    // The items follow the type's fixed part, which has grown over the versions.
    let its_type = reader.link(tuple + OBJECT_TYPE)?;
    let items = tuple + reader.pointer(its_type + TYPE_BASIC_SIZE)?.0;
    let string_at = |index: u64| {
        let item = reader.link(items + index * POINTER_BYTES)?;
        reader.string(item)
    };
    Some((0..length).filter_map(string_at).collect())
}
