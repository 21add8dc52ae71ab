//! Who mapped each address, and what for. That decides which part a resident byte belongs to if it lies in no block.
//!
//! A *mapper* is a call stack that maps memory for one purpose. What we learn of one of its mappings, such as that
//! blocks are placed there, goes for all of them, and for the peak that has passed.

use std::ops::Range;

use emumassif_syscalls::{Addr, MappingKind, Memory, NewMapping, RangeMap};
use rustc_hash::FxHashMap;

use crate::heap::Origin;
use crate::heap::events::{Context, PageUse};
use crate::profile::resident::ResidentParts;
use crate::profile::{CallTree, FrameId, SiteId};
use crate::stacks::Frames;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Allocator(Release),
    Stack,
    Static,
    Shared,
    Other,
}

/// Which of its free pages an allocator gives back to the system of its own accord.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Release {
    /// It gives back only those above a mapping's last block, as the C library's does.
    FromTop,
    /// It gives back any, in its own time, as jemalloc, mimalloc and tcmalloc do.
    Anywhere,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct MapperId(u32);

impl MapperId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a page comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct PageSource {
    pub mapper: MapperId,
    /// Two pages have the same number if one call mapped both, or if both are `brk`'s.
    pub mapping: u32,
}

impl PageSource {
    /// This stands in for a mapping that was never announced.
    pub const UNKNOWN: Self = Self { mapper: MapperId(0), mapping: 0 };
}

/// A known allocator that is linked into the program gets its memory through a function whose name starts so.
const MAPPING_FUNCTIONS: [&str; 9] = [
    "je_pages_",
    "je_extent_",
    "rjem_je_",
    "mi_os_",
    "mi_prim_",
    "mi_arena",
    "TCMalloc_",
    "tcmalloc::",
    "snmalloc::",
];

/// tcmalloc has its own versions of these, through which the whole program maps memory.
const SYSCALL_WRAPPERS: [&str; 4] = ["mmap", "mmap64", "mremap", "sbrk"];

const LIBC_FREE: [&str; 3] = ["free", "cfree", "__libc_free"];

/// The number of the mapping that `brk` grows.
const BRK_MAPPING: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
struct Region {
    source: PageSource,
    is_file: bool,
}

#[derive(Clone, Copy)]
struct Mapper {
    site: SiteId,
    purpose: Purpose,
}

#[derive(Clone)]
pub(super) struct Mappers {
    /// A region stays after it is unmapped, since no page is touched there before the next one takes its place.
    regions: RangeMap<Region>,
    /// The pages that a runtime has taken from its heap's mappings for stacks.
    lent_to_stacks: RangeMap<MapperId>,
    mappers: Vec<Mapper>,
    /// Each mapper is filed under the purpose that it first seemed to have.
    ids: FxHashMap<(SiteId, Purpose), MapperId>,
    mappings_made: u32,
    /// The stacks are kept whole, and apart from the profile's, whose file would show them.
    tree: CallTree,
}

impl Default for Mappers {
    fn default() -> Self {
        Self {
            regions: RangeMap::default(),
            lent_to_stacks: RangeMap::default(),
            mappers: vec![Mapper { site: SiteId::ROOT, purpose: Purpose::Other }],
            ids: FxHashMap::default(),
            mappings_made: 0,
            tree: CallTree::new(),
        }
    }
}

impl Mappers {
    /// `is_in_call` says that the thread which mapped it is within a call to an allocator.
    pub fn add(
        &mut self,
        mapping: NewMapping,
        origin: Origin,
        is_in_call: bool,
        context: &Context,
    ) -> Purpose {
        let site = match origin {
            Origin::Thread(_, from, memory) => context.long_site(from, memory, &mut self.tree),
            Origin::Kernel => None,
        };
        let frames = &*context.scene.frames.borrow();
        let purpose = match (mapping.kind, site) {
            (MappingKind::Stack, _) => Purpose::Stack,
            (MappingKind::SharedMemory, _) => Purpose::Shared,
            (_, None) => Purpose::Static,
            (_, Some(site)) => self.purpose_of(mapping, site, is_in_call, frames),
        };
        let mapper = self.id_of(site.unwrap_or(SiteId::ROOT), purpose);
        self.mappings_made = self.mappings_made.wrapping_add(1);
        let number = if mapping.kind == MappingKind::Heap { BRK_MAPPING } else { self.mappings_made };
        let region = Region {
            source: PageSource { mapper, mapping: number },
            is_file: mapping.kind == MappingKind::File,
        };
        self.regions.remove(mapping.start..mapping.end);
        self.regions.insert(mapping.start..mapping.end, region);
        purpose
    }

    fn id_of(&mut self, site: SiteId, purpose: Purpose) -> MapperId {
        *self.ids.entry((site, purpose)).or_insert_with(|| {
            self.mappers.push(Mapper { site, purpose });
            MapperId(self.mappers.len() as u32 - 1)
        })
    }

    pub fn repurpose(&mut self, pages: Range<Addr>, usage: PageUse) {
        self.lent_to_stacks.remove(pages.clone());
        if usage == PageUse::Stacks {
            let mapper = self.id_of(SiteId::ROOT, Purpose::Stack);
            self.lent_to_stacks.insert(pages, mapper);
        }
    }

