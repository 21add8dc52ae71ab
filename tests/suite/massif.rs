//! Our files against the installed Valgrind's, on the same command.

use crate::harness::{Scratch, assert_same_lines, number_after, peak_snapshot, without_addresses};

/// How much of two profiles must agree.
#[derive(Clone, Copy)]
enum Level {
    /// Every line, apart from addresses.
    Full,
    /// Every snapshot's numbers and kind.
    Sizes,
    /// The peak's nodes in the guest's own sources, since the rest depends on timing or on the environment.
    Peak,
}

/// Whether a tree's line names a source file of the guest's own.
fn is_own_node(scratch: &Scratch, line: &str) -> bool {
    let Some((_, place)) = line.rsplit_once('(') else { return false };
    place.split_once(':').is_some_and(|(file, _)| scratch.path(file).exists())
}

fn comparable(scratch: &Scratch, profile: &str, level: Level) -> String {
    let is_node = |line: &str| line.trim_start().starts_with('n');
    let profile = without_addresses(profile);
    match level {
        Level::Full => profile,
        Level::Sizes => profile.lines().filter(|line| !is_node(line)).collect::<Vec<_>>().join("\n"),
        Level::Peak => {
            let mut own = Vec::new();
            for line in peak_snapshot(&profile).lines() {
                if is_own_node(scratch, line)
                    && let Some((_, bytes_and_label)) = line.split_once(": ")
                {
                    own.push(bytes_and_label);
                }
            }
            assert!(!own.is_empty(), "the peak names none of the guest's functions");
            own.sort_unstable();
            own.join("\n")
        }
    }
}

fn assert_prints_as_ms_print(scratch: &Scratch, profile: &str) {
    // ms_print drops whatever follows a `#`, which we keep.
    std::fs::write(
        scratch.path("theirs"),
        profile.replace('#', "").replace("\n-----------", "\n#-----------"),
    )
    .unwrap();
    for options in ["", "--threshold=0 --x=33 --y=7", "--threshold=20.5% --x=4 --y=50"] {
        let theirs = scratch.native(&format!("ms_print {options} theirs"));
        let ours = scratch.report(&format!("print {options} theirs"));
        assert!(theirs.stdout.contains("Number of snapshots"), "{}", theirs.stderr);
        assert_same_lines(&theirs.stdout, &ours.stdout, options);
    }
}

fn compare(build: &str, line: &str, level: Level) {
    let scratch =
        Scratch::built("massif", &format!("c() {{ gcc -g -O0 -w -fno-builtin \"$@\" -o guest; }}; {build}"));
    let theirs = scratch.valgrind(line);
    let ours = scratch.emumassif(line);
    assert_eq!(theirs.behaviour(), ours.behaviour(), "{}", ours.stderr);
    assert_eq!(theirs.profiles.len(), ours.profiles.len());
    for (theirs, mine) in theirs.profiles.iter().zip(&ours.profiles) {
        assert_same_lines(
            &comparable(&scratch, theirs, level),
            &comparable(&scratch, mine, level),
            &ours.stderr,
        );
        assert_prints_as_ms_print(&scratch, theirs);
    }
}

/// `c` compiles C with debug information and no optimisation.
macro_rules! cases {
    ($($name:ident: $level:ident, $build:expr, $line:literal;)*) => {$(
        #[test]
        fn $name() {
            compare($build, concat!("--time-unit=B ", $line), Level::$level);
        }
    )*};
}

const TEXT: &str = "cat /usr/share/common-licenses/* > text";

