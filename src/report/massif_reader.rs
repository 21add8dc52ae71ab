//! Turns a massif.out, ours or Valgrind's, into the reports' model. `input` calls this.
//!
//! This is the only place where a frame's label is taken apart.

use std::iter::Peekable;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::model::{Detail, Moment, StoredProfile};
use super::tree::TreeNode;
use crate::naming::frame::{BELOW_THRESHOLD, FrameFacts, FramePlace, ReportFrame};
use crate::naming::library::{looks_like_python_library, looks_like_system_library};
use crate::profile::json::SIZE_LIMIT;
use crate::profile::{DEEPEST_TREE, FrameKind, Totals};

/// The address of a frame that is no machine code.
const NO_ADDRESS: &str = "0x0";

enum Damage {
    /// The file ends too early.
    Truncated,
    At {
        line: usize,
        expected: &'static str,
    },
}

struct MassifReader<'a, Lines: Iterator> {
    /// Each line that matters, with its number.
    lines: Peekable<Lines>,
    frames_by_label: FxHashMap<&'a str, Rc<ReportFrame>>,
    /// Copies of those frames that are library code only in certain stacks.
    library_copies: FxHashMap<*const ReportFrame, Rc<ReportFrame>>,
    profile: StoredProfile,
}

/// An error reads on from the file's name.
pub fn read(name: &str, text: &str) -> Result<StoredProfile, String> {
    let (whole, broken_off) = split_off_broken_line(text);
    let numbered = (1..).zip(whole.lines().map(|line| line.trim_end_matches('\r')));
    let lines = numbered.filter(|(_, line)| !line.trim_start().is_empty() && !line.starts_with('#'));
    let mut reader = MassifReader {
        lines: lines.peekable(),
        frames_by_label: FxHashMap::default(),
        library_copies: FxHashMap::default(),
        profile: StoredProfile {
            name: name.to_owned(),
            warning: None,
            descriptions: Vec::new(),
            command: String::new(),
            time_unit: String::new(),
            frames: Vec::new(),
            has_full_names: false,
            snapshots: Vec::new(),
            run: None,
        },
    };
    let is_cut_short = match reader.file() {
        Ok(()) => !broken_off.trim().is_empty(),
        Err(Damage::Truncated) => true,
        Err(Damage::At { line, expected }) => {
            return Err(format!(
                "is damaged or is no profile: line {line} should be {expected}; profile the program again"
            ));
        }
    };
    let mut profile = reader.profile;
    profile.frames =
        reader.frames_by_label.into_values().chain(reader.library_copies.into_values()).collect();
    let count = profile.snapshots.len();
    if count == 0 {
        return Err("ends before its first snapshot does; copy it again".to_owned());
    }
    if is_cut_short {
        profile.warning =
            Some(format!("{name} is cut short, so only its {count} complete snapshots are used"));
    }
    Ok(profile)
}

/// A last line without its newline may have lost digits, unless it ends as a label or `heap_tree=empty` does.
fn split_off_broken_line(text: &str) -> (&str, &str) {
    match text.rsplit_once('\n') {
        Some((whole, last)) if !last.trim_end().ends_with([')', 'y']) => (whole, last),
        _ => (text, ""),
    }
}

