//! Shortens paths to as much of their ends as tells them apart. The rest differs between two builds of one program.

use rustc_hash::FxHashSet;

/// The ends of paths that are too short to name one file.
#[derive(Default)]
pub struct PathEnds(FxHashSet<String>);

impl PathEnds {
    /// From now on, no two of these paths get the same end.
    pub fn tell_apart<'a>(&mut self, paths: impl IntoIterator<Item = &'a str>) {
        let distinct: FxHashSet<Vec<&str>> = paths.into_iter().map(components).collect();
        let mut seen = FxHashSet::default();
        for end in distinct.iter().flat_map(|path| ends(path)) {
            if let Some(shared) = seen.replace(end) {
                self.0.insert(shared);
            }
        }
    }

    /// These paths are all that one profile knows of its files. Where one is enough there, longer ones end as it does.
    pub fn stop_at(&mut self, paths: FxHashSet<&str>) {
        let mut among_themselves = Self::default();
        among_themselves.tell_apart(paths.iter().copied());
        for path in paths.into_iter().map(|path| components(path).join("/")) {
            if !among_themselves.0.contains(&path) {
                self.0.remove(&path);
            }
        }
    }

    /// The shortest end that no other path has, or else the whole path.
    pub fn end_of(&self, path: &str) -> String {
        let components = components(path);
        ends(&components).find(|end| !self.0.contains(end)).unwrap_or_else(|| components.join("/"))
    }
}

/// `.` and `..` are resolved, since two units may reach one header by different ways.
pub fn components(path: &str) -> Vec<&str> {
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => _ = components.pop(),
            _ => components.push(component),
        }
    }
    components
}

/// The shortest comes first.
fn ends(components: &[&str]) -> impl Iterator<Item = String> {
    (0..components.len()).rev().map(|start| components[start..].join("/"))
}

/// The longer of two ends of one path. If they are of different files, the first stays.
pub fn longer_end<'a>(first: &'a str, second: &'a str) -> &'a str {
    if second.strip_suffix(first).is_some_and(|directories| directories.ends_with('/')) {
        second
    } else {
        first
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_is_only_as_long_as_it_must_be() {
        let paths = [
            "/a/core/init.py",
            "/b/core/init.py",
            "/tmp/build/app/init.py",
            "/tmp/x/../job.py",
            "/tmp/job.py",
        ];
        let mut ends = PathEnds::default();
        ends.tell_apart(paths);
        assert_eq!(
            paths.map(|path| ends.end_of(path)),
            ["a/core/init.py", "b/core/init.py", "app/init.py", "job.py", "job.py"]
        );
        ends.stop_at(FxHashSet::from_iter(["init.py"]));
        assert_eq!(ends.end_of(paths[0]), "init.py");
    }
}
