//! `--explain-resident`, and what the other modes say of resident memory.

use std::ops::Range;

use serde_json::Value;

use crate::harness::{MEMORY_PATHS, Run, Scratch, number_after};

const MIB: u64 = 1 << 20;
const PARTS: [&str; 6] =
    ["block_bytes", "free_bytes", "stack_bytes", "static_bytes", "shared_bytes", "other_bytes"];
const ALLOCATORS: [&str; 4] = ["", "-ljemalloc", "-lmimalloc", "-l:libtcmalloc_minimal.so.4"];
const GCC: &str = "gcc -g -w -fno-builtin -Wl,--no-as-needed";
/// Huge pages would round a native figure up.
const WITHOUT_HUGE_PAGES: &str = "perl -e 'syscall(157, 41, 1, 0, 0, 0); exec @ARGV'";
const TRIED: &str = "Free memory that goes back, as tried on a copy of the process";

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no size"))
}

fn sum(list: &Value, field: &str) -> u64 {
    list.as_array().unwrap().iter().map(|item| number(&item[field])).sum()
}

/// A run with the option, whose figures have been checked to add up.
struct Explained {
    run: Run,
    json: Value,
}

impl Explained {
    #[track_caller]
    fn of(scratch: &Scratch, line: &str) -> Self {
        let run = scratch.emumassif(&format!("--explain-resident=yes --json-out-file=profile.json {line}"));
        run.assert_no_warning();
        let json: Value =
            serde_json::from_slice(&std::fs::read(scratch.path("profile.json")).unwrap()).unwrap();
        let peak = &json["resident"];
        assert_eq!(peak["bytes"], json["peak"]["touched_anonymous_bytes"]);
        let timeline = peak["timeline"].as_array().unwrap();
        assert!((40..=100).contains(&timeline.len()), "{} samples", timeline.len());
        assert!(timeline.is_sorted_by_key(|sample| number(&sample["time"])));
        assert_eq!(timeline.iter().map(|sample| number(&sample["bytes"])).max(), peak["bytes"].as_u64());
        for parts in timeline.iter().chain([peak, &peak["at_exit"]]) {
            assert_eq!(PARTS.map(|part| number(&parts[part])).iter().sum::<u64>(), number(&parts["bytes"]));
        }
        for moment in [peak, &peak["at_exit"]] {
            let unpinned = number(&moment["padding_bytes"]) + number(&moment["unpinned_bytes"]);
            assert_eq!(sum(&moment["pinned_by"], "pinned_bytes") + unpinned, number(&moment["free_bytes"]));
            assert_eq!(sum(&moment["mapped_by"], "bytes"), number(&moment["other_bytes"]));
        }
        Self { run, json }
    }

    #[track_caller]
    fn assert_within(&self, pointer: &str, range: Range<u64>) {
        let value = number(&self.json["resident"].pointer(pointer).cloned().unwrap_or_default());
        assert!(range.contains(&value), "{pointer} is {value}, outside {range:?}:\n{}", self.run.stderr);
    }

    fn at_exit(&self, pointer: &str) -> u64 {
        number(&self.json["resident"]["at_exit"].pointer(pointer).cloned().unwrap_or_default())
    }

    /// The row that follows a heading of the summary.
    #[track_caller]
    fn first_row(&self, heading: &str) -> &str {
        self.run.assert_said(heading);
        self.run.stderr.split_once(heading).unwrap().1.lines().nth(1).unwrap()
    }
}

