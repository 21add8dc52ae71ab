//! Reads a stored profile of either kind, and names its stacks in a way that survives a rebuild.

use std::path::Path;
use std::rc::Rc;

use super::massif_reader;
use crate::profile::json::JsonProfile;

#[derive(Clone)]
pub struct Function {
    /// With nothing in it that moves when code is edited or built elsewhere.
    pub name: Rc<str>,
    /// It is not the user's own code.
    pub is_library: bool,
}

impl Function {
    pub(super) fn new(name: Option<&str>, object: Option<&str>, is_library: bool) -> Self {
        const LIBRARY_PREFIXES: [&str; 8] =
            ["std::", "__gnu_cxx::", "alloc::", "core::", "hashbrown::", "__rust", "__rdl_", "runtime."];
        let Some(name) = name else {
            let file = object.and_then(|path| path.rsplit('/').next()?.split(".so").next());
            return Self {
                name: file.map_or("???".into(), |file| format!("??? (in {file})").into()),
                is_library,
            };
        };
        // A symbol's version, and what the compiler adds to the copies that it makes.
        let marks = ["@", " [clone", ".llvm.", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".cold"];
        let name = &name[..marks.iter().filter_map(|mark| name.find(mark)).min().unwrap_or(name.len())];
        let has_library_prefix =
            LIBRARY_PREFIXES.iter().any(|prefix| name.trim_start_matches('<').starts_with(prefix));
        Self { name: name.into(), is_library: is_library || has_library_prefix }
    }
}

/// Bytes at the peak, and the functions that allocated them from the innermost outwards.
pub struct Holding {
    pub stack: Vec<Function>,
    pub bytes: u64,
}

pub struct Input {
    pub name: String,
    pub at_peak: Vec<Holding>,
    /// `None` for a massif.out.
    pub json: Option<JsonProfile>,
}

impl Input {
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display().to_string();
        // A device could go on for ever.
        if path.metadata().is_ok_and(|file| std::os::unix::fs::FileTypeExt::is_char_device(&file.file_type()))
        {
            return Err(format!("{name} is a device; give the path of a profile"));
        }
        let bytes =
            std::fs::read(path).map_err(|error| format!("cannot read {name}: {error}; check the path"))?;
        let text = String::from_utf8_lossy(&bytes);
        let parsed = match text.trim_start_matches('\u{feff}').trim_start() {
            "" => Err("is empty; profile the program again".to_owned()),
            text if text.contains('\0') => {
                Err("is not UTF-8 text; if it was saved as UTF-16 or compressed, convert it back".to_owned())
            }
            text if text.starts_with('{') => {
                JsonProfile::parse(text).map(|json| (holdings(&json), Some(json)))
            }
            _ => massif_reader::peak(text.trim_start_matches('\u{feff}')).map(|holdings| (holdings, None)),
        };
        let (at_peak, json) = parsed.map_err(|reason| format!("{name} {reason}"))?;
        Ok(Self { name, at_peak, json })
    }

    pub fn peak_bytes(&self) -> u64 {
        self.at_peak.iter().map(|holding| holding.bytes).fold(0, u64::saturating_add)
    }
}

/// Every stack, even one that holds nothing at the peak.
fn holdings(profile: &JsonProfile) -> Vec<Holding> {
    let frames = profile.frames.iter().map(|frame| {
        let object = frame.object.map(|object| profile.objects[object].path.as_str());
        frame.calls.iter().map(|call| Function::new(call.function.as_deref(), object, call.library)).collect()
    });
    let frames: Vec<Vec<Function>> = frames.collect();
    let stacks = profile.stacks.iter();
    stacks
        .map(|stack| Holding {
            stack: stack.frames.iter().flat_map(|&frame| frames[frame].clone()).collect(),
            bytes: stack.peak_bytes,
        })
        .collect()
}
