//! Reads a massif.out, ours or Valgrind's.

use rustc_hash::FxHashMap;

use super::timeline::{Label, Node, Snapshot, Timeline};
use crate::profile::{DEEPEST_TREE, Totals};

/// No process has more, and sums of three cannot overflow.
const MOST_BYTES: u64 = 1 << 62;

enum Fault {
    /// The file ends too early.
    Truncated,
    /// A line's number, and what should be there.
    At(usize, &'static str),
}

struct Reader<'a, Lines: Iterator> {
    lines: std::iter::Peekable<Lines>,
    label_ids: FxHashMap<&'a str, u32>,
    timeline: Timeline,
}

/// Also says whether the file was cut short. An error reads on from the file's name.
pub(super) fn read(text: &str) -> Result<(Timeline, bool), String> {
    // A last line without its end may have lost digits.
    let (whole, _) = text
        .rsplit_once('\n')
        .filter(|(_, last)| !last.trim_end().ends_with([')', 'y']))
        .unwrap_or((text, ""));
    let lines = (1..).zip(whole.lines().map(|line| line.trim_end_matches('\r')));
    let lines = lines.filter(|(_, line)| !line.trim_start().is_empty() && !line.starts_with('#'));
    let mut reader =
        Reader { lines: lines.peekable(), label_ids: FxHashMap::default(), timeline: Timeline::default() };
    match reader.file() {
        Err(Fault::At(line, expected)) => Err(format!(
            "is damaged or is no profile: line {line} should be {expected}; profile the program again"
        )),
        _ if reader.timeline.snapshots.is_empty() => {
            Err("ends before its first snapshot does; copy it again".to_owned())
        }
        result => Ok((reader.timeline, result.is_err() || !text[whole.len()..].trim().is_empty())),
    }
}

impl<'a, Lines: Iterator<Item = (usize, &'a str)>> Reader<'a, Lines> {
    /// The next line, which must start with `key`.
    fn value<T>(&mut self, key: &'static str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<T, Fault> {
        let (number, line) = self.lines.next().ok_or(Fault::Truncated)?;
        line.strip_prefix(key.trim_end_matches('…')).and_then(parse).ok_or(Fault::At(number, key))
    }

    fn number(&mut self, key: &'static str) -> Result<u64, Fault> {
        self.value(key, |text| text.trim().parse().ok().filter(|&number| number < MOST_BYTES))
    }

    fn file(&mut self) -> Result<(), Fault> {
        while let Some((_, line)) = self.lines.next_if(|(_, line)| line.starts_with("desc:")) {
            self.timeline.descriptions.push(line["desc:".len()..].to_owned());
        }
        self.timeline.command = self.value("cmd:…", |text| Some(text.trim_start().to_owned()))?;
        self.timeline.time_unit = self.value("time_unit:…", |text| {
            ["i", "ms", "B"].contains(&text.trim()).then(|| text.trim().to_owned())
        })?;
        while self.lines.peek().is_some() {
            self.number("snapshot=…")?;
            let time = self.number("time=…")?;
            let totals = Totals {
                heap: self.number("mem_heap_B=…")?,
                extra: self.number("mem_heap_extra_B=…")?,
                stacks: self.number("mem_stacks_B=…")?,
            };
            let kind = self.value("heap_tree=…", |text| {
                ["empty", "detailed", "peak"].into_iter().find(|&kind| kind == text.trim())
            })?;
            let tree = if kind == "empty" { Vec::new() } else { self.tree()? };
            self.timeline.snapshots.push(Snapshot { time, totals, is_peak: kind == "peak", tree });
        }
        Ok(())
    }

    fn tree(&mut self) -> Result<Vec<Node>, Fault> {
        // For each open node, the children that are still to come.
        let (mut tree, mut expected) = (Vec::new(), vec![1_u32]);
        while let Some(left) = expected.last_mut() {
            *left -= 1;
            let (number, line) = self.lines.next().ok_or(Fault::Truncated)?;
            let (children, bytes, text) =
                parse_node(line).ok_or(Fault::At(number, "a tree node, nCHILDREN: BYTES TEXT"))?;
            if expected.len() > DEEPEST_TREE {
                return Err(Fault::At(number, "at most 10,000 levels deep"));
            }
            let labels = &mut self.timeline.labels;
            let label = *self.label_ids.entry(text).or_insert_with(|| {
                labels.push(Label::new(text, None));
                labels.len() as u32 - 1
            });
            tree.push(Node { bytes, label, depth: expected.len() as u32 - 1 });
            expected.push(children);
            while expected.pop_if(|left| *left == 0).is_some() {}
        }
        tree.shrink_to_fit();
        Ok(tree)
    }
}

fn parse_node(line: &str) -> Option<(u32, u64, &str)> {
    let (children, rest) = line.trim_ascii_start().strip_prefix('n')?.split_once(':')?;
    let (bytes, text) = rest.trim_ascii_start().split_once(' ')?;
    Some((children.parse().ok()?, bytes.parse().ok()?, text))
}
