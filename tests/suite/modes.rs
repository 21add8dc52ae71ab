//! What Massif cannot see: observed allocators, resident pages, large frames, and running out of memory.

use crate::harness::{Run, Scratch, number_after, peak_snapshot, without_addresses};

const MIB: u64 = 1 << 20;

/// The bytes in the peak's nodes that have this label.
fn bytes_at(run: &Run, label: &str) -> u64 {
    let peak = without_addresses(peak_snapshot(run.profile()));
    let nodes = peak.lines().filter_map(|line| line.split_once(": ")?.1.split_once(' '));
    nodes.filter(|node| node.1.starts_with(label)).map(|node| node.0.parse::<u64>().unwrap()).sum()
}

fn last_heap(run: &Run) -> u64 {
    number_after(run.profile().rsplit_once("time=").unwrap().1, "mem_heap_B=")
}

#[test]
fn call_sites_hold_the_same_bytes_under_every_allocator() {
    let scratch = Scratch::with("modes");
    for (compiler, libraries, options, allocator) in [
        ("gcc", "", "", "malloc (replaced)"),
        ("gcc", "", "--allocator=observe", "malloc (observed)"),
        ("gcc -static", "", "", "malloc (observed)"),
        ("gcc -static-pie", "", "", "malloc (observed)"),
        ("musl-gcc -static", "", "", "malloc (observed)"),
        ("gcc", "-ljemalloc", "", "jemalloc (observed)"),
        ("gcc", "-l:libjemalloc_pic.a -lm -lstdc++", "", "jemalloc (observed)"),
        ("gcc", "-lmimalloc", "", "mimalloc (observed)"),
        ("gcc", "-l:libtcmalloc_minimal.so.4", "", "tcmalloc (observed)"),
    ] {
        scratch.prepare(&format!("{compiler} -g -w -O1 -fno-builtin sites.c -o guest {libraries}"));
        let run = scratch.emumassif(&format!("--threshold=0 --peak-inaccuracy=0 {options} ./guest"));
        assert_eq!(run.behaviour(), (0, "done\n"));
        run.assert_said(allocator);
        let sites = [10, 11, 12, 13, 14, 15].map(|line| bytes_at(&run, &format!("main (sites.c:{line})")));
        assert_eq!(
            sites,
            [10000, 20000, 30000, 6400, 5000, 7000],
            "{compiler} {libraries}: {}",
            peak_snapshot(run.profile())
        );
    }
}

#[test]
fn private_and_standard_entry_points_share_blocks() {
    let scratch = Scratch::built("modes", "gcc -g -w -fno-builtin mixed.c -o guest -ljemalloc");
    let run = scratch.emumassif("--threshold=0 --detailed-freq=1 ./guest");
    assert_eq!(
        (run.status, bytes_at(&run, "main (mixed.c:6)"), bytes_at(&run, "main (mixed.c:8)")),
        (0, 20 * MIB, 4050)
    );
    let own_at_exit =
        run.profile().rsplit_once("time=").unwrap().1.lines().filter(|line| line.contains("mixed.c"));
    assert_eq!(own_at_exit.map(|line| number_after(line, ": ")).max(), Some(0));
    scratch.emumassif("--allocator=replace true").assert_said("no allocation was seen");
    scratch
        .emumassif("-q --allocator=replace ./guest")
        .assert_said("jemalloc's own entry points were not seen");
}

#[test]
fn rust_global_allocators_are_seen() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/rust_allocators/Cargo.toml");
    let target = env!("CARGO_TARGET_TMPDIR");
    // A release build calls the allocator directly, where a debug build goes through Rust's own entry points.
    for (allocator, profile, directory) in [
        ("mimalloc", "dev", "debug"),
        ("mimalloc", "release", "release"),
        ("snmalloc-rs", "dev", "debug"),
        ("tikv-jemallocator", "dev", "debug"),
    ] {
        let build = format!(
            "cargo build -q --locked --manifest-path '{manifest}' --target-dir '{target}' \
             --profile {profile} -F {allocator}; cp '{target}/{directory}/guest' ."
        );
        let run = Scratch::built("modes", &build).emumassif("--threshold=0 --peak-inaccuracy=0 ./guest");
        assert_eq!(run.behaviour(), (0, "20971520 1000\n"));
        run.assert_no_warning();
        let held = ["guest::make_table (", "guest::make_boxes ("].map(|label| bytes_at(&run, label));
        assert_eq!(held, [20 * MIB, 160_000], "{allocator}: {}", run.stderr);
        assert!(last_heap(&run) < 10_000, "{allocator}");
    }
}

#[test]
fn a_named_allocator_is_observed_through_every_way_of_leaving_it() {
    let scratch = Scratch::built("modes", "g++ -g -O2 pool.cpp -o guest");
    let named = "--custom-alloc=pool::take:2 '--custom-alloc=pool::take_many(unsigned long, unsigned long):1,2' --custom-free=pool::give:2";
    for policy in ["auto", "observe"] {
        let run = scratch
            .emumassif(&format!("--allocator={policy} --threshold=0 --peak-inaccuracy=0 {named} ./guest"));
        let sites = ["after_failure", "main (pool.cpp:33)", "worker()", "fails", "pool::"]
            .map(|label| bytes_at(&run, label));
        assert_eq!(sites, [30_000, 50_000, 400_000, 0, 0], "{}", peak_snapshot(run.profile()));
    }
    scratch
        .emumassif("-q --custom-alloc=pool::tkae:2 ./guest")
        .assert_said("./guest has no function pool::tkae");
}