    /// The purpose of private memory that the program has mapped.
    fn purpose_of(&self, mapping: NewMapping, site: SiteId, is_in_call: bool, frames: &Frames) -> Purpose {
        if mapping.replaces
            && let Some((_, replaced)) = self.regions.get(mapping.start)
        {
            // A dynamic linker maps a library's whole file, and then its data and its zeros over that.
            if replaced.is_file {
                return Purpose::Static;
            }
            // An allocator may give pages back by mapping new ones over them.
            if let purpose @ Purpose::Allocator(_) = self.purpose(replaced.source.mapper) {
                return purpose;
            }
        }
        // These also map memory for their own records as they start, within `free`, and in threads of their own.
        let stack = self.tree.stack_of(site);
        if is_by_known_allocator(&stack, frames) {
            return Purpose::Allocator(Release::Anywhere);
        }
        // A thread whose first call is `free` gets its arena there, and no call to that is open.
        let is_free = |&frame| frames.function(frame).is_some_and(|name| LIBC_FREE.contains(&name));
        if is_in_call || stack.iter().any(is_free) {
            Purpose::Allocator(Release::FromTop)
        } else {
            Purpose::Other
        }
    }

    /// A live block lies in this mapper's memory.
    #[inline]
    pub fn note_block(&mut self, id: MapperId) {
        let mapper = &mut self.mappers[id.index()];
        if mapper.purpose == Purpose::Other {
            mapper.purpose = Purpose::Allocator(Release::Anywhere);
        }
    }

    /// Recognises a stack that was mapped without `MAP_STACK`: a thread runs on it, and it begins with a guard page.
    pub fn note_stack_pointer(&mut self, pointer: Addr, memory: &Memory) {
        if let Some((range, region)) = self.regions.get(pointer)
            && self.purpose(region.source.mapper) == Purpose::Other
            && !memory.is_writable(range.start)
        {
            self.mappers[region.source.mapper.index()].purpose = Purpose::Stack;
        }
    }

    pub fn source_of(&self, page: Addr) -> PageSource {
        let source = self.regions.get(page).map_or(PageSource::UNKNOWN, |(_, region)| region.source);
        self.lent_to_stacks.get(page).map_or(source, |(_, &mapper)| PageSource { mapper, ..source })
    }

    pub fn count(&self) -> usize {
        self.mappers.len()
    }

    pub fn purpose(&self, id: MapperId) -> Purpose {
        self.mappers[id.index()].purpose
    }

    /// Divides `bytes` of resident memory, given how many of each mapper's lie in no block.
    pub fn parts(&self, bytes: u64, outside_blocks: &[u64]) -> ResidentParts {
        let mut parts = ResidentParts { bytes, block_bytes: bytes, ..ResidentParts::default() };
        for (mapper, &outside) in self.mappers.iter().zip(outside_blocks) {
            parts.block_bytes -= outside;
            match mapper.purpose {
                Purpose::Allocator(_) => parts.free_bytes += outside,
                Purpose::Stack => parts.stack_bytes += outside,
                Purpose::Static => parts.static_bytes += outside,
                Purpose::Shared => parts.shared_bytes += outside,
                Purpose::Other => parts.other_bytes += outside,
            }
        }
        parts
    }

    /// The free memory of the allocators of this kind, if any has mapped memory.
    pub fn free_bytes_of(&self, release: Release, outside_blocks: &[u64]) -> Option<u64> {
        let own = self
            .mappers
            .iter()
            .enumerate()
            .filter(|(_, mapper)| mapper.purpose == Purpose::Allocator(release));
        own.map(|(index, _)| outside_blocks.get(index).copied().unwrap_or(0)).reduce(|sum, bytes| sum + bytes)
    }

    /// The call stacks behind `other_bytes`, with their bytes.
    pub fn others(&self, outside_blocks: &[u64]) -> impl Iterator<Item = (Vec<FrameId>, u64)> {
        let all = self.mappers.iter().zip(outside_blocks);
        all.filter(|&(mapper, &bytes)| mapper.purpose == Purpose::Other && bytes > 0)
            .map(|(mapper, &bytes)| (self.tree.stack_of(mapper.site), bytes))
    }
}

/// Whether an allocator other than the C library's has mapped memory for itself. The innermost frame comes first.
fn is_by_known_allocator(stack: &[FrameId], frames: &Frames) -> bool {
    let entry = stack.iter().rfind(|&&frame| is_in_known_allocator(frame, frames));
    entry.is_some_and(|&frame| !frames.function(frame).is_some_and(|name| SYSCALL_WRAPPERS.contains(&name)))
}

/// Whether a frame is of an allocator other than the C library's, by its function's name or its library's.
fn is_in_known_allocator(frame: FrameId, frames: &Frames) -> bool {
    let library = frames.object(frame).and_then(|object| object.path().file_name()?.to_str());
    if library.is_some_and(|name| name.starts_with("lib") && name.contains("malloc")) {
        return true;
    }
    let Some(function) = frames.function(frame) else { return false };
    let name = function.trim_start_matches('_');
    MAPPING_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))
}
