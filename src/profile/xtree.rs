//! `--xtree-memory`: bytes and blocks by whole call stack, in Callgrind's format or in Massif's.
//!
//! The heap profiler enters each block beside the profile, and the session has the report written.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::massif_file::{TreeWriter, write_figures};
use super::{CallTree, FrameNames, FramePosition, Header, ProgramTime, SiteId, TimeUnit, Totals, one_line};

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
    /// Who allocated the block at each address, and its size. A pool's first block may share the pool's address.
    live: FxHashMap<u64, Vec<(SiteId, u64)>>,
}

impl XTree {
    pub fn new(kind: XTreeKind) -> Self {
        Self { kind, tree: CallTree::new(), figures: Vec::new(), live: FxHashMap::default() }
    }

    /// The bytes and the blocks of one pair of events.
    fn pair(&mut self, site: SiteId, pair: EventPair) -> &mut [u64; 2] {
        self.figures.resize(self.tree.len(), [0; EVENTS.len()]);
        let (pairs, _) = self.figures[site.index()].as_chunks_mut();
        &mut pairs[pair as usize]
    }

    fn add(&mut self, site: SiteId, pair: EventPair, size: u64) {
        let [bytes, blocks] = self.pair(site, pair);
        *bytes = bytes.wrapping_add(size);
        *blocks += 1;
    }

    pub fn allocate(&mut self, address: u64, size: u64, site: SiteId) {
        self.add(site, EventPair::Current, size);
        self.add(site, EventPair::Allocated, size);
        self.live.entry(address).or_default().push((site, size));
    }

    /// A free is charged to the stack that frees, if that is wanted.
    pub fn release(&mut self, address: u64, by: Option<SiteId>) {
        let Some(mut at_address) = self.live.remove(&address) else { return };
        let Some((site, size)) = at_address.pop() else { return };
        if !at_address.is_empty() {
            self.live.insert(address, at_address);
        }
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

        let mut stacks = CallgrindStacks::new(compresses);
        for (site, figures) in self.tree.sites().zip(&self.figures) {
            let figures = &figures[..events.len()];
            if figures.iter().any(|&figure| figure > 0) {
                let positions = self.tree.inwards(site).map(|frame| names.position(frame));
                stacks.write(out, positions, &joined(figures))?;
            }
        }
        let totals: Vec<u64> = (0..events.len()).map(|event| self.column(event).sum()).collect();
        writeln!(out, "totals: {}", joined(&totals))
    }
}

fn joined(figures: &[u64]) -> String {
    figures.iter().map(u64::to_string).collect::<Vec<_>>().join(" ")
}

/// Writes stacks as Callgrind's chains of calls.
struct CallgrindStacks {
    files: Numbering,
    functions: Numbering,
}

impl CallgrindStacks {
    fn new(compresses: bool) -> Self {
        Self { files: Numbering::new(compresses), functions: Numbering::new(compresses) }
    }

    /// `stack` starts with the outermost frame.
    fn write(
        &mut self,
        out: &mut dyn Write,
        stack: impl Iterator<Item = FramePosition>,
        figures: &str,
    ) -> io::Result<()> {
        let mut caller_line = None;
        for position in stack {
            let (file, line) = position.file_and_line.unwrap_or(("UnknownFile???".to_owned(), 0));
            let function = position.function.unwrap_or("UnknownFn???".to_owned());
            if let Some(from) = caller_line {
                writeln!(
                    out,
                    "{from}\ncfi={}\ncfn={}",
                    self.files.name(&file),
                    self.functions.name(&function)
                )?;
                writeln!(out, "calls=0 {line}\n{from} {figures}")?;
            }
            writeln!(out, "fl={}\nfn={}", self.files.name(&file), self.functions.name(&function))?;
            caller_line = Some(line);
        }
        writeln!(out, "{} {figures}\n", caller_line.unwrap_or(0))
    }
}

/// Callgrind's name compression: a name is spelled out with a number once, and is that number afterwards.
struct Numbering(Option<FxHashMap<String, usize>>);

impl Numbering {
    fn new(compresses: bool) -> Self {
        Self(compresses.then(FxHashMap::default))
    }

    fn name(&mut self, name: &str) -> String {
        let Some(numbers) = &mut self.0 else { return one_line(name).into_owned() };
        if let Some(number) = numbers.get(name) {
            return format!("({number})");
        }
        numbers.insert(name.to_owned(), numbers.len() + 1);
        format!("({}) {}", numbers.len(), one_line(name))
    }
}
