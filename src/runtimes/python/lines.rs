//! Decodes a code object's table of lines, in the formats of 3.10 and of later versions.

/// A run of instructions in one line.
struct LineRun {
    /// The index of the first instruction after it.
    end: u64,
    /// The compiler adds some instructions that belong to no line.
    line: Option<i64>,
}

pub struct LineTable(Vec<LineRun>);

impl LineTable {
    /// In 3.10, each entry is two bytes: the run's length in bytes, and how far its line is from the last.
    pub fn of_pairs(table: &[u8], first_line: i64) -> Self {
        const NO_LINE: i8 = i8::MIN;
        let mut runs = Vec::new();
        let mut end_in_bytes = 0;
        let mut line = first_line;
        for &[length, step] in table.as_chunks().0 {
            let step = step as i8;
            end_in_bytes += u64::from(length);
            if step != NO_LINE {
                line += i64::from(step);
            }
            runs.push(LineRun { end: end_in_bytes / 2, line: (step != NO_LINE).then_some(line) });
        }
        Self(runs)
    }

    /// From 3.11, only an entry's first byte has its top bit set. It holds the entry's form and the run's length.
    pub fn of_locations(table: &[u8], first_line: i64) -> Self {
        const STARTS_ENTRY: u8 = 0x80;
        const SAME_LINE: u8 = 10;
        const TWO_LINES_ON: u8 = 12;
        const WITHOUT_COLUMNS: u8 = 13;
        const LONG: u8 = 14;
        const NO_LINE: u8 = 15;
        let mut runs = Vec::new();
        let mut end = 0;
        let mut line = first_line;
        for entry in table.chunk_by(|_, next| next & STARTS_ENTRY == 0) {
            let form = entry[0] >> 3 & 0xf;
            end += u64::from(entry[0] & 0x7) + 1;
            line += match form {
                SAME_LINE..=TWO_LINES_ON => i64::from(form - SAME_LINE),
                WITHOUT_COLUMNS | LONG => signed_number(&entry[1..]),
                _ => 0,
            };
            runs.push(LineRun { end, line: (form != NO_LINE).then_some(line) });
        }
        Self(runs)
    }

    /// The line of the instruction at `index`, if it has one.
    pub fn line_at(&self, index: u64) -> Option<u64> {
        let run = self.0.get(self.0.partition_point(|run| run.end <= index))?;
        run.line?.try_into().ok()
    }
}

/// A number has six bits in each byte, lowest first, and its sign in its lowest bit.
fn signed_number(bytes: &[u8]) -> i64 {
    const GOES_ON: u8 = 0x40;
    let mut number = 0;
    for (shift, &byte) in (0..u32::BITS).step_by(6).zip(bytes) {
        number |= i64::from(byte & !GOES_ON) << shift;
        if byte & GOES_ON == 0 {
            break;
        }
    }
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
