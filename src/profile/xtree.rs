//! `--xtree-memory`: bytes and blocks by whole call stack, in Callgrind's format or in Massif's.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::massif_file::{TreeWriter, write_figures};
use super::{CallTree, FrameNames, Header, Position, ProgramTime, SiteId, TimeUnit, Totals, one_line};

const EVENTS: [(&str, &str); 6] = [
    ("curB", "currently allocated Bytes"),
    ("curBk", "currently allocated Blocks"),
    ("totB", "total allocated Bytes"),
    ("totBk", "total allocated Blocks"),
    ("totFdB", "total Freed Bytes"),
    ("totFdBk", "total Freed Blocks"),
];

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
    figures: Vec<[u64; 6]>,
    /// By address: who allocated a block, and its size.
    live: FxHashMap<u64, Vec<(SiteId, u64)>>,
}

impl XTree {
    pub fn new(kind: XTreeKind) -> Self {
        Self { kind, tree: CallTree::new(), figures: Vec::new(), live: FxHashMap::default() }
    }

    /// The bytes and the blocks of one pair of events.
    fn pair(&mut self, site: SiteId, pair: usize) -> &mut [u64; 2] {
        self.figures.resize(self.tree.len(), [0; 6]);
        &mut self.figures[site.index()].as_chunks_mut().0[pair]
    }

    fn add(&mut self, site: SiteId, pair: usize, size: u64) {
        let [bytes, blocks] = self.pair(site, pair);
        (*bytes, *blocks) = (bytes.wrapping_add(size), *blocks + 1);
    }

    pub fn allocate(&mut self, address: u64, size: u64, site: SiteId) {
        self.add(site, 0, size);
        self.add(site, 1, size);
        self.live.entry(address).or_default().push((site, size));
    }

    /// A free is charged to the stack that frees, if that is wanted.
    pub fn release(&mut self, address: u64, by: Option<SiteId>) {
        let Some(mut blocks) = self.live.remove(&address) else { return };
        let Some((site, size)) = blocks.pop() else { return };
        // A pool's first block may share its address with the pool.
        self.live.extend((!blocks.is_empty()).then_some((address, blocks)));
        let [bytes, count] = self.pair(site, 0);
        (*bytes, *count) = (bytes.wrapping_sub(size), *count - 1);
        by.into_iter().for_each(|by| self.add(by, 2, size));
    }

    fn column(&self, event: usize) -> impl Iterator<Item = u64> {
        self.tree.sites().map(move |site| self.figures.get(site.index()).map_or(0, |figures| figures[event]))
    }

    /// One detailed snapshot per event.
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
            write_figures(out, event, now.nanoseconds / 1_000_000, totals, "detailed")?;
            trees.write(
                out,
                &format!("{name} : {meaning}"),
                self.column(event),
                (totals.heap == 0).into(),
            )?;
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
        writeln!(
            out,
            "# callgrind format\nversion: 1\ncreator: xtree-1\npid: {pid}\ncmd: {}\n\npositions: line",
            one_line(command)
        )?;
        events.iter().try_for_each(|(name, meaning)| writeln!(out, "event: {name} : {meaning}"))?;
        writeln!(out, "events:{}", events.iter().map(|(name, _)| format!(" {name} ")).collect::<String>())?;

        let (mut files, mut functions) = (Numbering::new(compresses), Numbering::new(compresses));
        let joined = |figures: &[u64]| figures.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
        for (site, figures) in self
            .tree
            .sites()
            .zip(&self.figures)
            .filter(|(_, figures)| figures[..events.len()].iter().any(|&figure| figure > 0))
        {
            let figures = joined(&figures[..events.len()]);
            let mut caller_line = None;
            for Position { function, file_and_line } in
                self.tree.inwards(site).map(|frame| names.position(frame))
            {
                let (file, line) = file_and_line.unwrap_or(("UnknownFile???".to_owned(), 0));
                let function = function.unwrap_or("UnknownFn???".to_owned());
                if let Some(from) = caller_line.replace(line) {
                    writeln!(
                        out,
                        "{from}\ncfi={}\ncfn={}\ncalls=0 {line}\n{from} {figures}",
                        files.name(&file),
                        functions.name(&function)
                    )?;
                }
                writeln!(out, "fl={}\nfn={}", files.name(&file), functions.name(&function))?;
            }
            writeln!(out, "{} {figures}\n", caller_line.unwrap_or(0))?;
        }
        writeln!(
            out,
            "totals: {}",
            joined(&(0..events.len()).map(|event| self.column(event).sum()).collect::<Vec<_>>())
        )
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
