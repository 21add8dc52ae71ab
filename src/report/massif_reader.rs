//! Reads the largest tree out of a massif.out, ours or Valgrind's.

use super::input::{Function, Holding};

/// One line of a tree.
struct Node<'a> {
    depth: usize,
    children: usize,
    bytes: u64,
    /// `None` for the root and for collapsed leaves.
    address: Option<&'a str>,
    label: &'a str,
}

impl<'a> Node<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let text = line.trim_start_matches(' ');
        let (children, rest) = text.strip_prefix('n')?.split_once(": ")?;
        let (bytes, label) = rest.split_once(' ')?;
        let (address, label) = label
            .split_once(": ")
            .filter(|_| label.starts_with("0x"))
            .map_or((None, label), |(address, label)| (Some(address), label));
        Some(Self {
            depth: line.len() - text.len(),
            children: children.parse().ok()?,
            bytes: bytes.parse().ok()?,
            address,
            label,
        })
    }

    fn function(&self) -> Function {
        let (name, place) =
            self.label.rsplit_once(" (").filter(|_| self.label.ends_with(')')).unwrap_or((self.label, ""));
        let object = place.strip_prefix("in ").map(|object| object.trim_end_matches(')'));
        match self.address {
            Some(_) => Function::new(
                Some(name).filter(|&name| name != "???"),
                object,
                object.is_some_and(|path| path.starts_with("/usr/lib")),
            ),
            None => Function::new(Some("(below the threshold)"), None, true),
        }
    }
}

/// The stacks of the peak snapshot, or else of the largest detailed one. An error reads on from the file's name.
pub(super) fn peak(text: &str) -> Result<Vec<Holding>, String> {
    const KEYS: [&str; 9] = [
        "desc:",
        "cmd:",
        "time_unit:",
        "#",
        "snapshot=",
        "time=",
        "mem_heap_B=",
        "mem_heap_extra_B=",
        "mem_stacks_B=",
    ];
    let mut trees: Vec<(bool, Vec<Node>)> = Vec::new();
    // For each open node, the children that are still to come.
    let mut expected: Vec<usize> = Vec::new();
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        let damaged = || {
            format!(
                "is damaged or is no Massif profile: line {number} is not what the format has there; profile the program again"
            )
        };
        while expected.pop_if(|left| *left == 0).is_some() {}
        if let (Some(left), Some((_, nodes))) = (expected.len().checked_sub(1), trees.last_mut()) {
            let node = Node::parse(line).filter(|node| node.depth == left).ok_or_else(damaged)?;
            expected[left] -= 1;
            expected.push(node.children);
            nodes.push(node);
        } else if let Some(kind @ ("peak" | "detailed")) = line.trim_end().strip_prefix("heap_tree=") {
            trees.push((kind == "peak", Vec::new()));
            expected.push(1);
        } else if line.trim_end() != "heap_tree=empty" && !KEYS.iter().any(|key| line.starts_with(key)) {
            return Err(damaged());
        }
    }
    if expected.iter().any(|&left| left > 0) {
        return Err("ends in the middle of a tree; copy it again, or profile the program again".to_owned());
    }
    let largest =
        trees.into_iter().max_by_key(|(is_peak, nodes)| (*is_peak, nodes.first().map(|root| root.bytes)));
    Ok(holdings(
        &largest.ok_or("has no detailed snapshot; profile the program again with --detailed-freq=1")?.1,
    ))
}

/// A node holds whatever its children do not.
fn holdings(nodes: &[Node]) -> Vec<Holding> {
    let (mut holdings, mut path): (Vec<Holding>, Vec<usize>) = (Vec::new(), Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        path.truncate(node.depth);
        let mut stack = Vec::new();
        if let Some(&parent) = path.last() {
            holdings[parent].bytes = holdings[parent].bytes.saturating_sub(node.bytes);
            stack.clone_from(&holdings[parent].stack);
            // The file gives inlined functions no more than a bare name, so they go with the real one.
            let real = nodes[index..]
                .iter()
                .take_while(|next| next.address == node.address && next.depth >= node.depth)
                .last();
            let mut function = node.function();
            function.is_library |= real.is_some_and(|real| real.function().is_library);
            stack.push(function);
        }
        path.push(index);
        holdings.push(Holding { stack, bytes: node.bytes });
    }
    holdings.retain(|holding| holding.bytes > 0);
    holdings
}