#[test]
fn pages_are_counted_when_mapped_or_when_first_written() {
    let scratch = Scratch::built("modes", "gcc -g -w sparse.c -o guest");
    let mapped = scratch.emumassif("--pages-as-heap=yes ./guest");
    assert!((1024 * MIB..1030 * MIB).contains(&number_after(&mapped.stderr, "Peak of mapped pages:")));

    let run = scratch.emumassif("--pages-as-heap=resident --time-unit=B --peak-inaccuracy=0 ./guest");
    let peak = number_after(&run.stderr, "Peak of resident pages:");
    assert!(
        (8 * MIB..9 * MIB).contains(&peak) && peak == number_after(&run.stderr, "touched anonymous memory:"),
        "{}",
        run.stderr
    );
    assert_eq!(
        [13, 14, 15].map(|line| bytes_at(&run, &format!("main (sparse.c:{line})"))),
        [5 * MIB, 2 * MIB, MIB]
    );
    assert!(last_heap(&run) < MIB);
}

/// Runs a command that prints its own resident anonymous KiB, and compares our peak with that figure natively.
#[track_caller]
fn assert_resident_like_native(scratch: &Scratch, line: &str) -> Run {
    // Huge pages would round the native figure up.
    let without_huge_pages = "perl -e 'syscall(157, 41, 1, 0, 0, 0); exec @ARGV'";
    let native =
        1024 * scratch.native(&format!("{without_huge_pages} {line}")).stdout.trim().parse::<u64>().unwrap();
    let run = scratch.emumassif(&format!("--pages-as-heap=resident {line}"));
    let peak = number_after(&run.stderr, "Peak of resident pages:");
    println!("{line}: {peak} B, and natively {native} B");
    assert!(peak.abs_diff(native) < native * 15 / 100);
    run
}

#[test]
fn a_stripped_go_program_shows_its_own_function() {
    let scratch = Scratch::built("modes", "GOCACHE=$PWD/cache go build -ldflags='-s -w' -o guest hoard.go");
    let run = assert_resident_like_native(&scratch, "./guest");
    assert!(bytes_at(&run, "main.hoard (hoard.go:16)") >= 39 * MIB, "{}", run.stderr);
    assert!(bytes_at(&run, "main.main (hoard.go:23)") >= 40 * MIB, "{}", peak_snapshot(run.profile()));
    scratch.emumassif("-q ./guest").assert_said("its profile is empty. This is a Go program: --go=yes");
}

#[test]
fn pythons_arenas_are_pointed_out_and_then_seen() {
    let scratch = Scratch::with("modes");
    let line = r#"python3 -c 'x = [str(i) * 20 for i in range(200000)]; print(open("/proc/self/status").read().split("RssAnon:")[1].split()[0])'"#;
    scratch.emumassif(line).assert_said("--pages-as-heap=resident shows it");
    assert_resident_like_native(&scratch, line);
}

#[test]
fn each_threads_deepest_stack_is_found() {
    let scratch = Scratch::built("modes", "gcc -g -O1 -fno-stack-clash-protection frames.c -o guest");
    let run = scratch.emumassif("--stacks=yes ./guest");
    let (main, thread) = run.stderr.split_once("Stack of thread 5000001").unwrap();
    assert!((3_299_000..3_301_000).contains(&number_after(main, "at most")), "{main}");
    assert!(main.contains("leaf (frames.c:7)") && main.contains("huge (frames.c:8)"), "{main}");
    assert!(
        (299_000..301_000).contains(&number_after(thread, "at most")) && thread.contains("start_thread"),
        "{thread}"
    );
    assert_eq!(number_after(peak_snapshot(run.profile()), "mem_stacks_B="), number_after(main, "at most"));
}

#[test]
fn a_memory_limit_kills_with_a_profile_of_that_moment() {
    let run = Scratch::built("modes", "gcc -g -fno-builtin hoard.c -o guest")
        .emumassif("-q --memory-limit=50M ./guest");
    assert_eq!((run.status, bytes_at(&run, "main (hoard.c:5)"), last_heap(&run)), (-9, 50 * MIB, 50 * MIB));
    run.assert_said("more than the --memory-limit of 52,428,800 B");
}

#[test]
fn client_requests_print_and_write_reports() {
    let scratch = Scratch::built("modes", "gcc -g requests.c -o guest");
    let run = scratch.emumassif("-q --xtree-memory=allocs --xtree-memory-file=at-exit ./guest");
    assert_eq!(run.status, 1);
    run.assert_said("** text   -12|ff  |1099511627776 z% 1 2 3\n");
    run.assert_said("unknown monitor command `nonsense`");
    assert!(
        scratch
            .prepare("callgrind_annotate --auto=no out/xtree")
            .contains("4,321 (100.0%) 1 (100.0%)  requests.c:main")
    );
}

#[test]
fn qemu_starts_and_quits() {
    let scratch = Scratch::with("modes");
    for mode in ["no", "yes"] {
        let qemu = "qemu-system-x86_64 -nodefaults -display none -monitor stdio -S <<< quit";
        let run =
            scratch.emumassif(&format!("--trace-children=yes --log-file=log --pages-as-heap={mode} {qemu}"));
        assert!(run.status == 0 && run.stdout.contains("(qemu)"), "{run:?}");
        assert!(run.profile().contains("heap_tree=peak"));
    }
}
