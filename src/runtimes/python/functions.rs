//! From a code object and a place in its bytecode to a frame of ours. Each is read once, and then cached.

use emumassif_syscalls::Addr;
use rustc_hash::FxHashMap;

use super::build::Build;
use super::launchers::is_launcher;
use super::layout::{
    CODE_FLAGS, CODE_FLAGS_3_10, CODE_IS_COROUTINE, Linkage, OBJECT_REFERENCES, OBJECT_TYPE,
    PROLOGUE_LENGTH_BEFORE_CODE, TYPE_DEALLOCATOR,
};
use super::libraries;
use super::lines::LineTable;
use super::reader::Reader;
use crate::profile::{FrameId, FrameKind};
use crate::stacks::{Frames, NamedFrame};

/// What we keep of a code object.
pub struct Function {
    name: String,
    whole_name: String,
    file: String,
    is_library: bool,
    first_line: u64,
    lines: LineTable,
    /// Until it has run this many instructions, it works for its caller: it makes its generator, say.
    pub prologue_length: u64,
    /// It is part of the `import` statement, which Python's own tracebacks leave out.
    pub is_import_machinery: bool,
    pub is_coroutine: bool,
    /// The frame for each instruction that a stack has held.
    frames: FxHashMap<u64, FrameId>,
}

impl Function {
    #[cold]
    fn read(code: Addr, build: &Build, reader: &mut Reader) -> Option<Box<Self>> {
        let layout = &build.layout;
        // One that has no references is being freed, and has been forgotten already.
        reader.link(code + OBJECT_REFERENCES)?;
        // A program that embeds Python may have its own copy of the type, so addresses would not do.
        let its_type = reader.pointer(code + OBJECT_TYPE)?;
        if reader.pointer(its_type + TYPE_DEALLOCATOR)?
            != reader.pointer(build.code_type + TYPE_DEALLOCATOR)?
        {
            return None;
        }
        let mut string_at =
            |field: u64| reader.pointer(code + field).and_then(|object| reader.string(object));
        let name = string_at(layout.code_name)?;
        let whole_name = string_at(layout.code_whole_name)?;
        let file = string_at(layout.code_file)?;
        let first_line = reader.integer(code + layout.code_first_line)?;
        let table = reader.pointer(code + layout.code_line_table).and_then(|object| reader.bytes(object))?;
        let (lines, prologue_length) = if layout.linkage == Linkage::RecordForEachFrame {
            (LineTable::of_pairs(&table, first_line.into()), 0)
        } else {
            let prologue_length = reader.integer(code + layout.code_size - PROLOGUE_LENGTH_BEFORE_CODE)?;
            (LineTable::of_locations(&table, first_line.into()), prologue_length)
        };
        let flags = if layout.linkage == Linkage::RecordForEachFrame { CODE_FLAGS_3_10 } else { CODE_FLAGS };
        Some(Box::new(Self {
            is_coroutine: reader.integer(code + flags)? & CODE_IS_COROUTINE != 0,
            is_library: libraries::is_library_source(&file) || is_launcher(code, &whole_name, layout, reader),
            name,
            whole_name,
            is_import_machinery: file.starts_with("<frozen importlib._bootstrap"),
            file,
            first_line: first_line.try_into().ok()?,
            lines,
            prologue_length: prologue_length.try_into().ok()?,
            frames: FxHashMap::default(),
        }))
    }

    /// `instruction` is an index, or `None` before the first.
    #[inline]
    pub fn frame_at(&mut self, instruction: Option<u64>, frames: &mut Frames) -> FrameId {
        let instruction = instruction.unwrap_or(u64::MAX);
        match self.frames.get(&instruction) {
            Some(&frame) => frame,
            None => self.make_frame(instruction, frames),
        }
    }

    #[cold]
    fn make_frame(&mut self, instruction: u64, frames: &mut Frames) -> FrameId {
        let line = self.lines.line_at(instruction).filter(|&line| line > 0).unwrap_or(self.first_line);
        let (directory, file) = libraries::split_path(&self.file);
        let frame = frames.intern_named(NamedFrame {
            kind: FrameKind::Python,
            name: self.name.clone(),
            whole_name: (self.whole_name != self.name).then(|| self.whole_name.clone()),
            file_and_line: Some((file.to_owned(), line)),
            directory: directory.to_owned(),
            is_library: self.is_library,
        });
        self.frames.insert(instruction, frame);
        frame
    }
}

/// The live code objects that stacks have held, by address.
#[derive(Default)]
pub struct Functions(FxHashMap<Addr, Option<Box<Function>>>);

impl Functions {
    /// Returns `None` if there is no code object at `code`.
    #[inline]
    pub fn at(&mut self, code: Addr, build: &Build, reader: &mut Reader) -> Option<&mut Function> {
        let known = self.0.entry(code).or_default();
        // A failure is not remembered, since a code object may yet be made at that address.
        if known.is_none() {
            *known = Function::read(code, build, reader);
        }
        known.as_deref_mut()
    }

    pub fn forget(&mut self, code: Addr) {
        self.0.remove(&code);
    }
}
