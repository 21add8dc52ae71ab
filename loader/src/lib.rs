//! Turns an executable file into what `execve` must put in memory: segments and an initial stack.
//!
//! The guest kernel's `execve` calls it. It is pure: it reads bytes and returns descriptions. This is an internal
//! crate of emumassif, with no stable API.

mod elf;
mod script;
mod stack;

pub use elf::{Elf, Segment};
pub use script::Script;
pub use stack::{InitialStack, StackContents, auxv};

/// The guest's page size, whatever the host's is.
pub const PAGE_SIZE: u64 = 4096;

/// A file that Linux would execute.
#[derive(Debug, PartialEq)]
pub enum Executable {
    Elf(Elf),
    Script(Script),
}

/// Why a file cannot be executed. Each message reads on from the file's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("is empty; build or copy it again")]
    Empty,
    #[error("is neither an ELF program nor a #! script; if it is a script, name its interpreter before it")]
    UnknownFormat,
    #[error("has a byte order mark before its #! line; save it as UTF-8 without one")]
    ByteOrderMark,
    #[error("has a #! line that names no interpreter in its first 255 bytes; shorten or complete it")]
    NoInterpreter,
    #[error("is a 32-bit program; build it for x86-64")]
    ThirtyTwoBit,
    #[error(
        "is a program for {0}; build it for x86-64 Linux, or take it from an x86-64 system with --sysroot"
    )]
    WrongMachine(&'static str),
    #[error("is an ELF {0}, not a program; link it into an executable")]
    NotAProgram(&'static str),
    #[error("is truncated: it has {actual} bytes and needs {needed}; build or copy it again")]
    Truncated { actual: u64, needed: u64 },
    #[error("is damaged ({0}); build or copy it again")]
    Damaged(&'static str),
}

impl Executable {
    /// Recognises and checks a whole file.
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        match file {
            [] => Err(Error::Empty),
            [0x7f, b'E', b'L', b'F', ..] => Elf::parse(file).map(Self::Elf),
            [b'#', b'!', ..] => Script::parse(file).map(Self::Script),
            [0xef, 0xbb, 0xbf, b'#', b'!', ..] => Err(Error::ByteOrderMark),
            // These are Mach-O files, for one architecture or for up to eight. Java classes share the second
            // magic number, but have a larger number after it.
            [0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 1..=8, ..] => {
                Err(Error::WrongMachine("macOS"))
            }
            _ => Err(Error::UnknownFormat),
        }
    }
}
