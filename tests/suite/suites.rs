//! Whole test suites: directories of profiles, and the gate's formats.

use std::path::Path;

use crate::harness::{EMUMASSIF, Scratch};
use crate::scopes::{assert_peaks, scopes_in};

/// Runs commands with ours on the path, and returns all that they print, and then the last one's status.
fn follow(scratch: &Scratch, commands: &str) -> String {
    let ours = Path::new(EMUMASSIF).parent().unwrap().display();
    scratch.prepare(&format!(
        "unset CARGO_TARGET_DIR; export PATH={ours}:$PATH; exec 2>&1; set +e\n{commands}\necho status $?"
    ))
}

fn failures(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with("FAIL")).collect()
}

/// Two packages have a test of one name, one has a library and a binary, and the other is a proc-macro.
const WORKSPACE: &str = r##"
mkdir -p app/{src,tests} derive/{src,tests}
printf '[workspace]\nmembers = ["app", "derive"]\nresolver = "2"\n' > Cargo.toml
printf '[package]\nname = "app"\nedition = "2021"\n' > app/Cargo.toml
printf '[package]\nname = "derive"\nedition = "2021"\n[lib]\nproc-macro = true\n' > derive/Cargo.toml
holding() { echo "#[test] fn holds() { std::hint::black_box(vec![0_u8; $1]); }"; }
echo "#[cfg(test)] mod tests { $(holding 1000) }" > app/src/lib.rs
echo "fn main() {} $(holding 2000)" > app/src/main.rs
echo "#[cfg(test)] mod tests { $(holding 3000) }" > derive/src/lib.rs
holding 1048577 > derive/tests/it.rs
echo '#[test] fn finds_its_files() {
    std::fs::read(std::env::var("CARGO_MANIFEST_DIR").unwrap() + "/Cargo.toml").unwrap();
}' > app/tests/it.rs"##;

#[test]
fn a_whole_workspace_is_gated() {
    let scratch = Scratch::built("scopes", WORKSPACE);
    let commands =
        "emumassif --tests=new cargo test --workspace; emumassif-report check new --max-scope='*=1M'";
    let output = follow(&scratch, commands);
    assert_eq!(output.matches("test result: ok. 1 passed").count(), 5, "{output}");
    assert!(output.ends_with("status 1\n") && !output.contains("Warning"), "{output}");
    assert!(matches!(failures(&output)[..], [only] if only.contains("holds is 1,048,577 B")), "{output}");
    assert_peaks(&scratch, "new/app-app-src-lib-rs.json", &[("tests::holds", 1000)]);
    assert_peaks(&scratch, "new/app-app-src-main-rs.json", &[("holds", 2000)]);
}

#[test]
fn a_profile_that_would_replace_its_namesakes_is_pointed_out() {
    let scratch = Scratch::built("scopes", WORKSPACE);
    let runner =
        "emumassif --hermetic --env=CARGO* --env=LD_LIBRARY_PATH --scope=*::tests::* --json-out-file=%e.json";
    let cargo = format!("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='{runner}' cargo test");
    let output = follow(&scratch, &format!("{cargo} --lib"));
    assert!(output.ends_with("status 0\n"), "{output}");
    assert_peaks(&scratch, "derive/derive.json", &[("derive::tests::holds", 3000)]);
    let output = follow(&scratch, &format!("{cargo} --bins"));
    assert!(output.contains("Warning: the profile of app-") && output.contains("in app.json;"), "{output}");
}

#[test]
fn pythons_functions_are_scopes_under_pytest() {
    /// This allows for the objects around a test's buffer, and for the frames of 400 calls.
    const SMALL_OBJECTS: u64 = 50_000;
    let scratch = Scratch::with("scopes");
    let commands = "emumassif -q --hermetic --python=yes --scope='test_*' --scope='Test*.test_*' --json-out-file=tests.json \
        /usr/bin/python3 -B -m pytest -p no:cacheprovider
        emumassif-report check tests.json --max-scope='*=3M'";
    let output = follow(&scratch, commands);
    assert!(output.contains("6 passed") && output.ends_with("status 1\n"), "{output}");
    assert!(!output.contains("Warning"), "{output}");
    assert!(
        matches!(failures(&output)[..], [only] if only.contains("scope test_large is 5,000,")),
        "{output}"
    );
    let buffers = [
        ("TestCache.test_fills", 2_000_000),
        ("test_deep", 300_000),
        ("test_large", 5_000_000),
        ("test_namesake (test_other.py)", 200_000),
        ("test_namesake (test_suite.py)", 100_000),
        ("test_starts_thread", 700_000),
    ];
    let scopes = scopes_in(&scratch, "tests.json");
    assert_eq!(Vec::from_iter(scopes.keys()), buffers.map(|(name, _)| name));
    for (name, buffer) in buffers {
        let peak = scopes[name]["peak_bytes"].as_u64().unwrap();
        assert!((buffer..buffer + SMALL_OBJECTS).contains(&peak), "{name}: {peak}");
    }
    assert_eq!(scratch.report("check tests.json --max-scope=test_namesake=190K").status, 1);
}