#[test]
fn small_blocks_are_named_for_the_free_memory_that_they_pin() {
    let scratch = Scratch::built("resident", &format!("{GCC} fragmentation.c -o guest"));
    // After trimming, only the page that each small block lies on is left, or two for one in thirty.
    for (argument, bytes, trimmable) in [("", 80_300_000, 31_700_000), ("trim", 48_500_000, 0)] {
        let explained = Explained::of(&scratch, &format!("./guest {argument}"));
        let native = 1024
            * number_after(&scratch.native(&format!("{WITHOUT_HUGE_PAGES} ./guest {argument}")).stdout, "");
        explained.assert_within("/bytes", native - 200_000..native + 200_000);
        explained.assert_within("/bytes", bytes - 200_000..bytes + 200_000);
        explained.assert_within("/block_bytes", 40_064_000..40_074_000);
        explained.assert_within("/trimmable_bytes", trimmable..trimmable + 200_000);
        explained.assert_within("/pinned_by/0/pinned_bytes", 8_100_000..8_300_000);
        let row = "only with malloc_trim(0), and without the 64,000 B of blocks from pin (fragmentation.c:14) <- main\n";
        explained.run.assert_said(row);

        let stored = scratch.report("summary profile.json").stdout;
        assert!(stored.contains(row), "{stored}");
    }
}

#[test]
fn survivors_pin_their_slabs_under_every_allocator() {
    let scratch = Scratch::with("resident");
    // Whether mimalloc gives slabs back depends on its version.
    for library in ALLOCATORS.into_iter().filter(|&library| library != "-lmimalloc") {
        scratch.prepare(&format!("{GCC} survivors.c -o guest {library}"));
        let explained = Explained::of(&scratch, "./guest");
        explained.assert_within("/pinned_by/0/pinned_bytes", 8_000_000..10_500_000);
        let row = explained.first_row(TRIED);
        assert!(
            row.ends_with("the 480,000 B of blocks from session (survivors.c:10) <- main"),
            "{library}: {row}"
        );
    }
}

#[test]
fn each_part_is_found_under_every_allocator() {
    let scratch = Scratch::built("resident", "gcc -shared -fPIC library.c -o libtable.so");
    let mut builds = Vec::from(ALLOCATORS.map(|library| format!("{GCC} parts.c $PWD/libtable.so {library}")));
    builds.push(format!("{GCC} -static parts.c library.c"));
    builds.push(format!("{GCC} parts.c library.c -l:libjemalloc_pic.a -lm -lstdc++"));
    builds.push("musl-gcc -g -fno-builtin -static parts.c library.c".to_owned());
    for build in builds {
        scratch.prepare(&format!("{build} -o guest"));
        let explained = Explained::of(&scratch, "./guest");
        for (part, mebibytes) in [("block", 7), ("stack", 4), ("static", 3), ("shared", 5), ("other", 6)] {
            // tcmalloc keeps its records in static data.
            let slack = match part {
                "static" if build.contains("tcmalloc") => 2 * MIB,
                "static" => MIB,
                _ => MIB / 8,
            };
            explained.assert_within(
                &format!("/{part}_bytes"),
                mebibytes * MIB - MIB / 64..mebibytes * MIB + slack,
            );
        }
        explained.assert_within("/free_bytes", 0..4 * MIB);
        explained.assert_within("/at_exit/shared_bytes", 0..1);
        explained.assert_within("/mapped_by/0/bytes", 6 * MIB..6 * MIB + 1);
        let row = explained.first_row("The other mappings were made by");
        assert!(row.contains("<- map_cache <- worker"), "{build}: {row}");
    }
}

#[test]
fn a_block_that_realloc_is_still_filling_is_not_free_memory() {
    let scratch = Scratch::built("resident", &format!("{GCC} moving.c -o guest"));
    let explained = Explained::of(&scratch, "./guest");
    explained.assert_within("/block_bytes", 16 * MIB..16 * MIB + MIB / 8);
    explained.assert_within("/free_bytes", 0..MIB / 8);
}

#[test]
fn a_forked_child_has_its_own_parts() {
    let scratch = Scratch::built("resident", &format!("{GCC} workers_total.c -o guest"));
    let run = scratch.emumassif("--explain-resident=yes ./guest board");
    let summaries = run.stderr.split("Peak of resident memory: ").skip(1);
    let mebibytes: Vec<_> = summaries.map(|summary| number_after(summary, "") / MIB).collect();
    assert_eq!(mebibytes, [58, 58, 58, 40], "{}", run.stderr);
    assert_eq!(run.stderr.matches(" 8,388,608 B  shared memory").count(), 3, "{}", run.stderr);
}

