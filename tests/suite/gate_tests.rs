//! `check` and `diff` on more than a program's peak: other figures, the profiles of `--tests`, and blind profiles.

use crate::harness::{Run, Scratch};

const GITHUBS_LIMIT: usize = 1 << 20;

/// 1.json and 5.json differ in their allocations, and more.json from 1.json by one byte in `test_hold`.
fn requests() -> Scratch {
    let scratch = Scratch::built("gate", "gcc -g -fno-builtin requests.c -o guest; mkdir old new");
    for (name, arguments) in [("1", "1 5000"), ("5", "5 5000"), ("more", "1 5001")] {
        scratch.emumassif(&format!(
            "--hermetic --scope='test_*' --json-out-file={name}.json ./guest {arguments}"
        ));
    }
    scratch
}

/// Copies a profile as one of a suite's, after a jq filter.
fn as_tests(scratch: &Scratch, from: &str, suite: &str, filter: &str, to: &str) {
    scratch.prepare(&format!("jq -c '.suite = \"{suite}\" | {filter}' {from}.json > {to}.json"));
}

fn only(test: &str) -> String {
    format!(".scopes |= map(select(.name == \"{test}\"))")
}

#[track_caller]
fn assert_shows(run: &Run, status: i32, text: &str) {
    assert!(run.status == status && run.stdout.contains(text), "expected {status} and {text:?} in {run:#?}");
}

#[track_caller]
fn assert_refused(scratch: &Scratch, line: &str, message: &str) {
    let run = scratch.report(line);
    run.assert_said(message);
    assert_eq!(run.status, 2, "{line}");
}

#[test]
fn more_allocations_fail_only_when_they_are_compared() {
    let scratch = requests();
    let check = |options: &str| scratch.report(&format!("check 5.json --baseline=1.json {options}"));
    assert_eq!(check("").status, 0);
    assert_shows(
        &check("--compare=peak,allocations"),
        1,
        "allocations of scope test_request is 5,000, and may be 1,000 (+4,000)\n        \
         +4,000 allocations  encode <- test_request <- main\n",
    );
    assert_shows(&check("--compare=allocated"), 1, "+256,000 B  encode <-");
    assert_eq!(
        [4000, 3999].map(|slack| check(&format!("--compare=allocations --tolerance={slack}")).status),
        [0, 1]
    );
    assert_refused(
        &scratch,
        "check 5.json --baseline=1.json --compare=peak,allocations --tolerance=64K",
        "percentage",
    );

    let diff =
        |format: &str| scratch.report(&format!("diff 1.json 5.json --compare=allocations --format={format}"));
    assert_shows(&diff("text"), 0, "Allocations: 5,001, from 1,001 (+4,000)\n");
    assert_shows(&diff("text"), 0, "+4,000 allocations  test_request (now 5,000)\n");
    assert_shows(&diff("markdown"), 0, "| +4,000 | 1,000 | 5,000 | <code>encode</code> |");
    let query = "json | jq -c '.allocations.scopes | map([.name, .change_count, .changes[0].function])'";
    assert_eq!(diff(query).stdout, "[[\"test_request\",4000,\"encode\"]]\n");
}

#[test]
fn a_figure_that_one_side_lacks_never_passes() {
    let scratch = requests();
    scratch.prepare(
        "jq 'del(.scopes[].instructions, .scopes[].allocated_by)' 1.json > early.json; cp out/massif.* massif
         jq '.scopes[0].allocated_by[0][0] = 99' 1.json > wild.json",
    );
    as_tests(&scratch, "early", "s", ".", "old/a");
    as_tests(&scratch, "1", "s", ".scopes[].instructions = 7", "new/a");
    for line in [
        "check 1.json --baseline=early.json --compare=instructions",
        "diff early.json 1.json --compare=instructions",
        "check new --baseline=old --compare=instructions",
        "diff old new --compare=instructions",
        "check old --max-instructions=100",
    ] {
        assert_refused(&scratch, line, "has no count of instructions for");
    }
    assert_eq!(
        [7, 6].map(|most| scratch.report(&format!("check new --max-instructions={most}")).status),
        [0, 1]
    );
    assert_refused(&scratch, "diff massif 1.json --compare=allocations", "--json-out-file");
    assert_refused(&scratch, "diff wild.json 1.json --compare=allocations", "is damaged");
    // Without the old stacks, no function may be blamed.
    let run = scratch.report("check 5.json --baseline=early.json --compare=allocations");
    assert!(run.status == 1 && run.stdout.ends_with("is 5,000, and may be 1,000 (+4,000)\n"), "{run:?}");
}

