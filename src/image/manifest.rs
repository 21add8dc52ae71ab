//! Finds the image for linux/amd64 among those that an OCI index or Docker's `manifest.json` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Fault;
use super::digest::Digest;
use super::store::{HOW_TO_SAVE, Store};

const OCI_INDEX: &str = "index.json";
const DOCKER_LIST: &str = "manifest.json";
/// The directory of skopeo's `dir:` has this file, and a manifest of another kind.
const SKOPEOS_MARK: &str = "version";
const TAG_ANNOTATIONS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];
const OUR_PLATFORM: &str = "linux/amd64";
/// An attestation is listed as an image of this platform.
const NO_PLATFORM: &str = "unknown/unknown";
const DEFAULT_TAG: &str = "latest";
const MOST_MANIFESTS: usize = 1000;

#[derive(Deserialize)]
struct Descriptor {
    digest: Digest,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Descriptor {
    fn name(&self) -> PathBuf {
        Path::new("blobs/sha256").join(self.digest.digits())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: String,
}

impl Platform {
    fn name(&self) -> String {
        format!("{}/{}", self.os, self.architecture)
    }
}

/// An index has the first field, and an image's manifest the others.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<PathBuf>>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Settings>,
    rootfs: Option<RootFileSystem>,
}

#[derive(Deserialize)]
struct RootFileSystem {
    diff_ids: Option<Vec<Digest>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub volumes: Option<BTreeMap<String, IgnoredAny>>,
}

pub struct Layer {
    pub name: PathBuf,
    /// That of its bytes as they are saved. Docker's older format has none.
    pub digest: Option<Digest>,
    pub plain_digest: Digest,
}

pub struct Description {
    pub settings: Settings,
    pub layers: Vec<Layer>,
}

/// One of the images in a store.
struct Candidate {
    tags: Vec<String>,
    configuration_name: PathBuf,
    configuration: Configuration,
    layers: Vec<(PathBuf, Option<Digest>)>,
}

impl Candidate {
    /// A whole name such as `docker.io/library/app:1` also answers to `app:1` and to `1`.
    fn has_tag(&self, wanted: &str) -> bool {
        let mut starts = self.tags.iter().filter_map(|tag| tag.strip_suffix(wanted));
        starts.any(|start| start.is_empty() || start.ends_with(['/', ':']))
    }
}

fn in_oci_layout(store: &Store) -> Result<Vec<Candidate>, Fault> {
    let index: Manifest = store.json(OCI_INDEX.as_ref(), None)?;
    let mut ahead = Vec::from_iter(index.manifests.into_iter().flatten().map(|listed| (listed, Vec::new())));
    let mut candidates = Vec::new();
    for _ in 0..MOST_MANIFESTS {
        let Some((listed, mut tags)) = ahead.pop() else { return Ok(candidates) };
        // Docker keeps the whole index of an image of which it has pulled one platform.
        let platform = listed.platform.as_ref().map(Platform::name);
        if platform.is_some_and(|name| name == NO_PLATFORM || !store.has(&listed.name())) {
            continue;
        }
        tags.extend(TAG_ANNOTATIONS.iter().filter_map(|&key| listed.annotations.as_ref()?.get(key).cloned()));
        let manifest: Manifest = store.json(&listed.name(), Some(&listed.digest))?;
        ahead.extend(manifest.manifests.into_iter().flatten().map(|inner| (inner, tags.clone())));
        if let Some(config) = manifest.config {
            candidates.push(Candidate {
                tags,
                configuration: store.json(&config.name(), Some(&config.digest))?,
                configuration_name: config.name(),
                layers: manifest
                    .layers
                    .into_iter()
                    .flatten()
                    .map(|layer| (layer.name(), Some(layer.digest)))
                    .collect(),
            });
        }
    }
    Err(Fault::Refused(format!(
        "lists more than {MOST_MANIFESTS} manifests; save the one image that you need"
    )))
}

fn in_docker_archive(store: &Store) -> Result<Vec<Candidate>, Fault> {
    let listed: Vec<DockerManifest> = store.json(DOCKER_LIST.as_ref(), None)?;
    let read = |manifest: DockerManifest| {
        let stem = manifest.config.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
        let digest = Digest::from_digits(stem.trim_start_matches("sha256:"));
        Ok(Candidate {
            tags: manifest.repo_tags.unwrap_or_default(),
            configuration: store.json(&manifest.config, digest.as_ref())?,
            configuration_name: manifest.config,
            layers: manifest.layers.into_iter().flatten().map(|name| (name, None)).collect(),
        })
    };
    listed.into_iter().map(read).collect()
}

fn listed(names: impl Iterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
}

fn all_tags(candidates: &[Candidate]) -> String {
    let tags = listed(candidates.iter().flat_map(|candidate| candidate.tags.clone()));
    if tags.is_empty() { "none".to_owned() } else { tags }
}

/// Keeps those that are preferred, if any is.
fn prefer(candidates: &mut Vec<Candidate>, is_preferred: impl Fn(&Candidate) -> bool) {
    if candidates.iter().any(&is_preferred) {
        candidates.retain(is_preferred);
    }
}

pub fn choose(store: &Store, tag: Option<&str>) -> Result<Description, Fault> {
    let mut candidates = if store.has(OCI_INDEX.as_ref()) { in_oci_layout(store)? } else { Vec::new() };
    if candidates.is_empty() && store.has(DOCKER_LIST.as_ref()) && !store.has(SKOPEOS_MARK.as_ref()) {
        candidates = in_docker_archive(store)?;
    }
    if candidates.is_empty() {
        return Err(Fault::Refused(format!(
            "has no {OCI_INDEX} or {DOCKER_LIST} that lists an image; {HOW_TO_SAVE}, or give an unpacked tree to --sysroot"
        )));
    }
    if let Some(tag) = tag.filter(|tag| !candidates.iter().any(|candidate| candidate.has_tag(tag))) {
        return Err(Fault::Refused(format!("has no tag {tag}; its tags are {}", all_tags(&candidates))));
    }
    prefer(&mut candidates, |candidate| candidate.has_tag(tag.unwrap_or(DEFAULT_TAG)));

    let platforms = listed(candidates.iter().map(|candidate| candidate.configuration.platform.name()));
    candidates.retain(|candidate| candidate.configuration.platform.name() == OUR_PLATFORM);
    prefer(&mut candidates, |candidate| ["", "v1"].contains(&&*candidate.configuration.platform.variant));
    if candidates.iter().any(|other| other.configuration_name != candidates[0].configuration_name) {
        return Err(Fault::Refused(format!(
            "holds several images; add a tag, as in --image=PATH:TAG. Its tags are {}",
            all_tags(&candidates)
        )));
    }
    let Some(Candidate { configuration, layers, .. }) = candidates.pop() else {
        return Err(Fault::Refused(format!(
            "is for {platforms}, and not for {OUR_PLATFORM}; build or pull it with --platform={OUR_PLATFORM}"
        )));
    };
    let plain_digests = configuration.rootfs.and_then(|root| root.diff_ids).unwrap_or_default();
    if plain_digests.len() != layers.len() {
        return Err(Fault::damaged("its manifest and its configuration differ in their layers"));
    }
    let layers = layers.into_iter().zip(plain_digests);
    Ok(Description {
        settings: configuration.config.unwrap_or_default(),
        layers: layers.map(|((name, digest), plain_digest)| Layer { name, digest, plain_digest }).collect(),
    })
}