/// In `same`, one scope grows by a byte, one is new and one vanishes. Each side also has a program of its own.
fn two_directories() -> Scratch {
    let scratch = Scratch::built(
        "scopes",
        "mkdir old new; gcc -g -w shapes.c -o same-0123456789abcdef
         sed 's/hold(1000)/hold(1001)/; s/test_inner/test_renamed/g' shapes.c > changed.c
         gcc -g -w changed.c -o same-fedcba9876543210; cp same-0* 'a<&\"b'; cp same-f* added",
    );
    for (side, program) in [("old", "same-0*"), ("old", "a?*b"), ("new", "same-f*"), ("new", "added")] {
        scratch.emumassif(&format!("--hermetic --scope='test_*' --json-out-file={side}/%e.json ./{program}"));
    }
    scratch
}

#[test]
fn directories_are_paired_by_name_in_every_format() {
    let scratch = two_directories();
    let text = scratch.report("check new --baseline=old");
    assert_eq!(
        (text.status, failures(&text.stdout)),
        (1, vec!["FAIL  against the baseline, scope test_plain is 1,001 B, and may be 1,000 B (+1 B)"])
    );
    for line in [
        "\nnew   scope test_renamed is new",
        "\ngone  scope test_inner has vanished",
        "added.json:\nnew   the profile is new",
        "a<&\"b.json:\ngone  the profile has vanished",
    ] {
        assert!(text.stdout.contains(line), "{line}: {}", text.stdout);
    }
    assert_eq!(scratch.report("check new --baseline=old --tolerance=1").status, 0);

    assert_eq!(scratch.report("check new --baseline=old --format=junit > gate.xml").status, 1);
    let parsed = scratch.prepare(
        "/usr/bin/python3 -c \"import xml.etree.ElementTree as tree
root = tree.parse('gate.xml').getroot()
print([suite.get('name') for suite in root], [case.get('name') for case in root.findall('*/*[failure]')])
print(root.get('tests'), len(root.findall('*/testcase')), root.get('skipped'), len(root.findall('*/*/skipped')))\"",
    );
    assert_eq!(
        parsed,
        "['added.json', 'same.json', 'a<&\"b.json'] ['against the baseline, scope test_plain']\n22 22 4 4\n"
    );

    let markdown = scratch.report("check new --baseline=old --format=markdown").stdout;
    assert!(markdown.starts_with("**Budgets: 1 exceeded, 17 held**"), "{markdown}");
    assert!(markdown.contains("plain | 1,001 B | 1,000 B |"), "{markdown}");

    let diff = scratch.report("diff old new").stdout;
    assert!(diff.contains("1 changed, 1 new, 1 vanished, 16 unchanged"), "{diff}");
    assert!(diff.contains("+1 B  test_plain (now 1,001 B)"), "{diff}");
    let markdown = scratch.report("diff old new --format=markdown").stdout;
    assert!(markdown.contains("| +1 | 1,000 | 1,001 | <code>test&#95;plain</code> |"), "{markdown}");
    let query = r#"jq -c '[.new, (.profiles["same.json"].scopes | map([.name, .status, .change_bytes]))]'"#;
    assert_eq!(
        scratch.report(&format!("diff old new --format=json | {query}")).stdout.trim(),
        r#"[["added.json"],[["test_renamed","new",400],["test_plain","changed",1],["test_inner","vanished",-400]]]"#
    );
}

#[test]
fn a_budget_that_could_never_fail_is_pointed_out() {
    let scratch = two_directories();
    let status = |line: &str| scratch.report(line).status;
    assert_eq!([1001, 1000].map(|size| status(&format!("check new --max-scope='*_plain={size}'"))), [0, 1]);
    let blind = scratch.report("check new/same.json --max-function=test_recursive=1");
    blind.assert_said("profile with --scope='test_recursive' and use --max-scope");
    assert_eq!(blind.status, 0);

    scratch.prepare(
        "mkdir empty other damaged; cp new/added.json other; cp new/* damaged; echo { > damaged/cut.json",
    );
    for (line, cure) in [
        ("check new --max-scope=plain=1", "no scope in new matches plain"),
        ("check new/same.json --max-scope=plain=1", "profile with --scope='plain'"),
        ("check empty --max-peak=1G", "empty has no profile"),
        ("check other --baseline=old", "name them with %e"),
        ("check new --baseline=old/same.json", "give two profiles, or two directories"),
        ("check damaged --max-peak=1G", "cut.json is damaged"),
    ] {
        let run = scratch.report(line);
        run.assert_said(cure);
        assert_eq!(run.status, 2, "{line}");
    }
}

#[test]
fn a_glob_passes_variables_through_hermetic_in_a_fixed_order() {
    let scratch = Scratch::with("scopes");
    let run = scratch.shell("env A_2=b A_1=a B_1=c $EMUMASSIF --hermetic --env='A_*' env | grep _");
    assert_eq!(run.stdout, "A_1=a\nA_2=b\n");
    scratch.emumassif("--env='A_*=1' env").assert_said("drop the value");
}

#[test]
fn only_the_profiles_named_after_programs_are_hidden_from_them() {
    let scratch = Scratch::built("scopes", "mkdir here; touch here/{data,sh,ls}.json");
    let run = scratch.emumassif("--trace-children=yes --json-out-file=here/%e.json sh -c 'ls here; :'");
    assert_eq!(run.stdout, "data.json\n");
    assert_eq!(scratch.prepare("jq -r '.command[0]' here/{sh,ls}.json"), "sh\nls\n");
}
