//! What `execve` reads of a file.
#![no_main]

use emumassif_loader::Executable;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(Executable::Elf(elf)) = Executable::parse(file) {
        assert!(!elf.extent().is_empty() && elf.extent().end <= 1 << 47);
        assert!(
            elf.segments.iter().all(|segment| segment.file_offset + segment.file_bytes <= file.len() as u64)
        );
    }
});
