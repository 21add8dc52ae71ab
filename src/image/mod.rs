//! `--image`: reads a container image from an archive or an OCI layout. The session makes the guest's root from it.

mod cache;
mod compression;
mod digest;
mod entries;
mod layer;
mod manifest;
mod store;
mod user;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cache::Cache;
use emumassif_syscalls::container::{self, Container, ContainerStart, ImageTree, Volume};
use manifest::Settings;
use store::Store;

use crate::files::leftovers::PrivateDirectory;

/// Docker gives this to an image that names none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Each message names the cause and the cure, and reads on from the image's name.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("cannot be read: {0}; check the path")]
    Unreadable(std::io::Error),
    #[error("is damaged: {0}; save it again")]
    Damaged(String),
    #[error("cannot be unpacked into {}: {cause}; make room there, or set XDG_CACHE_HOME", .directory.display())]
    Cache { directory: PathBuf, cause: std::io::Error },
    #[error("{0}")]
    Refused(String),
}

impl Fault {
    fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }
}

pub struct Image {
    tree: ImageTree,
    start: ContainerStart,
    cache: Cache,
    /// The entry point with its arguments. It may be empty.
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

/// Divides `PATH:TAG`, unless a file has that whole name.
fn path_and_tag(name: &str) -> (&Path, Option<&str>) {
    let mut divisions =
        name.match_indices(':').map(|(index, _)| (Path::new(&name[..index]), &name[index + 1..]));
    let division = divisions.find(|(path, _)| path.exists()).filter(|_| !Path::new(name).exists());
    division.map_or((Path::new(name), None), |(path, tag)| (path, Some(tag)))
}

impl Image {
    pub fn open(name: &str) -> Result<Self, String> {
        let (path, tag) = path_and_tag(name);
        Self::read(path, tag).map_err(|fault| format!("the image {} {fault}", path.display()))
    }

    fn read(path: &Path, tag: Option<&str>) -> Result<Self, Fault> {
        let cache = Cache::open()?;
        let store = Store::open(path, &cache)?;
        let description = manifest::choose(&store, tag)?;
        let mut tree = ImageTree::default();
        let mut room = entries::Room::default();
        for layer in &description.layers {
            layer::apply(cache.unpacked(layer, &store, room)?, &mut tree, &mut room)?;
        }

        let Settings { user, env, entrypoint, cmd, working_dir, volumes } = description.settings;
        for volume in volumes.unwrap_or_default().keys() {
            tree.make_directories(volume.as_bytes());
        }
        let account = user::look_up(&user.unwrap_or_default(), &mut tree)?;
        let directory = format!("/{}", working_dir.unwrap_or_default().trim_start_matches('/')).into_bytes();
        Ok(Self {
            command: [entrypoint, cmd].into_iter().flatten().flatten().map(OsString::from).collect(),
            environment: environment(&env.unwrap_or_default(), &account.home),
            start: ContainerStart { user: account.owner, groups: account.groups, directory },
            tree,
            cache,
        })
    }

    /// The guest's root lasts as long as the directory that comes with it.
    pub fn into_container(self, volumes: Vec<Volume>) -> Result<(Container, PrivateDirectory), String> {
        let directory = self.cache.new_run().map_err(|fault| format!("the image {fault}"))?;
        let container = Container::new(self.tree, &directory.path(), volumes, self.start);
        Ok((container.map_err(|error| error.to_string())?, directory))
    }
}

/// The image's variables, with those that a container's runtime adds if they are missing.
fn environment(settings: &[String], home: &str) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::from_iter(settings.iter().filter_map(|setting| setting.split_once('=')));
    for (name, value) in [("PATH", DEFAULT_PATH), ("HOSTNAME", container::HOST_NAME), ("HOME", home)] {
        if variables.iter().all(|&(known, _)| known != name) {
            variables.push((name, value));
        }
    }
    variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}