cases! {
    tree: Full, "c tree.c", "./guest";
    tree_in_full: Full, "c tree.c", "--threshold=0 --detailed-freq=1 --heap-admin=0 ./guest";
    tree_coarse: Full, "c tree.c", "--threshold=12.5 --heap-admin=40 --detailed-freq=3 ./guest";
    no_heap: Full, "c tree.c", "--heap=no ./guest";
    no_debug_information: Full, "c tree.c -g0 -no-pie", "./guest";
    stripped: Full, "c tree.c -s", "./guest";
    instructions: Peak, "c tree.c", "--time-unit=i ./guest";
    alignment: Full, "c tree.c", "--massif:alignment=64 ./guest";
    resize: Full, "c resize.c", "--detailed-freq=1 ./guest";
    churn: Full, "c churn.c", "./guest 6000";
    churn_with_ties: Full, "c churn.c", "--max-snapshots=11 --detailed-freq=4 ./guest 3000 uniform";
    fragments: Full, "c fragments.c", "./guest";
    peaks: Full, "c peaks.c", "./guest";
    peaks_exact: Full, "c peaks.c", "--peak-inaccuracy=0 ./guest";
    peaks_loose: Full, "c peaks.c", "--peak-inaccuracy=10 ./guest";
    aligned: Full, "c aligned.c", "./guest";
    slop: Full, "c slop.c", "./guest";
    libc_calls: Full, "c libc_calls.c", "./guest";
    no_libc_freeres: Sizes, "c libc_calls.c", "--run-libc-freeres=no ./guest";
    new_forms: Full, "g++ -g -std=c++17 new_forms.cpp -o guest", "./guest";
    no_cxx_freeres: Sizes, "g++ -g -std=c++17 new_forms.cpp -o guest", "--run-cxx-freeres=no ./guest";
    throwing: Full, "g++ -g -std=c++17 throwing.cpp -o guest", "./guest";
    containers: Peak, "g++ -g containers.cpp -o guest", "--threshold=0 ./guest 300";
    alloc_fn: Full, "c wrappers.c",
        "--detailed-freq=1 --alloc-fn=grab --alloc-fn=grab_checked --alloc-fn=grab_indirect '--alloc-fn=hid*' ./guest";
    main_as_alloc_fn: Full, "c tree.c", "--alloc-fn=main ./guest";
    ignore_fn: Full, "c wrappers.c",
        "--detailed-freq=1 --alloc-fn=grab --alloc-fn=grab_checked --ignore-fn=hidden --ignore-fn=hidden_indirect ./guest";
    recurse: Full, "c recurse.c", "./guest 100";
    depth: Full, "c recurse.c", "--depth=3 ./guest 100";
    inlined: Full, "gcc -g -O2 inlined.c -o guest", "./guest";
    inlined_dwarf_4: Full, "gcc -gdwarf-4 -O2 inlined.c -o guest", "./guest";
    inlined_compressed: Full, "gcc -g -gz -O2 inlined.c -o guest", "./guest";
    inlined_off: Full, "gcc -g -O2 inlined.c -o guest", "--read-inline-info=no ./guest";
    separate_debug_file: Full,
        "gcc -g -O2 inlined.c -o guest; objcopy --only-keep-debug guest guest.debug; objcopy -S --add-gnu-debuglink=guest.debug guest",
        "./guest";
    debug_frame_only: Full, "gcc -g -O2 -fno-asynchronous-unwind-tables inlined.c -o guest", "./guest";
    threads: Peak, "c threads.c", "./guest";
    spawn: Full, "c spawn.c", "./guest";
    spawn_traced: Full, "c spawn.c", "--trace-children=yes ./guest";
    spawn_skipped: Full, "c spawn.c", "--trace-children=yes '--trace-children-skip=*gu?st' ./guest";
    spawn_skipped_by_argument: Full, "c spawn.c", "--trace-children=yes '--trace-children-skip-by-arg=x,ag*' ./guest";
    plugin: Peak, "gcc -g -DLIBRARY -shared -fPIC plugin.c -o libplugin.so; c plugin.c", "./guest";
    signals: Full, "c signals.c", "./guest";
    segmentation_fault: Sizes, "c signals.c", "./guest segv";
    abort: Sizes, "c signals.c", "./guest abort";
    pages: Peak, "c pages.c", "--pages-as-heap=yes ./guest";
    client_requests: Full, "c pool.c", "./guest";
    raw_symbols: Full, "g++ -g -std=c++17 throwing.cpp -o guest", "--demangle=no ./guest";
    full_paths: Full, "mkdir -p a/b; mv tree.c a/b; c a/b/tree.c", "--fullpath-after=nowhere --fullpath-after=/a/ ./guest";
    whole_paths: Full, "c tree.c", "--fullpath-after= ./guest";
    below_main: Full, "c tree.c", "--show-below-main=yes --depth=3 ./guest";
    own_malloc_left_alone: Full, "echo 'void *malloc(long n) { return sbrk(n); } void free(void *p) {}' > own.c; c -include unistd.h own.c peaks.c",
        "--soname-synonyms=somalloc=nouserintercepts ./guest";
    fortran: Full, "gfortran -g grid.f90 -o guest", "./guest";
    rust: Peak, "rustc -g collections.rs -o guest", "./guest";
    bzip2: Full, TEXT, "bzip2 -c text";
    sort: Full, TEXT, "sort --parallel=1 -S 8M text";
    jq: Full, TEXT, "jq -Rs 'split(\"\\n\") | map(select(length > 70) | ascii_upcase) | sort | .[:5]' text";
    sqlite3: Full, TEXT,
        "sqlite3 :memory: 'create table t(line)' '.separator ^' '.import text t' 'create index i on t(line)' 'select count(distinct line) from t'";
}

#[test]
fn the_peak_stack_is_within_one_percent() {
    let scratch = Scratch::built("massif", "gcc -g -w -fno-builtin recurse.c -o guest");
    let line = "--stacks=yes --peak-inaccuracy=0 ./guest 400";
    assert_prints_as_ms_print(&scratch, scratch.valgrind(&format!("--time-unit=ms {line}")).profile());
    let [theirs, ours] = [scratch.valgrind(line), scratch.emumassif(line)]
        .map(|run| number_after(peak_snapshot(run.profile()), "mem_stacks_B="));
    assert!(theirs.abs_diff(ours) <= theirs / 100, "{theirs} {ours}");
}

#[test]
fn xtree_reports() {
    let scratch = Scratch::built("massif", "gcc -g -w -fno-builtin tree.c -o guest");
    for options in [
        "--xtree-memory-file=report",
        "--xtree-memory-file=report --xtree-compress-strings=no",
        "--xtree-memory-file=report.ms",
    ] {
        let [theirs, ours] = [Scratch::valgrind, Scratch::emumassif].map(|profile| {
            profile(&scratch, &format!("--xtree-memory=full {options} ./guest"));
            without_addresses(&scratch.prepare("grep -v -e ^pid: -e ^time= report*; rm report*"))
        });
        assert_same_lines(&theirs, &ours, options);
    }
}
