//! The figures of an xtree, and its file in Callgrind's format or in Massif's.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::heap::BlockId;
use crate::profile::{
    CallTree, FrameId, FrameNames, Header, ProgramTime, SiteId, TimeUnit, Totals, TreeWriter, one_line,
    write_figures,
};

/// The name and the meaning of each event. They come in pairs, of bytes and then blocks.
const EVENTS: [(&str, &str); 6] = [
    ("curB", "currently allocated Bytes"),
    ("curBk", "currently allocated Blocks"),
    ("totB", "total allocated Bytes"),
    ("totBk", "total allocated Blocks"),
    ("totFdB", "total Freed Bytes"),
    ("totFdBk", "total Freed Blocks"),
];

#[derive(Clone, Copy)]
enum EventPair {
    Current,
    Allocated,
    Freed,
}

/// The value is how many of the events it reports.
#[derive(Clone, Copy, PartialEq)]
pub enum XTreeKind {
    Live = 2,
    Full = 6,
}

#[derive(Clone)]
pub struct XTree {
    pub kind: XTreeKind,
    pub tree: CallTree,
    figures: Vec<[u64; EVENTS.len()]>,
    /// Who allocated each block, and its size.
    live: FxHashMap<BlockId, (SiteId, u64)>,
}

impl XTree {
    pub fn new(kind: XTreeKind) -> Self {
        Self { kind, tree: CallTree::new(), figures: Vec::new(), live: FxHashMap::default() }
    }

    /// The bytes and the blocks of one pair of events.
    fn pair(&mut self, site: SiteId, pair: EventPair) -> &mut [u64; 2] {
        self.figures.resize(self.tree.node_count(), [0; EVENTS.len()]);
        let (pairs, _) = self.figures[site.index()].as_chunks_mut();
        &mut pairs[pair as usize]
    }

    fn add(&mut self, site: SiteId, pair: EventPair, size: u64) {
        let [bytes, blocks] = self.pair(site, pair);
        *bytes = bytes.wrapping_add(size);
        *blocks += 1;
    }

    pub(super) fn allocate(&mut self, id: BlockId, size: u64, site: SiteId) {
        self.add(site, EventPair::Current, size);
        self.add(site, EventPair::Allocated, size);
        self.live.insert(id, (site, size));
    }

    /// A free is charged to the stack that frees, if that is wanted.
    pub(super) fn release(&mut self, id: BlockId, by: Option<SiteId>) {
        let Some((site, size)) = self.live.remove(&id) else { return };
        let [bytes, blocks] = self.pair(site, EventPair::Current);
        *bytes = bytes.wrapping_sub(size);
        *blocks -= 1;
        if let Some(by) = by {
            self.add(by, EventPair::Freed, size);
        }
    }

    fn column(&self, event: usize) -> impl Iterator<Item = u64> {
        self.tree.sites().map(move |site| self.figures.get(site.index()).map_or(0, |figures| figures[event]))
    }

    /// Writes one detailed snapshot per event.
    pub fn write_massif(
        &self,
        out: &mut dyn Write,
        command: &str,
        now: ProgramTime,
        names: &dyn FrameNames,
    ) -> io::Result<()> {
        Header { options: &["xtree.produce_report".to_owned()], command }
            .write(out, TimeUnit::Milliseconds)?;
        let mut trees = TreeWriter::new(&self.tree, names, 0.0);
        for (event, (name, meaning)) in EVENTS[..self.kind as usize].iter().enumerate() {
            let totals = Totals { heap: self.column(event).sum(), ..Totals::default() };
            write_figures(out, event, now.milliseconds(), totals, "detailed")?;
            let cut_off = if totals.heap == 0 { 1 } else { 0 };
            trees.write(out, &format!("{name} : {meaning}"), self.column(event), cut_off)?;
        }
        Ok(())
    }

