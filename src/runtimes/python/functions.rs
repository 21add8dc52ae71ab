//! From a code object and a place in its bytecode to a frame of ours. Each is read once, and then cached.

use std::collections::hash_map::Entry;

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
struct Function {
    name: String,
    whole_name: String,
    file: String,
    is_library: bool,
    first_line: u64,
    lines: LineTable,
    /// The instructions in its prologue, which 3.10 does not have.
    prologue_length: Option<u32>,
    is_coroutine: bool,
    /// Those that have a [`Place`].
    known_instructions: Vec<Option<u32>>,
}

impl Function {
    fn read(code: Addr, build: &Build, reader: &mut Reader) -> Option<Self> {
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
            (LineTable::of_pairs(&table, first_line.into()), None)
        } else {
            let prologue_length = reader.integer(code + layout.code_size - PROLOGUE_LENGTH_BEFORE_CODE)?;
            (LineTable::of_locations(&table, first_line.into()), Some(prologue_length.try_into().ok()?))
        };
        let flags = if layout.linkage == Linkage::RecordForEachFrame { CODE_FLAGS_3_10 } else { CODE_FLAGS };
        Some(Self {
            is_coroutine: reader.integer(code + flags)? & CODE_IS_COROUTINE != 0,
            is_library: libraries::is_library_source(&file) || is_launcher(code, &whole_name, layout, reader),
            name,
            whole_name,
            file,
            first_line: first_line.try_into().ok()?,
            lines,
            prologue_length,
            known_instructions: Vec::new(),
        })
    }

    fn frame_at(&self, instruction: Option<u32>, frames: &mut Frames) -> FrameId {
        let line = self.lines.line_at(instruction.map_or(u64::MAX, u64::from));
        let line = line.filter(|&line| line > 0).unwrap_or(self.first_line);
        let (directory, file) = libraries::split_path(&self.file);
        frames.intern_named(NamedFrame {
            kind: FrameKind::Python,
            name: self.name.clone(),
            whole_name: (self.whole_name != self.name).then(|| self.whole_name.clone()),
            file_and_line: Some((file.to_owned(), line)),
            directory: directory.to_owned(),
            is_library: self.is_library,
        })
    }
}

/// What a stack needs to know of one place in a function.
#[derive(Clone, Copy)]
pub struct Place {
    pub frame: FrameId,
    /// Here the function still works for its caller: it makes its generator, say.
    pub is_in_prologue: bool,
    /// It is part of the `import` statement, which Python's own tracebacks leave out.
    pub is_import_machinery: bool,
    pub is_coroutine: bool,
}

/// A code object, and the index of one of its instructions, or `None` before the first.
type PlaceKey = (Addr, Option<u32>);

/// The live code objects that stacks have held.
#[derive(Default)]
pub struct Functions {
    by_address: FxHashMap<Addr, Function>,
    /// Every frame of every stack is looked up here, so it is one flat table.
    places: FxHashMap<PlaceKey, Place>,
}

impl Functions {
    /// Returns `None` if there is no code object at `code`.
    #[inline(always)]
    pub fn place(
        &mut self,
        key: PlaceKey,
        build: &Build,
        reader: &mut Reader,
        frames: &mut Frames,
    ) -> Option<Place> {
        self.places.get(&key).copied().or_else(|| self.learn_place(key, build, reader, frames))
    }

    #[cold]
    fn learn_place(
        &mut self,
        (code, instruction): PlaceKey,
        build: &Build,
        reader: &mut Reader,
        frames: &mut Frames,
    ) -> Option<Place> {
        let function = match self.by_address.entry(code) {
            Entry::Occupied(known) => known.into_mut(),
            // A failure is not remembered, since a code object may yet be made at that address.
            Entry::Vacant(unknown) => unknown.insert(Function::read(code, build, reader)?),
        };
        let place = Place {
            frame: function.frame_at(instruction, frames),
            is_in_prologue: function.prologue_length.is_some_and(|length| instruction < Some(length)),
            is_import_machinery: function.file.starts_with("<frozen importlib._bootstrap"),
            is_coroutine: function.is_coroutine,
        };
        function.known_instructions.push(instruction);
        self.places.insert((code, instruction), place);
        Some(place)
    }

    pub fn forget(&mut self, code: Addr) {
        for instruction in self.by_address.remove(&code).into_iter().flat_map(|gone| gone.known_instructions)
        {
            self.places.remove(&(code, instruction));
        }
    }
}
