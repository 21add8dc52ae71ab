//! Lays one layer over the tree of those below it, as the OCI image specification says.

use std::fs::File;
use std::rc::Rc;

use emumassif_syscalls::container::{Contents, ImageFile, ImageTree, Owner};
use tar::EntryType;

use super::Fault;
use super::entries::{MOST_FILES, Room, too_large};

const LONGEST_PATH: usize = 4095;
const LONGEST_NAME: usize = 255;
const PERMISSION_BITS: u32 = 0o7777;
/// A file with this before its name removes the lower layers' file of that name.
const WHITEOUT: &[u8] = b".wh.";
/// This one removes all that the lower layers have in its directory.
const OPAQUE: &[u8] = b".wh..wh..opq";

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

fn is_possible(path: &[u8]) -> bool {
    let mut names = path.split(|&byte| byte == b'/');
    path.len() <= LONGEST_PATH && !path.contains(&0) && names.all(|name| name.len() <= LONGEST_NAME)
}

fn bad_entry(path: &[u8], fault: &str) -> Fault {
    Fault::Damaged(format!("a layer's {} {fault}", path.escape_ascii()))
}

fn read_entries(layer: File, room: &mut Room) -> Result<Vec<Entry>, Fault> {
    let layer = Rc::new(layer);
    let mut entries = Vec::new();
    room.visit(&*layer, |mut entry| {
        let path = entry.path_bytes().into_owned();
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        if !is_possible(&path) || !is_possible(&target) {
            return Err(bad_entry(
                &path[..path.len().min(LONGEST_NAME)],
                "has a name that Linux cannot have",
            ));
        }
        let is_global = entry.header().entry_type() == EntryType::XGlobalHeader;
        let is_sparse = !is_global
            && entry
                .pax_extensions()
                .map_err(Fault::damaged)?
                .into_iter()
                .flatten()
                .flatten()
                .any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."));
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
            EntryType::Regular | EntryType::Continuous if !is_sparse => {
                file(Contents::InLayer(layer.clone(), start..start + entry.size()))
            }
            EntryType::Symlink if !target.is_empty() => file(Contents::Link(target)),
            EntryType::Fifo => file(Contents::Fifo),
            EntryType::Link => Change::HardLink(target),
            EntryType::Char | EntryType::Block => Change::Device,
            EntryType::XGlobalHeader => return Ok(()),
            _ => return Err(bad_entry(&path, "is sparse, or no kind of file that a layer may have")),
        };
        entries.push(Entry { path, change });
        Ok(())
    })?;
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
    if name.starts_with(WHITEOUT) {
        return Ok(());
    }
    // The directories that paths imply count too.
    if tree.file_count() > MOST_FILES {
        return Err(too_large());
    }
    let directory =
        tree.make_directories(directory).ok_or_else(|| bad_entry(&path, "lies in no directory"))?;
    match change {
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
