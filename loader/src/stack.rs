//! The stack that a program starts with, per "Process Initialization" in the x86-64 psABI. The guest
//! kernel's `execve` lays it out here, and copies it into the new address space.

use std::ops::Range;

const WORD_SIZE: u64 = 8;
const STACK_ALIGNMENT: u64 = 16;

/// Keys of the auxiliary vector, from getauxval(3).
pub mod auxv {
    pub const NULL: u64 = 0;
    pub const PHDR: u64 = 3;
    pub const PHENT: u64 = 4;
    pub const PHNUM: u64 = 5;
    pub const PAGESZ: u64 = 6;
    pub const BASE: u64 = 7;
    pub const FLAGS: u64 = 8;
    pub const ENTRY: u64 = 9;
    pub const UID: u64 = 11;
    pub const EUID: u64 = 12;
    pub const GID: u64 = 13;
    pub const EGID: u64 = 14;
    pub const PLATFORM: u64 = 15;
    pub const HWCAP: u64 = 16;
    pub const CLKTCK: u64 = 17;
    pub const SECURE: u64 = 23;
    pub const RANDOM: u64 = 25;
    pub const EXECFN: u64 = 31;
}

/// What `execve` passes to a new program.
pub struct StackContents<'a> {
    pub arguments: &'a [Vec<u8>],
    pub environment: &'a [Vec<u8>],
    /// The path that was given to `execve`.
    pub path: &'a [u8],
    pub random: [u8; 16],
    /// Entries that point into the stack are added to these.
    pub auxv: &'a [(u64, u64)],
}

/// The stack's bytes, and the addresses of the parts that `/proc` shows.
pub struct InitialStack {
    /// The first stack pointer, where `bytes` go.
    pub pointer: u64,
    pub bytes: Vec<u8>,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxv: Range<u64>,
}

impl StackContents<'_> {
    /// Lays the stack out so that it ends at `top`.
    pub fn lay_out(&self, top: u64) -> InitialStack {
        // Argument and environment strings are adjacent, which programs that set their title rely on.
        let mut data = self.random.to_vec();
        let mut add = |text: &[u8]| {
            let offset = data.len() as u64;
            data.extend(text);
            data.push(0);
            offset
        };
        let platform = add(b"x86_64");
        let arguments: Vec<u64> = self.arguments.iter().map(|text| add(text)).collect();
        let environment: Vec<u64> = self.environment.iter().map(|text| add(text)).collect();
        let path = add(self.path);
        // As on Linux, the stack ends with a null word.
        data.extend([0; WORD_SIZE as usize]);
        let base = top - data.len() as u64;

        // Below the strings come argc, argv, envp and the auxiliary vector.
        let mut words = vec![arguments.len() as u64];
        for offsets in [&arguments, &environment] {
            words.extend(offsets.iter().map(|offset| base + offset));
            words.push(0);
        }
        let auxv_start = words.len() as u64;
        let own = [
            (auxv::RANDOM, base),
            (auxv::EXECFN, base + path),
            (auxv::PLATFORM, base + platform),
            (auxv::NULL, 0),
        ];
        for &(key, value) in self.auxv.iter().chain(&own) {
            words.extend([key, value]);
        }

        let words_size = WORD_SIZE * words.len() as u64;
        let pointer = (base - words_size) & !(STACK_ALIGNMENT - 1);
        let mut bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        bytes.resize((base - pointer) as usize, 0);
        bytes.extend(data);
        let environment_start = base + environment.first().unwrap_or(&path);
        let arguments_start = arguments.first().map_or(environment_start, |first| base + first);
        InitialStack {
            pointer,
            bytes,
            arguments: arguments_start..environment_start,
            environment: environment_start..base + path,
            auxv: pointer + WORD_SIZE * auxv_start..pointer + words_size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pointers_lead_to_their_strings() {
        let contents = StackContents {
            arguments: &[b"prog".to_vec(), b"x".to_vec()],
            environment: &[b"A=1".to_vec()],
            path: b"./prog",
            random: [7; 16],
            auxv: &[(auxv::PAGESZ, 4096)],
        };
        let stack = contents.lay_out(0x10000);
        let at = |address: u64| &stack.bytes[(address - stack.pointer) as usize..];
        let word = |index: u64| u64::from_le_bytes(at(stack.pointer + 8 * index)[..8].try_into().unwrap());

        assert_eq!((stack.pointer % 16, stack.pointer + stack.bytes.len() as u64), (0, 0x10000));
        assert_eq!([word(0), word(3), word(5), word(6), word(7)], [2, 0, 0, auxv::PAGESZ, 4096]);
        assert!(at(word(1)).starts_with(b"prog\0x\0A=1\0./prog\0"));
        assert_eq!((stack.arguments.clone(), stack.environment.end), (word(1)..word(4), word(4) + 4));
        assert_eq!((word(8), &at(word(9))[..16]), (auxv::RANDOM, &[7; 16][..]));
    }
}