#[test]
fn explaining_changes_nothing_else() {
    let scratch = Scratch::built("resident", &format!("{GCC} survivors.c -o guest"));
    let without_options = |run: &Run| run.profile().split_once('\n').unwrap().1.to_owned();
    let observed = scratch.emumassif("--allocator=observe ./guest");
    let first = Explained::of(&scratch, "./guest");
    assert_eq!(without_options(&first.run), without_options(&observed));
    assert_eq!(first.json, Explained::of(&scratch, "./guest").json);
}

#[test]
fn a_limit_runs_the_real_allocator_unless_told_otherwise() {
    let scratch = Scratch::built("resident", &format!("{GCC} fragmentation.c -o guest"));
    let killed = scratch.emumassif("--memory-limit=60M ./guest");
    assert_eq!(killed.status, -9);
    killed.assert_said("malloc (observed)");
    assert_eq!(scratch.emumassif("--memory-limit=60M ./guest trim").status, 0);

    let replaced = scratch.emumassif("--memory-limit=60M --allocator=replace ./guest");
    assert_eq!(replaced.status, 0);
    replaced.assert_said("as we placed the blocks");
    replaced.assert_said("--explain-resident=yes gives the real figure");

    let explained = Explained::of(&scratch, "--memory-limit=60M ./guest");
    explained.assert_within("/trimmable_bytes", 31_700_000..31_900_000);
}

#[test]
fn the_other_modes_point_to_the_option() {
    let scratch = Scratch::built("resident", &format!("{GCC} fragmentation.c -o guest"));
    scratch.emumassif("--allocator=observe ./guest").assert_said("--explain-resident=yes shows the rest");
    let pages = scratch.emumassif("--pages-as-heap=resident --json-out-file=pages.json ./guest");
    pages.assert_said("the code that first wrote to it");
    assert!(scratch.report("summary pages.json").stdout.contains("the code that first wrote to it"));
}

#[test]
fn options_that_hide_the_real_allocator_are_refused() {
    let scratch = Scratch::with("resident");
    for option in ["--allocator=replace", "--pages-as-heap=resident", "--heap=no"] {
        let run = scratch.emumassif(&format!("--explain-resident=yes {option} true"));
        assert!(run.status != 0 && run.profiles.is_empty(), "{run:?}");
        run.assert_said("--explain-resident");
    }
}

#[test]
fn huge_pages_become_resident_as_the_setting_says() {
    let scratch = Scratch::built("resident", &format!("{GCC} sparse.c -o guest"));
    let native = scratch.native("./guest").stdout;
    for (option, counts, setting) in [
        ("--huge-pages=never", "plain 0, wanted 0, again 0, short 0", "always madvise [never]"),
        ("", "plain 0, wanted 8, again 8, short 7", "always [madvise] never"),
        ("--huge-pages=always", "plain 8, wanted 8, again 8, short 7", "[always] madvise never"),
    ] {
        let expected = format!("{counts}, refused 0, disabled 0, {setting}\n");
        assert_eq!(scratch.emumassif(&format!("{option} ./guest")).stdout, expected);
        assert_eq!(Explained::of(&scratch, &format!("{option} ./guest")).run.stdout, expected);
        if native.contains(setting) {
            assert_eq!(native, expected);
        }
    }
    assert_eq!(scratch.emumassif("--memory-limit=8M ./guest").status, -9);
    assert_eq!(scratch.emumassif("--memory-limit=8M --huge-pages=never ./guest").status, 0);
}

/// What a guest that prints its resident KiB has natively, in bytes.
fn native_bytes(scratch: &Scratch, line: &str) -> u64 {
    1024 * number_after(&scratch.native(&format!("{WITHOUT_HUGE_PAGES} {line}")).stdout, "")
}

#[track_caller]
fn assert_kept(promise: u64, before: u64, after: u64) {
    let fall = before.saturating_sub(after);
    assert!(
        promise > MIB && promise.abs_diff(fall) < promise / 10,
        "{promise} B were promised, and {fall} B went"
    );
}

