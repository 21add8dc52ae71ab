//! Stands in for a runtime whose records we cannot read. Its garbage would look lost, so every block is called held.

use emumassif_syscalls::Addr;

use super::GARBAGE;
use super::types::step;
use crate::heap::graph::Graph;
use crate::heap::graph::objects::{Aim, Entry, Garbage, Hold, Item, Objects, Root, Step, Target};

const UNKNOWN: &str = "(unknown, since we cannot read this Go runtime's records)";

pub struct Unread;

impl Objects for Unread {
    fn manages(&self, _: usize) -> bool {
        false
    }

    fn aim_of(&self, _: &Graph, _: usize, _: Addr) -> Aim {
        Aim::Nothing
    }

    fn roots(&self, graph: &Graph) -> Vec<Vec<Root>> {
        let name = step(UNKNOWN, None);
        let root = |address| Root {
            steps: vec![name.clone()],
            target: Target { entry: Entry::untyped(address), hold: Hold::Sure, is_leaf: true, length: None },
        };
        vec![graph.blocks.iter().map(|live| root(live.address)).collect()]
    }

    fn references(&self, _: &Graph, _: usize, _: Entry, _: &mut dyn FnMut(&[Step], Target)) {}

    fn item(&self, _: &Graph, _: usize, _: Entry) -> Option<Item> {
        None
    }

    fn garbage(&self, _: &Graph, _: &[bool]) -> Garbage {
        Garbage { row_name: GARBAGE, blocks: Vec::new(), frees_others: false }
    }
}
