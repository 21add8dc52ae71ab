//! The options that are about resident memory, which is the program's own only if its own allocator runs.

use super::Options;
use crate::heap::Policy;
use crate::profile::Measure;

impl Options {
    /// Call this once the measure is settled.
    pub(super) fn reconcile_resident(&mut self) -> Result<(), String> {
        if self.profile.explains_resident {
            if self.profile.measure != Measure::Blocks {
                return Err("--explain-resident needs heap blocks; drop it, or --pages-as-heap and --heap=no".to_owned());
            }
            if self.allocators.policy == Policy::Replace {
                return Err("--explain-resident runs the program's own allocator; drop --allocator=replace".to_owned());
            }
        }
        let needs_real_allocator = self.profile.explains_resident || self.memory_limit.is_some();
        if needs_real_allocator && self.allocators.policy == Policy::Auto {
            self.allocators.policy = Policy::Observe;
        }
        Ok(())
    }

    /// Whether the profiler must hear of each page that becomes resident, and of each that goes.
    pub fn follows_pages(&self) -> bool {
        self.profile.measure == Measure::ResidentPages || self.profile.explains_resident
    }
}