impl<'a, Lines: Iterator<Item = (usize, &'a str)>> MassifReader<'a, Lines> {
    /// Parses the rest of the next line, which must start as `pattern` does before its ellipsis.
    fn value<T>(
        &mut self,
        pattern: &'static str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, Damage> {
        let (line, text) = self.lines.next().ok_or(Damage::Truncated)?;
        let value = text.strip_prefix(pattern.trim_end_matches('…')).and_then(parse);
        value.ok_or(Damage::At { line, expected: pattern })
    }

    fn number(&mut self, pattern: &'static str) -> Result<u64, Damage> {
        self.value(pattern, |text| text.trim().parse().ok().filter(|&number| number < SIZE_LIMIT))
    }

    fn word(&mut self, pattern: &'static str, choices: [&'static str; 3]) -> Result<&'static str, Damage> {
        self.value(pattern, |text| choices.into_iter().find(|&choice| choice == text.trim()))
    }

    fn file(&mut self) -> Result<(), Damage> {
        while let Some((_, line)) = self.lines.next_if(|(_, line)| line.starts_with("desc:")) {
            self.profile.descriptions.push(line["desc:".len()..].to_owned());
        }
        self.profile.command = self.value("cmd:…", Some)?.trim_start().to_owned();
        self.profile.time_unit = self.word("time_unit:…", ["i", "ms", "B"])?.to_owned();
        while self.lines.peek().is_some() {
            let snapshot = self.snapshot()?;
            self.profile.snapshots.push(snapshot);
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Result<Moment, Damage> {
        self.number("snapshot=…")?;
        let time = self.number("time=…")?;
        let totals = Totals {
            heap: self.number("mem_heap_B=…")?,
            extra: self.number("mem_heap_extra_B=…")?,
            stacks: self.number("mem_stacks_B=…")?,
        };
        let kind = self.word("heap_tree=…", ["empty", "detailed", "peak"])?;
        let detail = if kind == "empty" { Detail::Absent } else { Detail::Tree(self.tree()?) };
        Ok(Moment { time, totals, is_peak: kind == "peak", detail })
    }

    fn tree(&mut self) -> Result<Vec<TreeNode>, Damage> {
        let mut tree = Vec::new();
        // For each level down to the present one, this has the number of nodes that are still to come.
        let mut awaited = vec![1_u32];
        while let Some(siblings) = awaited.last_mut() {
            *siblings -= 1;
            let (line, text) = self.lines.next().ok_or(Damage::Truncated)?;
            let Some((children, bytes, label)) = parse_node(text) else {
                return Err(Damage::At { line, expected: "a tree node, nCHILDREN: BYTES TEXT" });
            };
            if awaited.len() > DEEPEST_TREE {
                return Err(Damage::At { line, expected: "at most 10,000 levels deep" });
            }
            let frame = self.frames_by_label.entry(label).or_insert_with(|| Rc::new(parse_label(label)));
            tree.push(TreeNode { bytes, frame: frame.clone(), depth: awaited.len() - 1 });
            awaited.push(children);
            while awaited.last() == Some(&0) {
                awaited.pop();
            }
        }
        self.mark_inlined_library_code(&mut tree);
        self.mark_interpreter(&mut tree);
        tree.shrink_to_fit();
        Ok(tree)
    }

    /// massif.out gives an inlined function only a bare name. It is the user's if it is in the real one's file.
    fn mark_inlined_library_code(&mut self, tree: &mut [TreeNode]) {
        for index in 1..tree.len() {
            let frame = &tree[index].frame;
            if frame.is_library || frame.kind != FrameKind::Code {
                continue;
            }
            let real = real_function(&tree[index..]);
            if real.is_library || file_of(real) != file_of(frame) {
                self.mark_as_library(&mut tree[index]);
            }
        }
    }

    /// A label does not say whose machine code it is. What Python code calls is taken for the interpreter or a
    /// package, so that the Python line is the holder.
    fn mark_interpreter(&mut self, tree: &mut [TreeNode]) {
        // Going backwards, this says for each depth whether a node there has led to Python since its parent's level.
        let mut leads_to_python = Vec::new();
        for node in tree.iter_mut().rev() {
            leads_to_python.resize(node.depth + 2, false);
            let is_called_by_python = std::mem::take(&mut leads_to_python[node.depth + 1]);
            if is_called_by_python && node.frame.kind == FrameKind::Code && !node.frame.is_library {
                self.mark_as_library(node);
            }
            leads_to_python[node.depth] |= is_called_by_python || node.frame.kind == FrameKind::Python;
        }
    }

    fn mark_as_library(&mut self, node: &mut TreeNode) {
        let copy = self.library_copies.entry(Rc::as_ptr(&node.frame)).or_insert_with(|| {
            let mut copy = ReportFrame::clone(&node.frame);
            copy.is_library = true;
            Rc::new(copy)
        });
        node.frame = copy.clone();
    }
}

/// The function that the first of these nodes was inlined into, or else that node's own.
fn real_function(nodes: &[TreeNode]) -> &ReportFrame {
    let first = &nodes[0];
    let mut real = first;
    for caller in &nodes[1..] {
        // Inlined calls share their address. So does a recursive call, which repeats the label.
        let is_same_code = caller.depth > real.depth
            && caller.frame.address == first.frame.address
            && !Rc::ptr_eq(&caller.frame, &first.frame);
        if !is_same_code {
            break;
        }
        real = caller;
    }
    &real.frame
}

fn file_of(frame: &ReportFrame) -> Option<&str> {
    match frame.place() {
        FramePlace::Line(file, _) => Some(file),
        FramePlace::Object(_) | FramePlace::Unknown => None,
    }
}

/// Splits `nCHILDREN: BYTES LABEL`.
fn parse_node(line: &str) -> Option<(u32, u64, &str)> {
    let (children, rest) = line.trim_ascii_start().strip_prefix('n')?.split_once(':')?;
    let (bytes, label) = rest.trim_ascii_start().split_once(' ')?;
    Some((children.parse().ok()?, bytes.parse().ok()?, label.trim_end()))
}

/// Nothing is lost: [`ReportFrame::massif_label`] gives the same label back.
fn parse_label(label: &str) -> ReportFrame {
    let (address, call) = match label.split_once(": ") {
        Some((address, call)) if label.starts_with("0x") => (Some(address), call),
        _ => (None, label),
    };
    for kind in [FrameKind::Process, FrameKind::Thread] {
        if let Some(name) = call.strip_prefix(kind.label_prefix()) {
            return ReportFrame::new(FrameFacts {
                kind,
                address,
                symbol: Some(name),
                ..FrameFacts::default()
            });
        }
    }
    if address.is_none() {
        // It is the root, which is in no stack, or a collapsed leaf.
        return ReportFrame::stand_in(BELOW_THRESHOLD, label, true);
    }
    let facts = parse_placed_call(call).unwrap_or(FrameFacts { symbol: Some(call), ..FrameFacts::default() });
    if let (Some(NO_ADDRESS), Some((file, _))) = (address, facts.file_and_line) {
        let is_library = looks_like_python_library(file);
        return ReportFrame::new(FrameFacts { kind: FrameKind::Python, address, is_library, ..facts });
    }
    ReportFrame::new(FrameFacts { address, ..facts })
}

/// Splits `FUNCTION (in OBJECT)` or `FUNCTION (FILE:LINE)`.
fn parse_placed_call(call: &str) -> Option<FrameFacts<'_>> {
    let (symbol, place) = split_off_place(call.strip_suffix(')')?)?;
    let facts = FrameFacts { symbol: Some(symbol), ..FrameFacts::default() };
    if let Some(object) = place.strip_prefix("in ") {
        return Some(FrameFacts {
            object: Some(object),
            is_library: looks_like_system_library(object),
            ..facts
        });
    }
    let (file, digits) = place.rsplit_once(':')?;
    let line = digits.parse().ok().filter(|line: &u64| line.to_string() == digits)?;
    Some(FrameFacts { file_and_line: Some((file, line)), ..facts })
}

