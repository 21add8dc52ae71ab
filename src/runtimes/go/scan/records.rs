//! The offsets of the fields that a scan reads in the runtime's own records. They come from the program's types, and so
//! need no table of releases.

use super::image::Image;
use super::types::Types;
use crate::symbols::GoTypeId;

pub struct Records {
    pub goroutine: GoroutineFields,
    pub thread: ThreadFields,
    pub wait: WaitFields,
    pub deferral: DeferralFields,
    pub span: SpanFields,
    pub special: SpecialFields,
    pub module: ModuleFields,
}

/// These are of `g`.
pub struct GoroutineFields {
    pub type_id: GoTypeId,
    pub stack_start: u64,
    pub stack_end: u64,
    pub saved_sp: u64,
    pub saved_pc: u64,
    pub saved_closure: u64,
    pub syscall_sp: u64,
    pub syscall_pc: u64,
    pub status: u64,
    pub thread: u64,
    pub started_at: u64,
    pub waits: u64,
    pub wake_reason: u64,
    pub deferrals: u64,
    pub panic: u64,
}

/// These are of `m`.
pub struct ThreadFields {
    pub id: u64,
    pub scheduler: u64,
    pub signal_handler: u64,
    pub vdso_sp: u64,
    pub vdso_pc: u64,
    pub goroutine: u64,
    pub processor: u64,
}

/// These are of `sudog`.
pub struct WaitFields {
    pub channel: u64,
    pub next: u64,
}

/// These are of `_defer`.
pub struct DeferralFields {
    pub function: u64,
    pub next: u64,
}

/// These are of `mspan`.
pub struct SpanFields {
    pub class: u64,
    pub specials: u64,
    /// It has had this since Go 1.22.
    pub large_type: Option<u64>,
}

/// These are of `special`, the header of a finalizer, a cleanup or a weak pointer.
pub struct SpecialFields {
    pub next: u64,
    pub offset: u64,
    /// The offset has been a whole word since Go 1.24.
    pub offset_bytes: u64,
    pub kind: u64,
    pub size: u64,
}

/// These are of `moduledata`.
pub struct ModuleFields {
    pub sections: [SectionFields; 4],
    pub next: u64,
}

pub struct SectionFields {
    pub start: u64,
    pub end: u64,
    /// This is of the count of its bits, and then of the pointer to them. A section without pointers has none.
    pub mask: Option<(u64, u64)>,
}

pub struct Record<'a> {
    id: GoTypeId,
    types: &'a Types,
    image: Image<'a>,
}

impl<'a> Record<'a> {
    /// One of the runtime's structs.
    pub fn named(name: &str, types: &'a Types, image: Image<'a>) -> Option<Self> {
        Some(Self { id: types.struct_named(&format!("runtime.{name}"), image)?, types, image })
    }

    /// The offset and the size of a field, or of a field of a field.
    pub fn place(&self, path: &str) -> Option<(u64, u64)> {
        let (offset, id) = path.split('.').try_fold((0_u64, self.id), |(offset, id), name| {
            let outer = self.types.get(id, self.image);
            outer.field(name).map(|field| (offset.wrapping_add(field.offset), field.type_id))
        })?;
        Some((offset, self.types.get(id, self.image).size))
    }

    pub fn offset(&self, path: &str) -> Option<u64> {
        self.place(path).map(|(offset, _)| offset)
    }

    fn goroutine(&self) -> Option<GoroutineFields> {
        Some(GoroutineFields {
            type_id: self.id,
            stack_start: self.offset("stack.lo")?,
            stack_end: self.offset("stack.hi")?,
            saved_sp: self.offset("sched.sp")?,
            saved_pc: self.offset("sched.pc")?,
            saved_closure: self.offset("sched.ctxt")?,
            syscall_sp: self.offset("syscallsp")?,
            syscall_pc: self.offset("syscallpc")?,
            status: self.offset("atomicstatus")?,
            thread: self.offset("m")?,
            started_at: self.offset("gopc")?,
            waits: self.offset("waiting")?,
            wake_reason: self.offset("param")?,
            deferrals: self.offset("_defer")?,
            panic: self.offset("_panic")?,
        })
    }

    fn section(&self, name: &str) -> Option<SectionFields> {
        let mask = |field| self.offset(&format!("gc{name}mask.{field}"));
        Some(SectionFields {
            start: self.offset(name)?,
            end: self.offset(&format!("e{name}"))?,
            mask: if name.starts_with("noptr") { None } else { Some((mask("n")?, mask("bytedata")?)) },
        })
    }
}

impl Records {
    pub fn read(types: &Types, image: Image) -> Option<Self> {
        let record = |name| Record::named(name, types, image);
        let [goroutine, thread, wait, deferral, span, special, module] =
            ["g", "m", "sudog", "_defer", "mspan", "special", "moduledata"].map(record);
        let (thread, wait, deferral, span, special, module) =
            (thread?, wait?, deferral?, span?, special?, module?);
        let (offset, offset_bytes) = special.place("offset")?;
        Some(Self {
            goroutine: goroutine?.goroutine()?,
            thread: ThreadFields {
                id: thread.offset("procid")?,
                scheduler: thread.offset("g0")?,
                signal_handler: thread.offset("gsignal")?,
                vdso_sp: thread.offset("vdsoSP")?,
                vdso_pc: thread.offset("vdsoPC")?,
                goroutine: thread.offset("curg")?,
                processor: thread.offset("p")?,
            },
            wait: WaitFields {
                // Since Go 1.26 the collector may hide the pointer, and then only this copy is left.
                channel: wait.offset("c.maybeTraceablePtr.vu").or_else(|| wait.offset("c"))?,
                next: wait.offset("waitlink")?,
            },
            deferral: DeferralFields { function: deferral.offset("fn")?, next: deferral.offset("link")? },
            span: SpanFields {
                class: span.offset("spanclass")?,
                specials: span.offset("specials")?,
                large_type: span.offset("largeType"),
            },
            special: SpecialFields {
                next: special.offset("next")?,
                offset,
                offset_bytes,
                kind: special.offset("kind")?,
                size: types.get(special.id, image).size,
            },
            module: ModuleFields {
                sections: [
                    module.section("data")?,
                    module.section("bss")?,
                    module.section("noptrdata")?,
                    module.section("noptrbss")?,
                ],
                next: module.offset("next")?,
            },
        })
    }
}
