//! What counts as memory, and /proc, against real Linux.

use crate::harness::{Scratch, number_after, peak_snapshot};

const MIB: u64 = 1 << 20;
/// What shared_pages.c uses at once.
const USED: u64 = 24 * MIB;

#[test]
fn pages_become_resident_as_on_linux() {
    let scratch = Scratch::linux_guest("residency");
    scratch.assert_like_linux("./guest");
    // A replaced allocator maps more in advance than glibc's does, which `mlockall` would show.
    let locked = scratch.emumassif("--pages-as-heap=resident ./guest lock-all");
    assert_eq!(locked.behaviour(), scratch.native("./guest lock-all").behaviour());
    assert!(number_after(&locked.stderr, "Peak of resident pages:") > 4 * MIB);
}

#[test]
fn psutil_reads_the_same_figures() {
    Scratch::with("linux").assert_native_behaviour("/usr/bin/python3 watched.py").assert_no_warning();
}

#[test]
fn shared_and_prefaulted_pages_count_once_towards_the_limit() {
    let scratch = Scratch::linux_guest("shared_pages");
    for kind in ["anonymous", "system-v", "memfd", "memfd-written", "populated"] {
        let fits = scratch.emumassif(&format!("--memory-limit=32M ./guest {kind}"));
        assert_eq!(fits.behaviour(), (0, "survived\n"), "{kind}: {}", fits.stderr);
        let killed = scratch.emumassif(&format!("--memory-limit=20M ./guest {kind}"));
        assert_eq!(killed.behaviour(), (-9, ""), "{kind}: {}", killed.stderr);
        killed.assert_said("the --memory-limit of 20,971,520 B");
    }
}

#[test]
fn resident_mode_and_gnu_time_see_shared_and_prefaulted_pages() {
    let scratch = Scratch::linux_guest("shared_pages");
    for (kind, function) in
        [("anonymous", "fill"), ("system-v", "fill"), ("memfd", "fill"), ("populated", "use")]
    {
        let run = scratch.emumassif(&format!("--pages-as-heap=resident --peak-inaccuracy=0 ./guest {kind}"));
        for profile in &run.profiles {
            let peak = peak_snapshot(profile);
            assert!((USED..USED + MIB).contains(&number_after(peak, "mem_heap_B=")), "{kind}: {peak}");
            let is_holder =
                |line: &str| line.contains(&format!(" {USED} ")) && line.contains(&format!(": {function} ("));
            assert!(peak.lines().any(is_holder), "{kind}: {peak}");
        }
        assert!(!run.profiles.is_empty());

        // Linux's figure also has the pages of the program and its libraries.
        let timed = format!("/usr/bin/time -f 'peak %M' ./guest {kind}");
        let native = 1024 * number_after(&scratch.native(&timed).stderr, "peak ");
        let emulated = 1024 * number_after(&scratch.emumassif(&format!("-q {timed}")).stderr, "peak ");
        assert!(
            emulated >= USED && native.abs_diff(emulated) < 3 * MIB,
            "{kind}: {emulated}, natively {native}"
        );
    }
}

#[test]
fn more_files_can_be_mapped_than_can_be_open() {
    let scratch = Scratch::linux_guest("many_mappings");
    scratch.prepare("echo 'void *allocate_late(void) { return __builtin_malloc(123456); }' | gcc -g -shared -xc - -o late.so");
    let native = scratch.shell("ulimit -n 64; ./guest");
    assert!(native.stdout.contains("mapped = 20000"), "{native:?}");
    let run = scratch.shell("ulimit -n 64; $EMUMASSIF --massif-out-file=out/massif.%p ./guest");
    assert_eq!(run.behaviour(), native.behaviour(), "{}", run.stderr);
    run.assert_no_warning();
    assert!(run.profiles.iter().any(|profile| profile.contains(": allocate_late (")));
}

#[test]
fn lscpu_finds_the_cpus_and_their_caches() {
    let scratch = Scratch::with("linux");
    let run = scratch.emumassif("-q --cpus=3 lscpu --parse=cpu,core,socket,cache");
    run.assert_no_warning();
    assert!(run.stdout.ends_with("0,0,0,,0,0,0,0\n1,1,0,,1,1,1,0\n2,2,0,,2,2,2,0\n"), "{run:?}");
    // glibc takes its figure from CPUID.
    let sizes = scratch.emumassif(
        "-q sh -c 'getconf LEVEL2_CACHE_SIZE; cat /sys/devices/system/cpu/cpu1/cache/index2/size'",
    );
    let (from_cpuid, from_sys) = sizes.stdout.split_once('\n').unwrap();
    assert_eq!(format!("{}K\n", from_cpuid.parse::<u64>().unwrap() / 1024), from_sys);
}
