//! Which words of a function's frame Go's collector takes for live pointers. `--go=yes` scans goroutines by these.

use super::{GoFunction, long_word, word};

/// This is the offset of the size of the arguments in a function's record. It is negative if calls differ.
const ARGUMENT_BYTES: usize = 8;

/// The table that says which of the stack maps holds at each address.
const TABLE_OF_MAPS: usize = 1;
// These are the indexes of a function's data.
const MAPS_OF_ARGUMENTS: usize = 0;
const MAPS_OF_LOCALS: usize = 1;
const STACK_OBJECTS: usize = 2;

// These are the offsets in a `stackmap`.
const MAP_COUNT: usize = 0;
const MAP_BITS: usize = 4;
const MAPS: usize = 8;

// These are the offsets in a `stackObjectRecord`, and its size.
const OBJECT_OFFSET: usize = 0;
const OBJECT_SIZE: usize = 4;
const OBJECT_POINTER_BYTES: usize = 8;
const OBJECT_MASK: usize = 12;
const OBJECT_RECORD_BYTES: usize = 16;

/// A bit for each of some words, which is set if it is a pointer.
#[derive(Clone, Copy, Default)]
pub struct GoPointerMap {
    pub words: u64,
    bits: &'static [u8],
}

impl GoPointerMap {
    fn new(words: usize, bytes: &'static [u8]) -> Option<Self> {
        Some(Self { words: words as u64, bits: bytes.get(..words.div_ceil(u8::BITS as usize))? })
    }

    /// The offsets of the pointers.
    pub fn offsets(self) -> impl Iterator<Item = u64> {
        let bits = self.bits.iter().flat_map(|byte| (0..u8::BITS).map(move |bit| byte >> bit & 1 == 1));
        (0..self.words)
            .zip(bits)
            .filter(|&(_, is_set)| is_set)
            .map(|(index, _)| index * size_of::<u64>() as u64)
    }
}

/// A variable whose address is taken. It is live if a live pointer leads to it.
pub struct GoStackObject {
    /// A negative one counts from the end of the locals, and another from the start of the arguments.
    pub offset: i32,
    pub size: u64,
    /// Before Go 1.24, a very large one has no plain mask.
    pub pointers: Option<GoPointerMap>,
}

pub struct GoStackMaps {
    /// These words end where the saved frame pointer lies. Assembly may have no map.
    pub locals: Option<GoPointerMap>,
    /// These words start after the return address.
    pub arguments: Option<GoPointerMap>,
    pub objects: Vec<GoStackObject>,
}

impl GoFunction<'_> {
    /// Returns `None` for the stubs of `reflect`, whose arguments differ between calls.
    pub fn argument_bytes(&self) -> Option<u64> {
        u64::try_from(word(self.record, ARGUMENT_BYTES)? as i32).ok()
    }

    /// They hold only where the function makes a call, or at its entry.
    pub fn stack_maps_at(&self, address: u64) -> GoStackMaps {
        let index = self.table(TABLE_OF_MAPS).and_then(|table| self.value(table, address));
        // The first map is the one at the entry.
        let index = index.and_then(|index| usize::try_from(index).ok()).unwrap_or(0);
        let arguments = match self.argument_bytes() {
            Some(0) => Some(GoPointerMap::default()),
            _ => self.stack_map(MAPS_OF_ARGUMENTS, index),
        };
        GoStackMaps {
            locals: self.stack_map(MAPS_OF_LOCALS, index),
            arguments,
            objects: self.stack_objects(),
        }
    }

    fn stack_map(&self, datum: usize, index: usize) -> Option<GoPointerMap> {
        let maps = self.datum(datum)?;
        let words = word(maps, MAP_BITS)?;
        if words > 0 && index >= word(maps, MAP_COUNT)? {
            return None;
        }
        GoPointerMap::new(words, maps.get(MAPS + index * words.div_ceil(u8::BITS as usize)..)?)
    }

    fn stack_objects(&self) -> Vec<GoStackObject> {
        let list = self.datum(STACK_OBJECTS).unwrap_or_default();
        let count = long_word(list, 0).unwrap_or(0) as usize;
        let records = list.get(size_of::<u64>()..).unwrap_or_default().chunks_exact(OBJECT_RECORD_BYTES);
        let mask = |record| {
            let bytes = usize::try_from(word(record, OBJECT_POINTER_BYTES)? as i32).ok()?;
            let bits = self.tables.parts.get()?.constants.get(word(record, OBJECT_MASK)?..)?;
            GoPointerMap::new(bytes / size_of::<u64>(), bits)
        };
        let object = |record| {
            Some(GoStackObject {
                offset: word(record, OBJECT_OFFSET)? as i32,
                size: word(record, OBJECT_SIZE)? as u64,
                pointers: mask(record),
            })
        };
        records.take(count).filter_map(object).collect()
    }
}