    pub fn write_callgrind(
        &self,
        out: &mut dyn Write,
        pid: i32,
        command: &str,
        compresses: bool,
        names: &dyn FrameNames,
    ) -> io::Result<()> {
        let events = &EVENTS[..self.kind as usize];
        writeln!(out, "# callgrind format\nversion: 1\ncreator: xtree-1")?;
        writeln!(out, "pid: {pid}\ncmd: {}\n\npositions: line", one_line(command))?;
        for (name, meaning) in events {
            writeln!(out, "event: {name} : {meaning}")?;
        }
        let event_names: String = events.iter().map(|(name, _)| format!(" {name} ")).collect();
        writeln!(out, "events:{event_names}")?;

        let mut stacks = CallgrindStacks::new(compresses, names);
        for (site, figures) in self.tree.sites().zip(&self.figures) {
            let figures = &figures[..events.len()];
            if figures.iter().any(|&figure| figure > 0) {
                stacks.write(out, self.tree.inwards(site), &joined(figures))?;
            }
        }
        let totals: Vec<u64> = (0..events.len()).map(|event| self.column(event).sum()).collect();
        writeln!(out, "totals: {}", joined(&totals))
    }
}

fn joined(figures: &[u64]) -> String {
    figures.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}

/// Writes stacks as Callgrind's chains of calls. A large report has millions of lines for a few frames, so each
/// frame's text is made once.
struct CallgrindStacks<'a> {
    names: &'a dyn FrameNames,
    files: Numbering,
    functions: Numbering,
    frames: FxHashMap<FrameId, FrameText>,
}

struct FrameText {
    /// The lines with which it is called.
    as_callee: String,
    /// The lines that start its own entry.
    heading: String,
    line: String,
}

impl<'a> CallgrindStacks<'a> {
    fn new(compresses: bool, names: &'a dyn FrameNames) -> Self {
        let numbering = || Numbering(compresses.then(FxHashMap::default));
        Self { names, files: numbering(), functions: numbering(), frames: FxHashMap::default() }
    }

    fn text_of(&mut self, frame: FrameId, has_caller: bool) -> FrameText {
        let position = self.names.position(frame);
        let (file, line) = position.file_and_line.unwrap_or(("UnknownFile???".to_owned(), 0));
        let function = position.function.unwrap_or("UnknownFn???".to_owned());
        let mut as_callee = String::new();
        if has_caller {
            let (file, function) = (self.files.name(&file), self.functions.name(&function));
            as_callee = format!("cfi={file}\ncfn={function}\ncalls=0 {line}\n");
        }
        let heading = format!("fl={}\nfn={}\n", self.files.name(&file), self.functions.name(&function));
        FrameText { as_callee, heading, line: line.to_string() }
    }

    /// `stack` starts with the outermost frame.
    fn write(
        &mut self,
        out: &mut dyn Write,
        stack: impl Iterator<Item = FrameId>,
        figures: &str,
    ) -> io::Result<()> {
        let mut written = String::new();
        let mut caller_line = String::new();
        for frame in stack {
            let has_caller = !caller_line.is_empty();
            // Only a frame's first text may spell its names out.
            let first = (!self.frames.contains_key(&frame)).then(|| self.text_of(frame, has_caller));
            if first.is_some() {
                let later = self.text_of(frame, true);
                self.frames.insert(frame, later);
            }
            let text = first.as_ref().unwrap_or_else(|| &self.frames[&frame]);
            if has_caller {
                written.extend([&caller_line, "\n", &text.as_callee, &caller_line, " ", figures, "\n"]);
            }
            written += &text.heading;
            caller_line.clone_from(&text.line);
        }
        let line = if caller_line.is_empty() { "0" } else { &caller_line };
        writeln!(out, "{written}{line} {figures}\n")
    }
}

/// Callgrind's name compression: a name is spelled out with a number once, and is that number afterwards.
struct Numbering(Option<FxHashMap<String, usize>>);

impl Numbering {
    fn name(&mut self, name: &str) -> String {
        let Some(numbers) = &mut self.0 else { return one_line(name).into_owned() };
        if let Some(number) = numbers.get(name) {
            return format!("({number})");
        }
        numbers.insert(name.to_owned(), numbers.len() + 1);
        format!("({}) {}", numbers.len(), one_line(name))
    }
}
