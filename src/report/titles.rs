//! Tells functions apart without their lines, for `diff` and the page. A function's title is its name, and
//! where several functions share the name, the end of its file's path too: `init (net.c)`. A file's title is
//! as much of the end of its path as tells it from the others.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::model::StoredProfile;
use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::names::object_name;

pub struct Titles {
    /// Every profile has inlined functions' whole paths. If one does not, all are read as if they did not.
    pub uses_full_names: bool,
    /// For each shared name, how many components of a path it takes to tell its functions apart.
    components_needed: FxHashMap<Rc<str>, usize>,
    /// The same for each name that several of the user's files have.
    file_components_needed: FxHashMap<String, usize>,
}

impl Titles {
    /// A function gets the same title in each of these profiles, even if they were built in different places.
    pub fn new(profiles: &[&StoredProfile]) -> Self {
        let uses_full_names = profiles.iter().all(|profile| profile.has_full_names);
        let mut titles = Self {
            uses_full_names,
            components_needed: FxHashMap::default(),
            file_components_needed: FxHashMap::default(),
        };
        for profile in profiles {
            titles.note_files(profile);
            let mut homes: FxHashMap<&Rc<str>, BTreeSet<Vec<&str>>> = FxHashMap::default();
            for frame in profile.frames.iter().filter(|frame| !frame.is_library && frame.is_named()) {
                homes.entry(titles.name(frame)).or_default().insert(titles.home(frame));
            }
            for (name, homes) in homes.into_iter().filter(|(_, homes)| homes.len() > 1) {
                let needed = titles.components_needed.entry(name.clone()).or_default();
                *needed = components_that_differ(&homes).max(*needed);
            }
        }
        titles
    }

    fn note_files(&mut self, profile: &StoredProfile) {
        let mut paths: FxHashMap<&str, BTreeSet<Vec<&str>>> = FxHashMap::default();
        let own_frames = profile.frames.iter().filter(|frame| !frame.is_library);
        for path in own_frames.filter_map(|frame| self.file_components(frame)) {
            if let Some(&name) = path.first() {
                paths.entry(name).or_default().insert(path);
            }
        }
        for (name, paths) in paths.into_iter().filter(|(_, paths)| paths.len() > 1) {
            let needed = self.file_components_needed.entry(name.to_owned()).or_default();
            *needed = components_that_differ(&paths).max(*needed);
        }
    }

    /// The title of the file that a frame's line is in. A library's file keeps its whole path.
    pub fn of_file(&self, frame: &ReportFrame) -> Option<Rc<str>> {
        if frame.is_library && self.uses_full_names {
            return frame.source_path().map(Rc::from);
        }
        let mut path = self.file_components(frame)?;
        path.truncate(self.file_components_needed.get(*path.first()?).copied().unwrap_or(1));
        path.reverse();
        Some(path.join("/").into())
    }

    /// The components of the path of a line's file, last first, as far as all of the profiles have them.
    fn file_components<'a>(&self, frame: &'a ReportFrame) -> Option<Vec<&'a str>> {
        let mut components = components_from_the_end(frame.source_path()?);
        if !self.uses_full_names {
            components.truncate(1);
        }
        Some(components)
    }

    pub fn of(&self, frame: &ReportFrame) -> Rc<str> {
        let name = self.name(frame);
        let Some(&needed) = self.components_needed.get(name) else { return name.clone() };
        let mut end_of_path = self.home(frame);
        end_of_path.truncate(needed);
        end_of_path.reverse();
        format!("{name} ({})", end_of_path.join("/")).into()
    }

    fn name<'a>(&self, frame: &'a ReportFrame) -> &'a Rc<str> {
        if self.uses_full_names { &frame.name } else { &frame.massif_name }
    }

    /// The components of the path of a function's file, last first. Without a file, its object stands in.
    fn home<'a>(&self, frame: &'a ReportFrame) -> Vec<&'a str> {
        match (frame.defined_in(), frame.place()) {
            (Some(path), _) if self.uses_full_names => components_from_the_end(path),
            // How much of the path a line has depends on the options and the kind of file.
            (_, FramePlace::Line(file, _)) => file.rsplit('/').take(1).collect(),
            (_, FramePlace::Object(path)) => vec![object_name(path)],
            (_, FramePlace::Unknown) => Vec::new(),
        }
    }
}

/// `.` and `..` are resolved, since two units may reach one header by different ways.
fn components_from_the_end(path: &str) -> Vec<&str> {
    let mut components = Vec::new();
    for component in path.split('/') {
        match component {
            "" | "." => {}
            ".." => _ = components.pop(),
            _ => components.push(component),
        }
    }
    components.reverse();
    components
}

/// How many leading components make all of these paths differ. In sorted order, neighbours share the most.
fn components_that_differ(paths: &BTreeSet<Vec<&str>>) -> usize {
    let neighbours = paths.iter().zip(paths.iter().skip(1));
    let shared =
        neighbours.map(|(first, second)| first.iter().zip(second).take_while(|(a, b)| a == b).count());
    shared.max().unwrap_or(0) + 1
}
