//! `emumassif-report diff` and `check`, and the JSON profile that they read.

use crate::harness::Scratch;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.json");

/// Builds app.c and profiles it into NAME.json and NAME.massif.
fn profile(scratch: &Scratch, name: &str, index_bytes: u32, line: &str) {
    scratch.prepare(&format!("gcc -g -w -fno-builtin -DINDEX_BYTES={index_bytes} app.c -o guest"));
    scratch
        .emumassif(&format!("--hermetic --json-out-file={name}.json --massif-out-file={name}.massif {line}"));
}

fn with_baseline() -> Scratch {
    let scratch = Scratch::with("gate");
    profile(&scratch, "old", 50_000, "./guest");
    scratch
}

#[test]
fn the_json_profile_has_the_documented_figures() {
    let query = "[.format_version, .finished, .reproducible, .allocations, .allocated_bytes, .peak.bytes, .at_exit.bytes, .exit.status, \
                 (.objects | map(.build_id | length) | min), [.stacks[] | [.peak_bytes, .at_exit_bytes, .allocations]], \
                 .frames[.stacks[0].frames[0]].calls[0].function, (.timeline[] | select(.massif_peak) | .tree)]";
    assert_eq!(
        with_baseline().prepare(&format!("jq -c '{query}' old.json")),
        "[1,true,true,3,150007,150007,7,0,40,[[50000,0,1],[7,7,1],[100000,0,1]],\"load_index\",[[0,50000],[1,7],[2,100000]]]\n"
    );
}

#[test]
fn one_more_byte_fails_and_is_named() {
    let scratch = with_baseline();
    profile(&scratch, "new", 50_001, "./guest");
    let run = scratch.report("check new.json --baseline=old.json");
    assert_eq!(
        (run.status, run.stdout.lines().last().map(str::trim)),
        (1, Some("+1 B  load_index <- main")),
        "{run:?}"
    );
    for holds in [
        "old.json --baseline=new.json",
        "new.json --baseline=old.json --tolerance=1",
        "new.json --baseline=old.json --tolerance=0.01%",
    ] {
        assert_eq!(scratch.report(&format!("check {holds}")).status, 0, "{holds}");
    }
    scratch.valgrind("--massif-out-file=out/theirs ./guest");
    scratch.prepare("cp out/theirs theirs");
    for files in ["old.json new.json", "old.massif new.massif", "old.massif theirs"] {
        assert_eq!(
            scratch.report(&format!("diff {files}")).stdout,
            "Peak: 150,008 B, from 150,007 B (+1 B)\n            +1 B  load_index <- main\n"
        );
    }
    let markdown = scratch.report("diff new.json old.json --format=markdown").stdout;
    assert!(markdown.contains("| -1 | 50,001 | 50,000 | <code>load&#95;index</code> |"), "{markdown}");
    let query = "jq -c '.changes | map([.function, .change_bytes])'";
    let json = scratch.report(&format!("diff old.json new.json --format=json | {query}")).stdout;
    assert_eq!(json, "[[\"load_index\",1]]\n");
}

#[test]
fn growth_in_rust_and_cpp_is_laid_at_the_users_function() {
    let scratch = Scratch::with("gate");
    for (build, function) in [
        (
            "echo '#[inline(never)] fn table() -> Vec<u8> { vec![1; SIZE] } fn main() { std::hint::black_box(table()); }' | sed s/SIZE/$N/ > a.rs; rustc -g -O a.rs -o guest",
            "a::table",
        ),
        (
            "printf '#include <vector>\\nvoid table() { std::vector<char> v(SIZE); } int main() { table(); }' > a.cpp; g++ -g -DSIZE=$N a.cpp -o guest",
            "table()",
        ),
    ] {
        for bytes in [900_000, 900_001] {
            scratch.prepare(&format!("N={bytes}; {build}"));
            scratch.emumassif(&format!("--json-out-file={bytes}.json ./guest"));
        }
        let run = scratch.report("check 900001.json --baseline=900000.json");
        assert!(run.status == 1 && run.stdout.contains(&format!("+1 B  {function} <-")), "{run:?}");
    }
}

