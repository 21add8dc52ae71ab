//! An image's archive, and one layer within an archive that is otherwise right.
#![no_main]

use std::fs;

use emumassif::internal::Image;
use sha2::{Digest, Sha256};
use tar::{Builder, Header};

const RECORD_BYTES: usize = 512;

/// Hardly any changed header would get past its checksum.
fn with_checksums(archive: &[u8]) -> Vec<u8> {
    let mut mended = archive.to_vec();
    for record in mended.chunks_exact_mut(RECORD_BYTES) {
        let mut header = Header::from_byte_slice(record).clone();
        if header.as_ustar().is_some() || header.as_gnu().is_some() {
            header.set_cksum();
            record.copy_from_slice(header.as_bytes());
        }
    }
    mended
}

fn image_of(layer: &[u8]) -> Vec<u8> {
    let digest = String::from_iter(Sha256::digest(layer).iter().map(|byte| format!("{byte:02x}")));
    let config = format!(
        r#"{{"os": "linux", "architecture": "amd64", "config": {{"User": "app"}}, "rootfs": {{"diff_ids": ["sha256:{digest}"]}}}}"#
    );
    let manifest = r#"[{"Config": "config.json", "Layers": ["layer.tar"]}]"#;
    let mut archive = Builder::new(Vec::new());
    for (name, contents) in
        [("manifest.json", manifest.as_bytes()), ("config.json", config.as_bytes()), ("layer.tar", layer)]
    {
        let mut header = Header::new_gnu();
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, name, contents).unwrap();
    }
    archive.into_inner().unwrap()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var("XDG_CACHE_HOME", directory.path()) };
    let path = directory.path().join("image.tar");
    let archive = with_checksums(input);
    for image in [image_of(&archive), archive] {
        fs::write(&path, image).unwrap();
        let _ = Image::open(path.to_str().unwrap());
    }
});
