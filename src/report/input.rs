//! Opens a stored profile, and hands it to the reader for its format. `emumassif-report` and the public API
//! start here.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

pub use super::model::{Moment, MomentChoice, StoredProfile};
pub use super::pairing::{Input, Inputs};
use super::{json_reader, massif_reader};

const LARGEST_FILE: u64 = 4 << 30;
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn read(path: &Path) -> Result<StoredProfile, String> {
    let name = path.display().to_string();
    let bytes = contents(path, &name)?;
    parse(&name, &bytes)
}

fn contents(path: &Path, name: &str) -> Result<Vec<u8>, String> {
    // A device could go on for ever.
    if path.metadata().is_ok_and(|file| file.file_type().is_char_device()) {
        return Err(format!("{name} is a device; give the path of a profile"));
    }
    let cannot_read = |error| format!("cannot read {name}: {error}; check the path");
    let too_large = || format!("{name} is larger than 4 GiB; profile again with fewer detailed snapshots");
    let file = File::open(path).map_err(cannot_read)?;
    let size = file.metadata().map_err(cannot_read)?.len();
    if size > LARGEST_FILE {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(size as usize).is_err() {
        return Err(format!("{name} does not fit in memory; raise `ulimit -v`"));
    }
    // A pipe has no size, so only reading shows that it is too large.
    file.take(LARGEST_FILE + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(too_large());
    }
    Ok(bytes)
}

/// `name` is what messages call the file.
pub fn parse(name: &str, bytes: &[u8]) -> Result<StoredProfile, String> {
    // The strict check is several times faster than the lossy one, and nearly every file passes it.
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
    let text = text.trim_start_matches(BYTE_ORDER_MARK);
    let parsed = match text.trim_start() {
        "" => Err("is empty; profile the program again".to_owned()),
        text if text.contains('\0') => {
            Err("is not UTF-8 text; if it was saved as UTF-16 or compressed, convert it back".to_owned())
        }
        text if text.starts_with('{') => json_reader::read(name, text),
        _ => massif_reader::read(name, text),
    };
    parsed.map_err(|reason| format!("{name} {reason}"))
}