#[test]
fn tests_are_paired_by_suite_and_name_whatever_their_files() {
    let scratch = requests();
    as_tests(&scratch, "1", "app", ".", "old/all");
    as_tests(&scratch, "more", "lib", &only("test_hold"), "old/other");
    let harness = ".exit.status = 1 | .mode.allocators = [] | .options = []";
    as_tests(&scratch, "more", "app", &format!("{} | {harness}", only("test_request")), "new/x");
    as_tests(&scratch, "1", "app", &only("test_hold"), "new/y");
    let renamed =
        format!("{} | .allocations = 0 | .scopes[0].name = \"a.py::test[1 (2)]\"", only("test_idle"));
    as_tests(&scratch, "1", "app", &renamed, "new/z");
    as_tests(&scratch, "more", "lib", &only("test_hold"), "new/all");
    let run = scratch.report("check new --baseline=old --compare=peak,allocations");
    assert!(run.status == 0 && run.stdout.ends_with("\nTests: 3 compared, 1 new, 1 gone\n"), "{run:?}");
    assert_eq!(run.stderr, "");

    for retry in ["new/a", "new/zz"] {
        as_tests(&scratch, "more", "app", &only("test_hold"), retry);
        let run = scratch.report("check new --baseline=old");
        let failure = "app:\nFAIL  against the baseline, test test_hold is 5,001 B, and may be 5,000 B (+1 B)\n            \
                       +1 B  test_hold <- main\n\n";
        assert!(run.status == 1 && run.stdout.starts_with(failure), "{run:?}");
        let diff = scratch.report("diff old new");
        assert_shows(&diff, 0, "+1 B  test_hold in app (now 5,001 B)\n");
        assert!(diff.stdout.ends_with("\nTests: 3 compared, 1 new, 1 gone\n"), "{diff:?}");
        scratch.prepare(&format!("rm {retry}.json"));
    }

    assert_shows(&scratch.report("check new --max-scope='*[1 (2)]=0'"), 0, "Tests: 1 compared");
    assert_shows(&scratch.report("check new/x.json --max-peak=64 --max-at-exit=0"), 0, "Tests: 1 compared");
    assert_shows(&scratch.report("check new --max-peak=5000"), 1, "lib:\nFAIL  test test_hold is 5,001 B");
    assert_shows(&scratch.report("check new --max-allocations=999"), 1, "+1,000 allocations  encode");
    for (line, message) in [
        ("check new/z.json --baseline=old", "no test was compared"),
        ("diff old new/z.json", "no test was compared"),
        ("check new --max-scope=nothing=1", "no test in new matches nothing"),
        ("check new --max-leaked=0", "has no leak check"),
        ("check new --max-function=encode=1", "use --max-scope"),
        ("check new --baseline=1.json", "new is from --tests and 1.json is not"),
    ] {
        assert_refused(&scratch, line, message);
    }
    for stranger in ["new/0.json", "new/zz.json"] {
        scratch.prepare(&format!("cp 1.json {stranger}"));
        assert_refused(&scratch, "check new --max-peak=1G", "is from --tests and");
        scratch.prepare(&format!("echo {{ > {stranger}"));
        assert_refused(&scratch, "check new --baseline=old", "is damaged");
        scratch.prepare(&format!("rm {stranger}"));
    }
}

