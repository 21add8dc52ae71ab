//! `--hermetic`: fixed stand-ins for what differs between machines and between checkouts.
//!
//! The session sets them up and rewrites the command with them, and the walk of a path follows the aliases.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub const USER_ID: u32 = 1000;
pub const HOST_NAME: &str = "hermetic";
pub const UMASK: u32 = 0o022;
const WORKING_DIRECTORY: &str = "/hermetic/cwd";
const PROGRAM_DIRECTORY: &str = "/hermetic-program/here";
pub const TEMPORARY_DIRECTORY: &str = "/hermetic-tmp";
/// A program under one of these is part of the system, and keeps its path.
const SYSTEM_DIRECTORIES: [&str; 6] = ["/bin", "/sbin", "/usr", "/lib", "/opt", "/nix"];

pub const ENVIRONMENT: [(&str, &str); 6] = [
    ("HOME", TEMPORARY_DIRECTORY),
    ("PATH", "/usr/local/bin:/usr/bin:/bin"),
    ("PWD", WORKING_DIRECTORY),
    ("TMPDIR", TEMPORARY_DIRECTORY),
    ("TZ", "UTC0"),
    ("USER", "user"),
];

pub const FILES: [(&str, &str); 3] = [
    ("/etc/group", "root:x:0:\nuser:x:1000:\n"),
    ("/etc/hostname", "hermetic\n"),
    ("/etc/passwd", "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/hermetic-tmp:/bin/sh\n"),
];

/// A fixed guest path for a host directory.
#[derive(serde::Serialize, serde::Deserialize)]
struct Alias {
    guest: Vec<u8>,
    host: Vec<u8>,
    /// Whether the host's own path to it turns into the guest's. A parent's would take in too much.
    replaces_host_path: bool,
}

/// In a container, whose paths are fixed already, it has no aliases.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Hermetic {
    aliases: Vec<Alias>,
}

impl Hermetic {
    /// `temporary` is an empty directory for this run alone, and `program` is the file to be run, if it exists.
    pub fn new(temporary: &Path, program: Option<&Path>) -> std::io::Result<Self> {
        let working = std::env::current_dir()?;
        let beside_program = program.and_then(|program| working.join(program).parent()?.canonicalize().ok());
        let needs_alias = |directory: &PathBuf| {
            !directory.starts_with(&working)
                && !SYSTEM_DIRECTORIES.iter().any(|system| directory.starts_with(system))
        };
        let mut hermetic = Self::default();
        hermetic.add(TEMPORARY_DIRECTORY, &temporary.canonicalize()?);
        hermetic.add(WORKING_DIRECTORY, &working);
        if let Some(directory) = beside_program
            && needs_alias(&directory)
        {
            hermetic.add(PROGRAM_DIRECTORY, &directory);
        }
        Ok(hermetic)
    }

    /// The alias's parent stands for the directory's, so that `../data` and `$ORIGIN/../lib` work.
    fn add(&mut self, guest: &str, host: &Path) {
        let bytes = |path: &Path| path.to_owned().into_os_string().into_vec();
        self.aliases.push(Alias {
            guest: guest.into(),
            host: bytes(host),
            replaces_host_path: host.parent().is_some(),
        });
        if let Some((parent, _)) = guest.rsplit_once('/')
            && !parent.is_empty()
        {
            self.aliases.push(Alias {
                guest: parent.into(),
                host: bytes(host.parent().unwrap_or(host)),
                replaces_host_path: false,
            });
        }
    }

    pub(crate) fn working_directory() -> Vec<u8> {
        WORKING_DIRECTORY.into()
    }

    /// The guest's name and the host's, if `path` is an aliased directory by either of them.
    pub(crate) fn alias(&self, path: &[u8]) -> Option<(&[u8], &[u8])> {
        let alias = self
            .aliases
            .iter()
            .find(|alias| alias.guest == path || (alias.replaces_host_path && alias.host == path))?;
        Some((&alias.guest, &alias.host))
    }

    /// The host's name for a path below an aliased directory.
    pub(crate) fn unaliased(&self, path: &[u8]) -> Option<Vec<u8>> {
        self.aliases.iter().find_map(|alias| {
            let rest = path
                .strip_prefix(&alias.guest[..])
                .filter(|rest| rest.first().is_none_or(|&next| next == b'/'))?;
            Some([alias.host.strip_suffix(b"/").unwrap_or(&alias.host), rest].concat())
        })
    }

    /// Puts the guest's names in place of the host's, wherever an argument or a variable holds a path.
    pub fn rewrite(&self, text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        let mut rest = text;
        while let [first, others @ ..] = rest {
            if out.last().is_none_or(is_separator)
                && let Some(alias) = self.alias_at_start(rest)
            {
                out.extend(&alias.guest);
                rest = &rest[alias.host.len()..];
            } else {
                out.push(*first);
                rest = others;
            }
        }
        out
    }

    /// The alias whose host path `text` starts with, in whole names.
    fn alias_at_start(&self, text: &[u8]) -> Option<&Alias> {
        let ends_name = |after: &[u8]| after.first().is_none_or(|next| *next == b'/' || is_separator(next));
        self.aliases.iter().find(|alias| {
            alias.replaces_host_path && text.strip_prefix(&alias.host[..]).is_some_and(ends_name)
        })
    }
}

/// Whether a path may start after this byte, or end before it, within an argument or a variable.
fn is_separator(byte: &u8) -> bool {
    b"=:, ".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_rewritten() {
        let mut hermetic = Hermetic::default();
        hermetic.add(WORKING_DIRECTORY, Path::new("/ci/job"));
        assert_eq!(hermetic.rewrite(b"--in=/ci/job/a:/ci/job"), b"--in=/hermetic/cwd/a:/hermetic/cwd");
        assert_eq!(hermetic.rewrite(b"/ci/jobs /x/ci/job /ci"), b"/ci/jobs /x/ci/job /ci");
    }
}