#[test]
fn a_trim_gives_back_what_is_promised() {
    let scratch = Scratch::with("resident");
    for (library, trim) in
        [("", "malloc_trim(0)"), ("-ljemalloc", "mallctl(\"arena.4096.purge\", 0, 0, 0, 0)")]
    {
        scratch.prepare(&format!("{GCC} entries.c -o guest {library}"));
        let explained = Explained::of(&scratch, "./guest -");
        explained.run.assert_said(&format!("with {trim} alone"));
        let promise = explained.at_exit("/trimmable_bytes");
        assert_kept(promise, native_bytes(&scratch, "./guest -"), native_bytes(&scratch, "./guest T"));
    }
}

#[test]
fn blocks_are_accused_of_what_goes_back_without_them() {
    let scratch = Scratch::built("resident", &format!("{GCC} entries.c -o guest"));
    let native = |letters| native_bytes(&scratch, &format!("./guest {letters}"));
    let keys = Explained::of(&scratch, "./guest -");
    keys.run.assert_said(
        "only with malloc_trim(0), and without the 48,000 B of blocks from key (entries.c:16) <- main",
    );
    assert_kept(keys.at_exit("/pinned_by/0/pinned_bytes"), native("T"), native("KT"));
    assert_eq!(keys.at_exit("/pinned_by/0/trial/untrimmed_bytes"), 0);
    assert!(native("-").abs_diff(native("K")) < MIB / 4);

    // Neither line is to blame alone.
    let both = Explained::of(&scratch, "./guest n");
    both.run.assert_said("the 96,000 B of blocks from note (entries.c:17) and key (entries.c:16)");
    assert_kept(
        sum(&both.json["resident"]["at_exit"]["pinned_by"], "pinned_bytes"),
        native("nT"),
        native("nKNT"),
    );
    assert!(native("nT").abs_diff(native("nKT")) < MIB / 4);
}

#[test]
fn the_topmost_block_is_named_as_another_way_than_a_trim() {
    let scratch = Scratch::built("resident", &format!("{GCC} topmost.c -o guest"));
    let explained = Explained::of(&scratch, "./guest");
    explained
        .run
        .assert_said("of it goes back anyway without the 5,000 B of blocks from main (topmost.c:15)");
    let promise = explained.at_exit("/pinned_by/0/trial/untrimmed_bytes");
    assert_kept(promise, native_bytes(&scratch, "./guest"), native_bytes(&scratch, "./guest free"));
}

#[test]
fn free_memory_in_many_arenas_is_traced_to_their_threads() {
    let scratch = Scratch::built("resident", &format!("{GCC} renderers.c -o guest"));
    let explained = Explained::of(&scratch, "./guest");
    let row = explained.first_row("lies in 6 of glibc's arenas. MALLOC_ARENA_MAX=1");
    assert!(row.contains("threads 5000001, 5000002, 5000003 and 3 other threads, filled by render"), "{row}");
    // A trim leaves the tops of these arenas.
    explained.assert_within("/trimmable_bytes", 0..MIB / 4);
    let shared = native_bytes(&scratch, "env MALLOC_ARENA_MAX=1 ./guest");
    assert_kept(explained.at_exit("/one_arena_saving_bytes"), native_bytes(&scratch, "./guest"), shared);

    let followed = Explained::of(&scratch, "--env=MALLOC_ARENA_MAX=1 ./guest");
    assert!(!followed.run.stderr.contains("arenas"), "{}", followed.run.stderr);
}

