//! Tests of the accounting, the schedule and the file, with no guest.

use super::*;

pub struct Numbered;

impl FrameNames for Numbered {
    fn position(&self, _: FrameId) -> FramePosition {
        FramePosition { function: None, file_and_line: None }
    }

    fn address(&self, frame: FrameId) -> u64 {
        frame.0.into()
    }

    fn labels(&self, frame: FrameId) -> Vec<String> {
        vec![format!("f{}\n", frame.0)]
    }
}

fn in_bytes() -> LiveProfile {
    LiveProfile::new(Settings { time_unit: TimeUnit::Bytes, ..Settings::default() })
}

fn block(profile: &mut LiveProfile, frame: u32, requested: u64) -> Block {
    Block { site: profile.tree.intern(&[FrameId(frame)]), requested, usable: requested.next_multiple_of(16) }
}

/// The requested bytes of the blocks that one frame holds, or of all.
fn held(blocks: &[(FrameId, Block)], by: Option<FrameId>) -> u64 {
    let chosen = blocks.iter().filter(|(frame, _)| by.is_none_or(|by| by == *frame));
    chosen.map(|(_, block)| block.requested).sum()
}

#[test]
fn the_exact_peak_keeps_its_holders_while_they_change() {
    let mut profile = in_bytes();
    let mut live = Vec::new();
    let mut highest = Vec::new();
    let mut seed = 7_u32;
    for _ in 0..5000 {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let frame = seed >> 29;
        let pick = seed as usize >> 8;
        if live.is_empty() || pick.is_multiple_of(2) {
            let block = block(&mut profile, frame, pick as u64 % 500);
            profile.allocate(ProgramTime::default(), block);
            live.push((FrameId(frame), block));
        } else {
            let (_, block) = live.swap_remove(pick % live.len());
            profile.release(ProgramTime::default(), block);
        }
        if held(&live, None) > held(&highest, None) {
            highest = live.clone();
        }
        let mut total = 0;
        for (_, frames, figures) in profile.stacks() {
            assert_eq!(figures.bytes_at_peak, held(&highest, Some(frames[0])));
            total += figures.bytes_at_peak;
        }
        assert_eq!(total, held(&highest, None));
    }
    assert_eq!(profile.peak().totals.heap, held(&highest, None));
}

#[test]
fn gaps_past_four_gigabytes_keep_snapshots_spread_out() {
    let mut profile = in_bytes();
    let large = block(&mut profile, 1, (1 << 32) - 8 - 8);
    for _ in 0..10_000 {
        profile.allocate(ProgramTime::default(), large);
        profile.release(ProgramTime::default(), large);
    }
    let times: Vec<u64> = profile.snapshots().iter().skip(3).map(|snapshot| snapshot.time).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] > 50 << 32), "{times:?}");
}

#[test]
fn guest_text_cannot_add_lines_to_the_file() {
    let mut profile = in_bytes();
    let block = block(&mut profile, 255, 100);
    profile.allocate(ProgramTime::default(), block);
    profile.release(ProgramTime::default(), block);
    let mut file = Vec::new();
    let header = Header { options: &[], command: "prog a\nsnapshot=9" };
    profile.write_massif(&mut file, &header, profile.snapshots(), &Numbered).unwrap();
    let file = String::from_utf8(file).unwrap();
    assert!(file.starts_with("desc: (none)\ncmd: prog a\\nsnapshot=9\ntime_unit: B\n"));
    assert!(file.contains("\n n0: 100 0xFF: f255\\n\n#---"));
}
