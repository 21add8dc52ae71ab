//! Tells functions apart without their lines, for every report. A function's title is its name, and where several
//! functions share the name, the end of its file's path too: `init (net.c)`. A file's title is as much of the end of
//! its path as tells it from the others.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::model::StoredProfile;
use crate::naming::frame::{FramePlace, ReportFrame};
use crate::naming::names::object_name;
use crate::naming::paths::PathEnds;

pub struct Titles {
    /// Every profile has inlined functions' whole paths. If one does not, all are read as if they did not.
    pub uses_full_names: bool,
    /// The files of each name that several functions have.
    namesakes: FxHashMap<Rc<str>, PathEnds>,
    files: PathEnds,
}

impl Titles {
    /// A function gets the same title in each of these profiles, even if they were built in different places.
    pub fn new(profiles: &[&StoredProfile]) -> Self {
        let uses_full_names = profiles.iter().all(|profile| profile.has_full_names);
        let mut titles =
            Self { uses_full_names, namesakes: FxHashMap::default(), files: PathEnds::default() };
        for profile in profiles {
            titles.note_namesakes(profile);
        }
        if let [one, other] = profiles
            && uses_full_names
        {
            titles.note_namesakes_across(one, other);
        }
        // A profile that has only the end of a path must still find its counterpart in one that has more.
        if !uses_full_names {
            titles.allow_for_short_paths(profiles);
        }
        titles
    }

    fn note_namesakes(&mut self, profile: &StoredProfile) {
        for (name, homes) in self.homes_by_name(profile).into_iter().filter(|(_, homes)| homes.len() > 1) {
            self.namesakes.entry(name.clone()).or_default().tell_apart(homes);
        }
        let files = self.shortened_files(profile);
        self.files.tell_apart(files);
    }

    /// Each run may have used only one of two namesakes. Directories differ between builds, so only the files' names
    /// count. Runs with no file in common are taken for copies of one program, such as `v1.c` and `v2.c`.
    fn note_namesakes_across(&mut self, one: &StoredProfile, other: &StoredProfile) {
        let [one, other] = [one, other].map(own_files_by_name);
        let files: FxHashSet<&str> = one.values().copied().collect();
        if !other.values().any(|file| files.contains(file)) {
            return;
        }
        for (name, file) in one {
            if other.get(name).is_some_and(|&other_file| other_file != file) {
                self.namesakes.entry(name.clone()).or_default();
            }
        }
    }

    fn allow_for_short_paths(&mut self, profiles: &[&StoredProfile]) {
        for profile in profiles {
            for (name, homes) in self.homes_by_name(profile) {
                if let Some(ends) = self.namesakes.get_mut(name) {
                    ends.stop_at(homes);
                }
            }
            let files = self.shortened_files(profile);
            self.files.stop_at(files);
        }
    }

    fn homes_by_name<'a>(&self, profile: &'a StoredProfile) -> FxHashMap<&'a Rc<str>, FxHashSet<&'a str>> {
        let mut homes: FxHashMap<&Rc<str>, FxHashSet<&str>> = FxHashMap::default();
        for frame in &profile.frames {
            homes.entry(self.name(frame)).or_default().insert(self.home(frame));
        }
        homes
    }

    fn shortened_files<'a>(&self, profile: &'a StoredProfile) -> FxHashSet<&'a str> {
        let frames = profile.frames.iter().filter(|frame| !self.keeps_whole_path(frame));
        frames.filter_map(|frame| self.file(frame)).collect()
    }

    /// A library lies in the same place in every run, and its path says which library it is.
    fn keeps_whole_path(&self, frame: &ReportFrame) -> bool {
        frame.is_library && self.uses_full_names
    }

    /// The title of the file that a frame's line is in.
    pub fn of_file(&self, frame: &ReportFrame) -> Option<Rc<str>> {
        let path = self.file(frame)?;
        Some(if self.keeps_whole_path(frame) { path.into() } else { self.files.end_of(path).into() })
    }

    pub fn of(&self, frame: &ReportFrame) -> Rc<str> {
        let name = self.name(frame);
        self.qualifier(frame).map_or_else(|| name.clone(), |home| format!("{name} ({home})").into())
    }

    /// The part of a title before its qualifier.
    pub fn name<'a>(&self, frame: &'a ReportFrame) -> &'a Rc<str> {
        if self.uses_full_names { &frame.name } else { &frame.massif_name }
    }

    /// The end of the path that tells a function from its namesakes, if it has any.
    pub fn qualifier(&self, frame: &ReportFrame) -> Option<String> {
        let end = self.namesakes.get(self.name(frame))?.end_of(self.home(frame));
        (!end.is_empty()).then_some(end)
    }

    /// The path of a line's file, as far as every kind of profile in hand can have it.
    fn file<'a>(&self, frame: &'a ReportFrame) -> Option<&'a str> {
        match frame.place() {
            FramePlace::Line(file, _) if !self.uses_full_names => Some(file),
            _ => frame.source_path(),
        }
    }

    /// The path of a function's file. Without a file, its object stands in.
    fn home<'a>(&self, frame: &'a ReportFrame) -> &'a str {
        let defined_in = frame.defined_in().filter(|_| self.uses_full_names);
        defined_in.or(self.file(frame)).or(frame.object().map(object_name)).unwrap_or_default()
    }
}

/// For each name of the user's own functions, the last component of the path of a file that defines one.
fn own_files_by_name(profile: &StoredProfile) -> FxHashMap<&Rc<str>, &str> {
    let own = profile.frames.iter().filter(|frame| !frame.is_library);
    own.filter_map(|frame| Some((&frame.name, frame.defined_in()?.rsplit('/').next()?))).collect()
}
