//! The ways in which toolchains pack debug sections. `ElfFile` unpacks them with these.

use std::io::Read;

use goblin::elf::compression_header::{CompressionHeader, ELFCOMPRESS_ZLIB};

use super::elf::LAYOUT;

const ELFCOMPRESS_ZSTD: u32 = 2;
/// A section may lie about its size, and no debug information shrinks more than this.
const GREATEST_COMPRESSION: u64 = 1000;

/// Unpacks a section that has the flag `SHF_COMPRESSED`.
pub(super) fn unpack_section(section: &[u8]) -> Option<Vec<u8>> {
    let header = CompressionHeader::parse(section, 0, LAYOUT).ok()?;
    let packed = section.get(CompressionHeader::size(LAYOUT)..)?;
    match header.ch_type {
        ELFCOMPRESS_ZLIB => zlib(packed, header.ch_size),
        ELFCOMPRESS_ZSTD => zstd(packed, header.ch_size),
        _ => None,
    }
}

/// Unpacks a `.zdebug_*` section, which starts with "ZLIB" and its size in big-endian order.
pub(super) fn unpack_zdebug(section: &[u8]) -> Option<Vec<u8>> {
    let (size, packed) = section.strip_prefix(b"ZLIB")?.split_first_chunk()?;
    zlib(packed, u64::from_be_bytes(*size))
}

/// Unpacks `.gnu_debugdata`, which is an xz file.
pub(super) fn unpack_xz(packed: &'static [u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    xz4rust::XzReader::new(packed).take(greatest_size(packed)).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn greatest_size(packed: &[u8]) -> u64 {
    (packed.len() as u64 + 1).saturating_mul(GREATEST_COMPRESSION)
}

fn room_for(packed: &[u8], size: u64) -> Option<Vec<u8>> {
    (size < greatest_size(packed)).then(|| Vec::with_capacity(size as usize))
}

fn zlib(packed: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut bytes = room_for(packed, size)?;
    flate2::bufread::ZlibDecoder::new(packed).take(size).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// LLD and mold compress in parallel, and so write a frame for each megabyte.
fn zstd(packed: &[u8], size: u64) -> Option<Vec<u8>> {
    let mut bytes = room_for(packed, size)?;
    ruzstd::decoding::FrameDecoder::new().decode_all_to_vec(packed, &mut bytes).ok()?;
    Some(bytes)
}
