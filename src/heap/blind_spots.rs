//! What a finished profile could not see. One that misses what the user asked for must not pass for a small one.

use super::entry_points::Policy;
use super::profiler::Profiler;

impl Profiler {
    /// Returns a warning for each blind spot in the profile of `program`.
    pub fn blind_spots(&self, program: &str) -> Vec<String> {
        let mut warnings = Vec::new();
        if !self.counts_blocks() {
            return warnings;
        }
        for family in &self.entry_points.unseen {
            warnings.push(format!(
                "{}'s own entry points were not seen; drop --allocator=replace",
                family.name()
            ));
        }
        if let Some(path) = self.entry_points.nameless_allocator {
            warnings.push(format!(
                "{} has a malloc of its own but no symbols, so we see no other way into its allocator; \
                 if it has one, keep its symbols or give --debug-dir",
                path.display()
            ));
        }
        for custom in &self.settings.allocators.custom {
            if !self.entry_points.custom_found.contains(&custom.name) {
                warnings.push(format!(
                    "{program} has no function {}; check the name, and that it is neither inlined nor stripped",
                    custom.name
                ));
            }
        }
        let books = self.books.borrow();
        let is_empty = books.allocators.is_empty() && books.profile.peak().totals.heap == 0;
        // A runtime's own warning says more.
        if is_empty && self.runtimes.blind_spots().is_empty() {
            warnings.push(format!("{program} {}", self.why_empty()));
        }
        warnings
    }

    /// Continues a sentence that starts with the program's name.
    fn why_empty(&self) -> String {
        if self.entry_points.is_static && self.settings.allocators.policy == Policy::Replace {
            return "is static, so its allocator cannot be replaced; \
                    drop --allocator=replace, or use --pages-as-heap=resident"
                .to_owned();
        }
        match self.runtimes.hints().first() {
            Some(hint) => format!("has no malloc that we can see, so its profile is empty. {hint}"),
            None => "has no allocator that we know by name, as when it is static and stripped; \
                     so its profile is empty: use --pages-as-heap=resident"
                .to_owned(),
        }
    }
}
