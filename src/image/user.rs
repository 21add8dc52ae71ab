//! The user that an image names, as `USER`, `UID`, `USER:GROUP` or `UID:GID`, looked up in its own files.

use emumassif_syscalls::container::{ImageTree, Owner};

use super::Fault;

/// These are the fields of a line in passwd(5) and group(5).
const NAME: usize = 0;
const ID: usize = 2;
const USERS_GROUP: usize = 3;
const HOME: usize = 5;
const MEMBERS: usize = 3;

pub struct Account {
    pub owner: Owner,
    pub groups: Vec<u32>,
    pub home: String,
}

struct Table {
    path: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    fn read(path: &'static str, fields: usize, tree: &mut ImageTree) -> Result<Self, Fault> {
        let bytes = tree.read(path.as_bytes()).map_err(Fault::Unreadable)?;
        let text = String::from_utf8_lossy(&bytes);
        let rows = text.lines().map(|line| Vec::from_iter(line.split(':').map(String::from)));
        Ok(Self { path, rows: rows.filter(|row| row.len() >= fields).collect() })
    }

    /// A number needs no row.
    fn find(&self, wanted: &str) -> Result<(u32, Option<&[String]>), Fault> {
        let field = if wanted.parse::<u32>().is_ok() { ID } else { NAME };
        let row = self.rows.iter().find(|row| row[field] == wanted).map(Vec::as_slice);
        let id = row.map_or(wanted, |row| &row[ID]).parse().map_err(|_| {
            Fault::Refused(format!(
                "runs as {wanted}, which its {} lacks; add it, or use a number",
                self.path
            ))
        })?;
        Ok((id, row))
    }
}

pub fn look_up(name: &str, tree: &mut ImageTree) -> Result<Account, Fault> {
    let users = Table::read("/etc/passwd", HOME + 1, tree)?;
    let groups = Table::read("/etc/group", MEMBERS + 1, tree)?;
    let (user, group) = name.split_once(':').unwrap_or((name, ""));
    let (uid, row) = users.find(if user.is_empty() { "0" } else { user })?;
    let gid = match group {
        "" => row.and_then(|row| row[USERS_GROUP].parse().ok()).unwrap_or(0),
        _ => groups.find(group)?.0,
    };
    let mut all = vec![gid];
    // The specification leaves a user's other groups out once a group is named.
    if let Some(row) = row.filter(|_| group.is_empty()) {
        let joined =
            groups.rows.iter().filter(|group| group[MEMBERS].split(',').any(|member| member == row[NAME]));
        all.extend(joined.filter_map(|group| group[ID].parse::<u32>().ok()));
    }
    all.sort_unstable();
    all.dedup();
    let home = row.map_or("/", |row| &row[HOME]).to_owned();
    Ok(Account { owner: Owner { uid, gid }, groups: all, home })
}
