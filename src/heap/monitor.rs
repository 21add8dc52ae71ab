//! Massif's monitor commands, each of which asks for a file.

const NAMES: [&str; 4] = ["snapshot", "detailed_snapshot", "all_snapshots", "xtmemory"];

pub enum MonitorCommand {
    /// A profile with one snapshot, of the present.
    Snapshot { file: String, is_detailed: bool },
    /// The profile so far.
    AllSnapshots { file: String },
    /// The xtree so far. The name may have `%` escapes.
    XTree { pattern: String },
}

impl MonitorCommand {
    /// Reads a command and an optional file name. Any prefix of a command's name will do.
    pub fn parse(line: &str) -> Result<Self, String> {
        let mut words = line.split_whitespace();
        let name = words.next().and_then(|word| NAMES.into_iter().find(|name| name.starts_with(word)));
        let given_file = words.next();
        let file = given_file.unwrap_or("massif.vgdb.out").to_owned();
        match name {
            Some("snapshot") => Ok(Self::Snapshot { file, is_detailed: false }),
            Some("detailed_snapshot") => Ok(Self::Snapshot { file, is_detailed: true }),
            Some("all_snapshots") => Ok(Self::AllSnapshots { file }),
            Some("xtmemory") => {
                Ok(Self::XTree { pattern: given_file.unwrap_or("xtmemory.kcg.%p.%n").to_owned() })
            }
            _ => Err(format!("unknown monitor command `{line}`; the commands are {}", NAMES.join(", "))),
        }
    }
}