#[test]
fn reports_on_thousands_of_tests_stay_readable() {
    let scratch = requests();
    let copies = |prefix: &str| {
        format!(
            "{} | .scopes = [range(5000) as $n | .scopes[0] | .name = \"{prefix}\\(\"_\" * 60)[\\($n)]\"]",
            only("test_hold")
        )
    };
    as_tests(&scratch, "1", "a", &copies("test"), "old/a");
    as_tests(&scratch, "1", "z", ".", "old/z");
    as_tests(&scratch, "1", "a", &copies("test"), "new/a");
    as_tests(&scratch, "1", "b", &copies("added"), "new/b");
    as_tests(&scratch, "more", "z", ".", "new/z");
    let text = scratch.report("check new --baseline=old").stdout;
    assert!(text.starts_with("z:\nFAIL") && text.lines().count() < 40, "{text}");
    let markdown = scratch.report("check new --baseline=old --format=markdown").stdout;
    assert!(markdown.len() < GITHUBS_LIMIT && markdown.lines().nth(4).unwrap().starts_with("| FAIL |"));
    assert!(markdown.ends_with("summary.\n\n**Tests: 5,003 compared, 5,000 new, 0 gone**\n"));
    as_tests(&scratch, "more", "a", &copies("test"), "new/a");
    let markdown = scratch.report("diff old new --format=markdown").stdout;
    assert!(markdown.len() < GITHUBS_LIMIT && markdown.contains("5,001 changed"));
}

#[test]
fn each_junit_case_has_a_name_of_its_own() {
    let budgets = "--max-scope='*=2M' --max-scope=test_hold=1K --max-scope='*_hold=1K'";
    let names = requests()
        .report(&format!("check 1.json {budgets} --format=junit | grep -o 'name=\"scope test_hold[^\"]*'"));
    assert_eq!(
        names.stdout,
        "name=\"scope test_hold (at most 2,097,152 B)\nname=\"scope test_hold (at most 1,024 B)\n\
         name=\"scope test_hold (at most 1,024 B) #2\n"
    );
}

#[test]
fn a_quiet_runs_warnings_are_repeated_once() {
    let scratch = Scratch::built(
        "gate",
        "mkdir new; echo 'char pool[9000000]; int main() { free(malloc(9)); memset(pool, 1, sizeof pool); system(\":\"); }' > a.c
         gcc -w -fno-builtin -include stdlib.h -include string.h a.c -o guest",
    );
    for name in ["a", "b"] {
        scratch.emumassif(&format!("-q --hermetic --scope=absent --json-out-file=new/{name}.json ./guest"));
    }
    scratch.prepare("cmp new/a.json new/b.json");
    let run = scratch.report("check new --max-peak=1K");
    assert_eq!(run.status, 0);
    for warning in ["The heap explains only 0%", "--scope=absent matched no function", "were started: sh;"] {
        assert_eq!(run.stderr.matches(warning).count(), 1, "{}", run.stderr);
    }
}

#[test]
fn a_profile_that_cannot_have_seen_the_heap_is_refused() {
    let scratch = Scratch::built(
        "gate",
        "gcc -g -fno-builtin requests.c -o guest; gcc -static -s -fno-builtin requests.c -o stripped
         echo 'void PyEval_EvalCode(void) {}' > old.c; gcc -rdynamic -fno-builtin requests.c old.c -o python
         echo 'package main; func main() {}' > a.go; go build -o gopher a.go",
    );
    for (line, cause) in [
        ("--python=yes ./python 1 1", "is a CPython older than 3.10"),
        ("./gopher", "--go=yes"),
        ("--whole-tree=yes timeout 60 ./gopher", "--go=yes"),
        ("./stripped 1 1", "no allocator that we know"),
        ("timeout 60 ./guest 1 1", "only timeout was profiled, and not guest"),
        ("sh -c './guest 1 1; :'", "and not guest, which it started"),
    ] {
        scratch.emumassif(&format!("-q --json-out-file=p.json {line}"));
        let run = scratch.report("check p.json --max-peak=1G");
        run.assert_said("p.json cannot have seen the heap");
        run.assert_said(cause);
        scratch.report("diff p.json p.json").assert_said("changes may be missing");
        assert_eq!(run.status, 2, "{line}");
    }
    for line in
        ["--go=yes ./gopher", "--pages-as-heap=resident ./gopher", "--whole-tree=yes timeout 60 ./guest 1 1"]
    {
        scratch.emumassif(&format!("-q --json-out-file=p.json {line}"));
        assert_eq!(scratch.report("check p.json --max-peak=1G").status, 0, "{line}");
    }
    scratch.emumassif("--json-out-file=one.json ./guest 1 1");
    assert_refused(
        &scratch,
        "check one.json --baseline=p.json",
        "is of a whole tree of processes, against one process",
    );
    scratch.emumassif("--trace-children=yes --json-out-file=p.json timeout 60 ./guest 1 1");
    scratch.report("check p.json --max-peak=1G").assert_said("the profile of timeout alone");
}
