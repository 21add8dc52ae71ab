//! `emumassif-report html`. The checks in real browsers are in tests/browser/page.test.js.

use crate::harness::{REPORT, Scratch};

/// The profiles that the browser's checks read. Each gets a page with `.html` after its name.
const PROFILES: &str = r#"
    g++ -g catalog.cpp -o catalog
    gcc -g -w many_stacks.c -o many_stacks
    profile() { name=$1; shift; $EMUMASSIF --massif-out-file=$name.massif --json-out-file=$name.json "$@"; }
    profile old '--scope=load_*' ./catalog 800
    profile new '--scope=load_*' --leak-check=full ./catalog 1000
    profile resident --explain-resident=yes ./catalog 200
    profile tree --whole-tree=yes sh -c './catalog 100; ./catalog 200; true'
    profile many ./many_stacks 3000
    head -n -3 new.massif > cut.massif
    jq '.finished = false | .reproducible = false' new.json > unfinished.json
    sed 's|catalog"|</script><img src=x>"|g; s|build_index(int)|</script><img src=x>|g' new.json > markup.json
    for file in *.json new.massif cut.massif; do $REPORT html $file -o $file.html; done
    $REPORT html new.json --baseline=old.json -o compared.html
"#;

fn check_in(browser: &str) {
    let scratch = Scratch::with("page");
    let made = scratch.shell(&format!("set -e; REPORT={REPORT}; {PROFILES}"));
    assert_eq!(made.status, 0, "{}", made.stderr);
    let checks = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/page.test.js");
    scratch.prepare(&format!("HOME=$PWD BROWSER_NAME={browser} REPORT={REPORT} node {checks} >&2"));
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
