//! Symbols, unwind tables, lines and inlined calls, at addresses all over a mapped file's code.
#![no_main]

use std::rc::Rc;

use emumassif::internal::{Cursor, DebugPlaces, FrameNames, Frames, Modules, Naming, Objects};
use emumassif_syscalls::{Addr, MappedFile, Memory};

const START: Addr = Addr(0x40_0000);

thread_local!(static MEMORY: Memory = Memory::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Each input gets a new file, since objects stay mapped.
    let path = format!("{}/object.{}", std::env::temp_dir().display(), std::process::id());
    std::fs::write(&path, bytes).unwrap();
    let file = Rc::new(MappedFile::open(path.as_bytes()).unwrap());
    std::fs::remove_file(&path).unwrap();
    let mut objects = Objects::new(DebugPlaces::default());
    let Some(module) = objects.module(file, 0, START) else { return };
    let mut modules = Modules::default();
    let mut frames = Frames::new(Naming::default());
    modules.insert(START..START + 0x10_0000, module);
    module.object.elf().map(|elf| elf.soname());
    let entries = module.object.all_functions().take(40).map(|symbol| module.loaded(symbol.address));
    for at in
        entries.flat_map(|entry| [entry, entry + 7, entry + 23]).chain((0..16).map(|step| START + step * 131))
    {
        let cursor = Cursor { at, sp: Addr::NULL, bp: Addr::NULL, r11: Addr::NULL, r14: Addr::NULL };
        let stack = MEMORY.with(|memory| frames.backtrace(&modules, memory, cursor));
        assert!(!frames.labels(stack[0]).is_empty());
    }
});