/// Both a C++ name and a path can hold ` (`. The place starts at the last one that is outside all parentheses.
fn split_off_place(call: &str) -> Option<(&str, &str)> {
    if let Some(start) = call.find(" (in /") {
        return Some((&call[..start], &call[start + " (".len()..]));
    }
    let mut depth = 0_usize;
    let mut parts = None;
    for (index, byte) in call.bytes().enumerate() {
        match byte {
            b'(' => {
                if depth == 0
                    && let Some(symbol) = call[..index].strip_suffix(' ')
                {
                    parts = Some((symbol, &call[index + 1..]));
                }
                depth += 1;
            }
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::tests::Numbered;
    use crate::profile::{Block, FrameId, Header, LiveProfile, ProgramTime, Settings, TimeUnit};

    #[test]
    fn parentheses_in_names_and_paths_do_not_move_the_place() {
        for (call, name, place) in [
            ("f(int (*)(int)) (a.c:3)", "f(int (*)(int))", "a.c:3"),
            ("void (anonymous namespace)::f<int>() (a.c:3)", "void (anonymous namespace)::f<int>()", "a.c:3"),
            ("f (app (copy)/a.c:3)", "f", "app (copy)/a.c:3"),
            ("f (in /opt/a) (b/app)", "f", "in /opt/a) (b/app"),
            ("f(void (*)(int))", "f(void (*)(int))", ""),
        ] {
            let label = format!("0x1: {call}");
            let frame = parse_label(&label);
            assert_eq!((&*frame.name, frame.place().to_string().as_str()), (name, place));
            assert_eq!(frame.massif_label().to_string(), label);
        }
    }

    /// Random stacks of up to six frames, allocated and freed at random.
    #[test]
    fn trees_add_up_and_read_back_as_they_were_written() {
        let settings = Settings { time_unit: TimeUnit::Bytes, detailed_frequency: 1, ..Settings::default() };
        for (seed, threshold) in (0..40).zip([0.0, 1.0, 20.0].into_iter().cycle()) {
            let mut profile = LiveProfile::new(Settings { threshold, ..settings.clone() });
            let mut live = Vec::new();
            let mut random = emumassif_syscalls::Random::new(seed);
            for _ in 0..400 {
                let stack: Vec<_> =
                    (0..=random.draw() % 6).map(|_| FrameId(random.draw() as u32 % 4)).collect();
                let requested = random.draw() >> (20 + random.draw() % 44);
                live.push(Block { site: profile.tree.intern(&stack), requested, usable: requested + 5 });
                profile.allocate(ProgramTime::default(), live[live.len() - 1]);
                let index = random.draw() as usize % 300;
                if index < live.len() {
                    profile.release(ProgramTime::default(), live.swap_remove(index));
                }
            }
            let mut file = Vec::new();
            let header = Header { options: &[], command: "prog" };
            profile.write_massif(&mut file, &header, profile.snapshots(), &Numbered).unwrap();
            let read = crate::report::input::parse("written", &file).unwrap();
            assert_eq!(read.snapshots.len(), profile.snapshots().len());
            for (read_back, written) in read.snapshots.iter().zip(profile.snapshots()) {
                assert_eq!(
                    (read_back.time, read_back.totals, read_back.is_peak),
                    (written.time, written.totals, written.is_peak)
                );
                // A node smaller than its children would make this sum too large.
                let held: u64 = read_back.stacks().map(|stack| stack.bytes).sum();
                assert_eq!((read_back.tree()[0].bytes, held), (written.totals.heap, written.totals.heap));
            }
        }
    }
}
