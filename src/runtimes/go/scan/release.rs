//! What differs between Go's releases, and is stated by no type.

use crate::symbols::GoBuild;

#[derive(Clone, Copy)]
pub struct Release {
    /// The Green Tea collector keeps marks at the end of a span, after its pointer bits.
    pub has_marks_in_spans: bool,
    /// A large type's pointer mask is made when the collector first needs it.
    pub has_lazy_masks: bool,
    /// This is `_KindSpecialFinalizer`.
    pub finalizer_kind: u8,
}

impl Release {
    /// `number` is the 19 of Go 1.19.
    pub fn new(number: u32, build: &GoBuild) -> Self {
        let has = |experiment| build.experiments().any(|name| name == experiment);
        Self {
            has_marks_in_spans: has("greenteagc") || (number >= 26 && !has("nogreenteagc")),
            has_lazy_masks: number >= 24,
            finalizer_kind: if number >= 25 { 2 } else { 1 },
        }
    }
}
