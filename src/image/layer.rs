//! Lays one layer over the tree of those below it, as the OCI image specification says.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::rc::Rc;

use emumassif_syscalls::container::{Contents, ImageFile, ImageTree, Owner};
use tar::EntryType;

use super::Fault;

const MOST_GIGABYTES: u64 = 32;
const MOST_FILES: u64 = 2_000_000;
const LONGEST_NAME: usize = 255;
const PERMISSION_BITS: u32 = 0o7777;
/// A file with this before its name removes the lower layers' file of that name.
const WHITEOUT: &[u8] = b".wh.";
/// This one removes all that the lower layers have in its directory.
const OPAQUE: &[u8] = b".wh..wh..opq";

/// What an image's layers may still hold.
#[derive(Clone, Copy)]
pub struct Room {
    bytes: u64,
    files: u64,
}

impl Default for Room {
    fn default() -> Self {
        Self { bytes: MOST_GIGABYTES << 30, files: MOST_FILES }
    }
}

impl Room {
    /// Counts one file.
    pub fn take(&mut self, bytes: u64) -> Result<(), Fault> {
        let (Some(bytes), Some(files)) = (self.bytes.checked_sub(bytes), self.files.checked_sub(1)) else {
            return Err(Fault::Refused(format!(
                "unpacks to more than {MOST_GIGABYTES} GiB or {MOST_FILES} files; move its data into a --volume"
            )));
        };
        *self = Self { bytes, files };
        Ok(())
    }
}

enum Change {
    File(ImageFile),
    /// A further name for the file at this path.
    HardLink(Vec<u8>),
    /// A container's runtime does not let a program use an image's devices either.
    Device,
}

struct Entry {
    path: Vec<u8>,
    change: Change,
}

/// A path's directory, and its last name. That is empty if the path only names the directory.
fn divide(path: &[u8]) -> (&[u8], &[u8]) {
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
    let start = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    match &path[start..end] {
        b"." | b".." => (path, b""),
        name => (&path[..start], name),
    }
}

fn bad_entry(path: &[u8], fault: &str) -> Fault {
    Fault::Damaged(format!("a layer's {} {fault}", path.escape_ascii()))
}

fn read_entries(layer: File, room: &mut Room) -> Result<Vec<Entry>, Fault> {
    let layer = Rc::new(layer);
    let mut reader = BufReader::with_capacity(size_of::<tar::Header>(), &*layer);
    reader.rewind().map_err(Fault::Unreadable)?;
    let mut entries = Vec::new();
    for entry in tar::Archive::new(reader).entries_with_seek().map_err(Fault::damaged)? {
        let entry = entry.map_err(Fault::damaged)?;
        room.take(entry.size())?;
        let path = entry.path_bytes().into_owned();
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        if path.contains(&0) || path.split(|&byte| byte == b'/').any(|name| name.len() > LONGEST_NAME) {
            return Err(bad_entry(&path, "has a name that Linux cannot have"));
        }
        let header = entry.header();
        let file = |contents| {
            let id = |id: std::io::Result<u64>| id.unwrap_or(0) as u32;
            Change::File(ImageFile {
                contents,
                owner: Owner { uid: id(header.uid()), gid: id(header.gid()) },
                permissions: header.mode().unwrap_or(0) & PERMISSION_BITS,
                modified: header.mtime().unwrap_or(0),
            })
        };
        let start = entry.raw_file_position();
        let change = match header.entry_type() {
            EntryType::Directory => file(ImageFile::implied_directory().contents),
            EntryType::Regular | EntryType::Continuous => {
                file(Contents::InLayer(layer.clone(), start..start + entry.size()))
            }
            EntryType::Symlink if !target.is_empty() && !target.contains(&0) => file(Contents::Link(target)),
            EntryType::Fifo => file(Contents::Fifo),
            EntryType::Link => Change::HardLink(target),
            EntryType::Char | EntryType::Block => Change::Device,
            EntryType::XGlobalHeader => continue,
            _ => return Err(bad_entry(&path, "is sparse, or no kind of file that a layer may have")),
        };
        entries.push(Entry { path, change });
    }
    Ok(entries)
}

pub fn apply(layer: File, tree: &mut ImageTree, room: &mut Room) -> Result<(), Fault> {
    let entries = read_entries(layer, room)?;
    // Whiteouts concern only the lower layers, wherever they stand in this one.
    for entry in &entries {
        remove_hidden(entry, tree);
    }
    entries.into_iter().try_for_each(|entry| add(entry, tree))
}

fn remove_hidden(entry: &Entry, tree: &mut ImageTree) {
    let (directory, name) = divide(&entry.path);
    let Some(directory) = tree.find(directory) else { return };
    let is_directory =
        matches!(&entry.change, Change::File(ImageFile { contents: Contents::Directory(_), .. }));
    if name == OPAQUE {
        tree.empty(directory);
    } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
        tree.remove(directory, hidden);
    } else if is_directory && tree.child(directory, name).is_some_and(|old| !tree.is_directory(old)) {
        // The whiteouts within it must not follow the link that it replaces.
        tree.remove(directory, name);
    }
}

fn add(Entry { path, change }: Entry, tree: &mut ImageTree) -> Result<(), Fault> {
    let (directory, name) = divide(&path);
    let directory =
        tree.make_directories(directory).ok_or_else(|| bad_entry(&path, "lies in no directory"))?;
    match change {
        _ if name.starts_with(WHITEOUT) => {}
        Change::File(file) if name.is_empty() => tree.describe(directory, &file),
        Change::File(file) => drop(tree.put(directory, name, file)),
        Change::HardLink(target) => {
            let (beside, target) = divide(&target);
            let file = tree.find(beside).and_then(|beside| tree.child(beside, target));
            let file = file.filter(|&file| !tree.is_directory(file) && !name.is_empty());
            tree.link(
                directory,
                name,
                file.ok_or_else(|| bad_entry(&path, "links to no file of the image"))?,
            );
        }
        Change::Device => tree.remove(directory, name),
    }
    Ok(())
}