#[test]
fn comments_and_another_directory_change_nothing() {
    let first = with_baseline();
    let second = Scratch::built("gate", "sed -i 's|^static|/* A comment. */\\n\\n&|' app.c");
    profile(&second, "new", 50_000, "./guest");
    for kind in ["json", "massif"] {
        let run = first.report(&format!("diff old.{kind} {}.{kind}", second.path("new").display()));
        assert_eq!(run.behaviour(), (0, "No change: the peak is 150,007 B, held by the same functions\n"));
    }
}

#[test]
fn each_budget_holds_at_its_limit_and_fails_below_it() {
    let scratch = with_baseline();
    let instructions = scratch.prepare("jq .instructions old.json").trim().parse().unwrap();
    for (budget, limit) in [
        ("peak", 150_007),
        ("at-exit", 7),
        ("allocations", 3),
        ("instructions", instructions),
        ("function=load_names", 7_u64),
    ] {
        let status = |limit| scratch.report(&format!("check old.json --max-{budget}={limit}")).status;
        assert_eq!(status(limit), 0, "{budget}");
        assert_eq!(status(limit - 1), 1, "{budget}");
    }
}

#[test]
fn unusable_input_never_passes() {
    let scratch = with_baseline();
    profile(&scratch, "failed", 50_000, "./guest fail");
    profile(&scratch, "aborted", 50_000, "./guest abort");
    profile(&scratch, "observed", 50_000, "--allocator=observe ./guest");
    profile(&scratch, "nothing", 50_000, "true");
    scratch.prepare(
        "jq .finished=false old.json > unfinished.json; jq .format_version=2 old.json > newer.json; head -c 900 old.json > cut.json
        jq '.stacks[0].frames=[99]' old.json > wild.json; : > blank.json; sed '/n0/,$d' old.massif > cut.massif",
    );
    for (line, message) in [
        ("check old.json --baseline=failed.json", "failed.json has exit status 1"),
        ("check old.json --baseline=observed.json", "observed.json is of another mode"),
        ("check aborted.json --max-peak=1G", "died by signal 6"),
        ("check nothing.json --max-peak=1G", "nothing.json is empty"),
        ("check unfinished.json --max-peak=1G", "did not finish"),
        ("check newer.json --max-peak=1G", "has format version 2"),
        ("check cut.json --max-peak=1G", "cut.json is damaged"),
        ("check wild.json --max-peak=1G", "an index is out of range"),
        ("check blank.json --max-peak=1G", "blank.json is empty"),
        ("check missing.json --max-peak=1G", "cannot read missing.json"),
        ("check old.massif --max-peak=1G", "--json-out-file"),
        ("check old.json --max-function=load_indx=1", "passes through load_indx"),
        ("check old.json", "required"),
        ("diff old.massif cut.massif", "cut.massif is cut short"),
        ("diff old.massif app.c", "line 4 should be cmd:"),
    ] {
        let run = scratch.report(line);
        assert_eq!(run.behaviour(), (2, ""), "{line}");
        run.assert_said(message);
    }
}

#[test]
fn doubtful_comparisons_get_warnings() {
    let scratch = with_baseline();
    scratch.prepare(r#"jq '.reproducible = false | .outside_influence = "why" | .objects[-1].build_id = "00"' old.json > new.json"#);
    let run = scratch.report("check new.json --baseline=old.json");
    assert_eq!(run.status, 0);
    run.assert_said("new.json is not reproducible, so its figures may vary: why");
    run.assert_said("differ from the baseline's: /usr/lib/x86_64-linux-gnu/libc.so.6");
}

#[test]
fn files_saved_on_windows_read_like_clean_ones() {
    let scratch = with_baseline();
    for kind in ["json", "massif"] {
        scratch.prepare(&format!(r"(printf '\xef\xbb\xbf\n'; sed 's/$/\r\n\r/' old.{kind}) > saved"));
        assert!(scratch.report(&format!("diff old.{kind} saved")).stdout.starts_with("No change"), "{kind}");
    }
}

/// Never regenerate the fixture: it stands for the profiles that users have stored.
#[test]
fn a_stored_version_1_profile_still_opens() {
    let scratch = with_baseline();
    assert_eq!(scratch.report(&format!("check old.json --baseline='{FIXTURE}'")).status, 0);
    assert!(
        scratch
            .report(&format!("diff '{FIXTURE}' old.json"))
            .stdout
            .starts_with("No change: the peak is 150,007 B")
    );
}
