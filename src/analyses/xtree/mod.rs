//! `--xtree-memory`: bytes and blocks by whole call stack. It has a file of its own, which the session has written.

mod tree;

pub use tree::{XTree, XTreeKind};

use crate::heap::events::{Analysis, BlockChange, Context, Interests, ProcessEvent, ProcessHeap};

impl Analysis for XTree {
    fn interests(&self) -> Interests {
        Interests::BLOCKS
    }

    fn duplicate(&self) -> Box<dyn Analysis> {
        Box::new(self.clone())
    }

    fn block_changed(&mut self, change: &BlockChange, context: &Context) {
        if change.is_nested {
            return;
        }
        // Only a full xtree says where blocks were freed.
        let needs_site = change.new.is_some() || self.kind == XTreeKind::Full;
        let site =
            if needs_site { context.long_site(change.from, change.memory, &mut self.tree) } else { None };
        if let Some(old) = change.released() {
            self.release(old.id, site);
        }
        if let (Some(new), Some(site)) = (change.new, site) {
            self.allocate(new.id, new.block.requested, site);
        }
    }

    fn process_changed(&mut self, event: ProcessEvent, _: &dyn ProcessHeap, _: &Context) {
        if let ProcessEvent::Gone(released) = event {
            for old in released {
                self.release(old.id, None);
            }
        }
    }
}
