//! `emumassif-report html` and `--html-out-file`. The checks in real browsers are in tests/browser/.

use crate::harness::{EMUMASSIF, REPORT, Scratch};

/// The profiles that the browser's checks read. Each gets a page with `.html` after its name.
const PROFILES: &str = r#"
    g++ -g catalog.cpp -o catalog
    for guest in many_stacks deep_stack two_sizes; do gcc -g -w $guest.c -o $guest; done
    profile() { name=$1; shift; $EMUMASSIF --massif-out-file=$name.massif --json-out-file=$name.json "$@"; }
    cp catalog earlier
    profile old '--scope=load_*' ./earlier 800
    profile new '--scope=load_*' --leak-check=full ./catalog 1000
    profile resident --explain-resident=yes ./catalog 200
    profile tree --whole-tree=yes sh -c './catalog 100; ./catalog 200; true'
    profile many ./many_stacks 3000
    profile stacks --stacks=yes ./deep_stack
    profile launcher sh -c './catalog 1; true'
    profile small_first ./two_sizes 100 800
    profile large_first ./two_sizes 800 100
    head -n -3 new.massif > cut.massif
    jq '.finished = false | .reproducible = false' new.json > unfinished.json
    jq '.finished = false | .requested = true' new.json > requested.json
    jq '.warnings = ["a syscall was refused"]' new.json > warned.json
    jq '.suite = "catalog"' new.json > suite.json
    sed 's|catalog"|</script><img src=x>"|g; s|build_index(int)|</script><img src=x>|g' new.json > markup.json
    for file in *.json new.massif cut.massif regrowth.massif; do $REPORT html $file -o $file.html; done
    $REPORT html new.json --baseline=old.json -o compared.html
    $REPORT html large_first.json --baseline=small_first.json -o swapped.html
"#;

/// One program in three languages. In its older build the lines lie further down, and the two sizes differ.
const LANGUAGES: &str = r#"
    export GOCACHE=$PWD/cache
    for side in old new; do
        mkdir -p $side/{net,disk}
        for copy in s.py rows.py net/__init__.py disk/__init__.py; do cp table.py $side/$copy; done
        for file in store.*; do { [ $side = new ] || yes '' | head -7; cat $file; } > $side/$file; done
        [ $side = old ] && sizes='1100000 500000' || sizes='400000 1200000'
        cd $side
        rustc -g store.rs -o rs
        go build -o go store.go
        profile() {
            name=$1; shift
            $EMUMASSIF --retainers=yes --massif-out-file=/dev/null --json-out-file=$name.json --html-out-file=$name.html \
                "$@" $sizes
        }
        profile py --python=yes --clock=virtual --seed=0 /usr/bin/python3 -B store.py
        profile rs ./rs
        profile go --go=yes --clock=virtual --seed=0 ./go
        cd ..
    done
    for name in py rs go; do $REPORT html new/$name.json --baseline=old/$name.json -o $name.compared.html; done
"#;

fn run_checks(scratch: &Scratch, file: &str, browser: &str) {
    let checks = format!("{}/tests/browser/{file}", env!("CARGO_MANIFEST_DIR"));
    scratch.prepare(&format!("HOME=$PWD BROWSER_NAME={browser} REPORT={REPORT} node {checks} >&2"));
}

fn check_in(browser: &str) {
    let scratch = Scratch::with("page");
    let made = scratch.shell(&format!("set -e; REPORT={REPORT}; {PROFILES}"));
    assert_eq!(made.status, 0, "{}", made.stderr);
    run_checks(&scratch, "page.test.js", browser);
}

#[test]
fn the_page_works_for_python_rust_and_go() {
    let scratch = Scratch::built("page", &format!("EMUMASSIF={EMUMASSIF}; REPORT={REPORT}; {LANGUAGES}"));
    run_checks(&scratch, "languages.test.js", "chromium");
}

#[test]
fn every_report_gives_the_figures_of_generated_profiles() {
    run_checks(&Scratch::with("page"), "agreement.test.js", "chromium");
}

#[test]
fn the_page_works_in_chromium() {
    check_in("chromium");
}

#[test]
fn the_page_works_in_firefox() {
    check_in("firefox");
}

#[test]
fn a_page_never_replaces_a_profile_that_it_reads() {
    let scratch = Scratch::built("page", "gcc -g -w many_stacks.c -o guest");
    scratch.emumassif("--json-out-file=old.json ./guest 1");
    scratch.prepare("cp old.json new.json");
    for output in ["old.json", "./new.json"] {
        let run = scratch.report(&format!("html new.json --baseline=old.json -o {output}"));
        assert_eq!(run.status, 2);
        run.assert_said("is the profile itself");
    }
    scratch.prepare("cmp old.json new.json");
    scratch.report("html new.json --baseline=absent.json -o page.html").assert_said("absent.json");
    assert!(!scratch.path("page.html").exists());
}

#[test]
fn a_run_writes_the_page_that_its_profile_gives() {
    let scratch = Scratch::built("page", "g++ -g catalog.cpp -o catalog");
    let line = "--hermetic --retainers=yes ./catalog 100";
    scratch.emumassif(&format!("--html-out-file=%e.%n.html {line}")).assert_said("Page: catalog.1.html");
    scratch.emumassif(&format!("--json-out-file=p.json {line}"));
    // Only a stored profile has a name for the page to give.
    scratch.prepare(&format!(
        r#"{REPORT} html p.json -o /dev/stdout | sed 's/"facts":\["p.json",/"facts":[/' | cmp - catalog.1.html"#
    ));
}

#[test]
fn a_runs_page_gets_the_care_of_its_other_outputs() {
    let scratch = Scratch::with("page");
    for (options, complaint) in [
        ("--html-out-file=absent/page.html", "create its directory"),
        ("--html-out-file=same --json-out-file=same", "is named for two outputs"),
        ("--html-out-file=page.html --tests=new", "cannot be used together"),
    ] {
        let run = scratch.emumassif(&format!("{options} echo ran"));
        assert!(run.status != 0 && run.stdout.is_empty(), "{run:?}");
        run.assert_said(complaint);
    }
    scratch.emumassif("--trace-children=yes --html-out-file=%e.html sh -c 'ls; true'");
    scratch.emumassif("--seeds=1-2 --html-out-file=worst.html true");
    scratch.prepare(
        "grep -q 'memory profile' sh.html && grep -q 'memory profile' ls.html && test -s worst.html",
    );

    let mut profiler = scratch.start_emumassif("--html-out-file=killed.html sh -c 'read -r line'");
    profiler.wait_until("it saved", |_| scratch.path("killed.html").exists());
    profiler.signal("KILL");
    assert_eq!(profiler.finish().status, -9);
    scratch.prepare("grep -q 'This profile is unfinished' killed.html");
}
