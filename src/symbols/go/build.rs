//! What a Go program says of its own build, in `.go.buildinfo`. Whatever reads the runtime's memory goes by this.

use std::ops::RangeInclusive;

use super::{ElfFile, long_word};

const MAGIC: &[u8] = b"\xff Go buildinf:";
const FLAGS: usize = 15;
/// The strings follow the header, as they have since Go 1.18. Before that, the header pointed to the version.
const FLAG_STRINGS_FOLLOW: u8 = 2;
const VERSION_POINTER: usize = 16;
const HEADER_SIZE: usize = 32;
const LONGEST_VERSION: usize = 200;

pub struct GoBuild {
    /// As `go version` prints it: `go1.19.8`, or `go1.26.3-X:arenas`.
    pub version: String,
    /// The path of the module that has the package `main`.
    pub(super) main_module: Option<String>,
}

impl GoBuild {
    /// The second numbers of the versions whose runtimes we know. `scripts/go-versions` checks each.
    pub const KNOWN_RELEASES: RangeInclusive<u32> = 19..=27;

    pub fn of(elf: &ElfFile) -> Option<Self> {
        let section = elf.section(".go.buildinfo");
        if !section.starts_with(MAGIC) {
            return None;
        }
        if section.get(FLAGS)? & FLAG_STRINGS_FOLLOW == 0 {
            let string = elf.bytes_at(long_word(section, VERSION_POINTER)?);
            let length = long_word(string, size_of::<u64>())? as usize;
            let version = elf.bytes_at(long_word(string, 0)?).get(..length)?;
            return Some(Self::new(version, &[]));
        }
        let mut strings = gimli::EndianSlice::new(section.get(HEADER_SIZE..)?, gimli::LittleEndian);
        let mut next_string = || {
            let length = gimli::leb128::read::unsigned(&mut strings).ok()?;
            gimli::Reader::split(&mut strings, length as usize).ok()
        };
        let version = next_string()?;
        let modules = next_string().unwrap_or_default();
        Some(Self::new(&version, &modules))
    }

    /// `modules` has lines of fields, with tabs between them.
    fn new(version: &[u8], modules: &[u8]) -> Self {
        let modules = String::from_utf8_lossy(modules);
        let main_module = modules.lines().find_map(|line| line.strip_prefix("mod\t")?.split('\t').next());
        Self {
            version: version[..version.len().min(LONGEST_VERSION)].escape_ascii().to_string(),
            main_module: main_module.map(String::from),
        }
    }

    /// The 19 of `go1.19.8`.
    pub fn release(&self) -> Option<u32> {
        let (_, rest) = self.version.split_once("go1.")?;
        rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
    }

    /// The same, if we know that release's runtime.
    pub fn known_release(&self) -> Option<u32> {
        self.release().filter(|release| Self::KNOWN_RELEASES.contains(release))
    }

    /// The entries of `GOEXPERIMENT`.
    pub fn experiments(&self) -> impl Iterator<Item = &str> {
        self.version.split_once("X:").into_iter().flat_map(|(_, list)| list.split([',', ' ']))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_releases_have_a_number() {
        let release = |version: &str| GoBuild::new(version.as_bytes(), &[]).known_release();
        assert_eq!(["go1.19.8", "go1.20", "go1.26rc1"].map(release), [Some(19), Some(20), Some(26)]);
        assert_eq!(["go1.2.19", "go1.18", "go1.260", "go2.20", "unknown"].map(release), [None; 5]);
    }

    #[test]
    fn experiments_follow_the_version() {
        let build = GoBuild::new(b"go1.26.3-X:arenas,nogreenteagc", &[]);
        assert_eq!(build.experiments().collect::<Vec<_>>(), ["arenas", "nogreenteagc"]);
    }
}