#[test]
fn advice_allows_for_the_threshold_that_glibc_has_raised() {
    const LOW: &str = "MALLOC_TRIM_THRESHOLD_=131072";
    let scratch =
        Scratch::built("resident", &format!("{GCC} requests.c -o guest; {GCC} renderers.c -o renderers"));
    let native =
        |setting: &str, letters: &str| native_bytes(&scratch, &format!("env {setting} ./guest {letters}"));

    let pinned = Explained::of(&scratch, "./guest k");
    pinned
        .run
        .assert_said(&format!("with malloc_trim(0) and {LOW}, and without the 120,000 B of blocks from"));
    assert!(!pinned.run.stderr.contains("anyway"), "{}", pinned.run.stderr);
    let promise = sum(&pinned.json["resident"]["at_exit"]["pinned_by"], "pinned_bytes")
        + pinned.at_exit("/trimmable_bytes");
    assert_kept(promise, native("", "k"), native(LOW, "T"));
    assert_kept(
        pinned.at_exit("/one_arena_saving_bytes"),
        native("", "k"),
        native("MALLOC_ARENA_MAX=1", "k"),
    );

    let at_once = Explained::of(&scratch, "./guest w");
    at_once.run.assert_said(&format!("the free tops of threads' arenas, which go back with {LOW}"));
    at_once.run.assert_said("does not show what that would save");
    assert_kept(at_once.at_exit("/arena_top_bytes"), native("", "w"), native(LOW, "w"));

    let followed = Explained::of(&scratch, &format!("--env={LOW} ./guest k"));
    let one_buffer = Explained::of(&scratch, &format!("--env={LOW} ./renderers"));
    assert_eq!(one_buffer.at_exit("/raised_trim_threshold"), 0);
    assert!(!followed.run.stderr.contains(LOW), "{}", followed.run.stderr);
}

#[test]
fn a_trial_waits_for_the_threads_that_hold_locks() {
    let scratch = Scratch::built("resident", &format!("{GCC} busy.c -o guest"));
    for seed in 0..4 {
        let explained = Explained::of(&scratch, &format!("--seed={seed} --run-libc-freeres=no ./guest"));
        explained.assert_within("/trimmable_bytes", 3_900_000..4_100_000);
        explained.assert_within("/at_exit/trimmable_bytes", 3_900_000..4_100_000);
    }
}

#[test]
fn what_cannot_be_tried_is_shown_as_a_guess() {
    let scratch = Scratch::built("resident", "musl-gcc -g -fno-builtin -static survivors.c -o guest");
    let explained = Explained::of(&scratch, "./guest");
    assert!(explained.json["resident"]["trimmable_bytes"].is_null());
    assert!(explained.first_row("as a guess").contains("session (survivors.c:10)"));
    assert!(!explained.run.stderr.contains(TRIED));
}

#[test]
fn trials_leave_no_trace_in_a_recording_or_in_other_processes() {
    let scratch = Scratch::built("resident", &format!("{GCC} entries.c -o guest"));
    let program = "--trace-children=yes sh -c './guest -; ./guest n; cat /sys/fs/cgroup/memory.current'";
    let plain = scratch.emumassif(&format!("--allocator=observe --record=plain {program}"));
    let replayed = scratch.emumassif("--replay=plain --explain-resident=yes");
    assert_eq!(replayed.status, 0, "{}", replayed.stderr);
    replayed.assert_said("blocks from key (entries.c:16) <- main");
    for path in MEMORY_PATHS {
        let explained =
            scratch.emumassif_by(path, &format!("--explain-resident=yes --record=explained {program}"));
        explained.assert_said("blocks from key (entries.c:16) <- main");
        assert_eq!(explained.behaviour(), plain.behaviour());
        assert_eq!(scratch.emumassif("--replay=explained --explain-resident=no").status, 0);
    }
}

#[test]
fn holes_between_later_blocks_are_neither_trimmable_nor_an_arenas_fault() {
    let scratch = Scratch::built("resident", "gcc -g -w -fno-builtin refilled.c -o guest");
    for option in ["", "--env=LD_PRELOAD=libc.so.6:libjemalloc.so.2"] {
        let run =
            scratch.emumassif(&format!("--explain-resident=yes --json-out-file=p.json {option} ./guest"));
        let json: Value = serde_json::from_slice(&std::fs::read(scratch.path("p.json")).unwrap()).unwrap();
        assert_eq!(json["resident"]["trim"], "malloc_trim(0)", "{}", run.stderr);
        assert!(json["resident"]["trimmable_bytes"].as_u64() < Some(2 << 20), "{}", run.stderr);
        assert!(!run.stderr.contains("MALLOC_ARENA_MAX"), "{}", run.stderr);
    }
}
