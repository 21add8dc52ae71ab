//! `summary`, `print`, `html` and `export`. massif.rs holds `print` against the real ms_print.

use crate::harness::{REPORT, Scratch, number_after};

/// Leaves p.json and p.massif.
fn profiled(build: &str, line: &str) -> Scratch {
    let scratch = Scratch::built("massif", build);
    scratch.emumassif(&format!("--time-unit=B --json-out-file=p.json --massif-out-file=p.massif {line}"));
    scratch
}

fn tree() -> Scratch {
    profiled("gcc -g -w -fno-builtin tree.c -o guest", "./guest")
}

#[test]
fn the_first_holder_is_the_users_own_function() {
    for (build, line, function) in [
        ("rustc -g -O collections.rs -o guest", "./guest", "collections::squares (collections.rs:6)"),
        ("g++ -g -O2 containers.cpp -o guest", "./guest 3000", "(containers.cpp:"),
        ("g++ -g containers.cpp -o guest", "./guest 3000", "(containers.cpp:"),
    ] {
        let scratch = profiled(build, line);
        let at_end = scratch.emumassif(line).stderr;
        for summary in
            [scratch.report("summary p.json").stdout, scratch.report("summary p.massif").stdout, at_end]
        {
            let first_row = summary.lines().find(|line| line.contains("% ")).unwrap();
            assert!(first_row.contains(function), "{summary}");
            assert!(!summary.contains('\x1b'), "{summary}");
            if build.starts_with("g++") {
                assert!(summary.contains("runtime's start-up pool"), "{summary}");
            }
        }
    }
}

#[test]
fn a_json_summary_adds_what_is_left_and_who_allocates_most() {
    let summary =
        profiled("gcc -g -w -fno-builtin textbook.c -o guest", "./guest").report("summary p.json").stdout;
    for text in [
        "Peak: 20,000 B",
        "Still held at exit: 10,000 B\n   40.0%  4,000 B  main (textbook.c:8)",
        "Allocations: 13\n   76.9% 10  main",
    ] {
        assert!(summary.contains(text), "{text} is not in {summary}");
    }
}

#[test]
fn one_snapshot_can_be_printed_from_either_file() {
    let scratch = tree();
    let peak = scratch.report("print --peak --threshold=5 p.massif").stdout;
    assert!(peak.contains("(32,768B) 0x") && !peak.contains("Command:"), "{peak}");
    let number = peak.lines().nth(3).unwrap().split_whitespace().next().unwrap();
    let from_json = scratch.report(&format!("print --snapshot={number} --threshold=5 p.json")).stdout;
    assert_eq!(from_json.lines().take(10).collect::<Vec<_>>(), peak.lines().take(10).collect::<Vec<_>>());
    scratch.report("print --snapshot=999 p.massif").assert_said("has only");
}

#[test]
fn odd_files_are_read_and_damage_is_placed() {
    let scratch = tree();
    scratch.prepare(r"(echo 'desc: more'; sed 's/page/p\xffge#1/' p.massif) > odd; head -c -25 p.massif > cut; sed '9s/=.*/=x/' p.massif > bad");
    assert!(scratch.report("print odd").stdout.contains("p\u{fffd}ge#1 (tree.c:4)"));
    let cut = scratch.report("summary cut");
    assert!(
        cut.status == 0 && cut.stderr.contains("cut is cut short") && cut.stdout.contains("Peak: 41,319 B"),
        "{cut:?}"
    );
    scratch.report("print bad").assert_said("line 9 should be mem_heap_extra_B=");
    let unread = scratch.shell(&format!("set -o pipefail; {REPORT} print --y=1000 --x=1000 p.massif | true"));
    assert_eq!(unread.behaviour(), (0, ""));
}

#[test]
fn exports_hold_the_peak() {
    let scratch = tree();
    assert!(
        scratch
            .report("export p.json --format=folded")
            .stdout
            .starts_with("main;chapter;page 20480\nmain;page 12288\n")
    );
    for file in ["p.json", "p.massif"] {
        let top = scratch.prepare(&format!(
            "{REPORT} export {file} --format=pprof > heap; GOCACHE=$PWD/cache go tool pprof -top -unit=B heap"
        ));
        assert!(
            top.contains("of 41319B total")
                && top.lines().any(|line| line.contains("32768B") && line.ends_with("page")),
            "{top}"
        );
    }
    scratch.prepare(r#"sed 's/: page/: =run("x")/' p.massif > formula"#);
    assert!(
        scratch
            .report("export formula --format=csv")
            .stdout
            .contains("\n20480,\"'=run(\"\"x\"\")\",\"tree.c:4\",")
    );
}

#[test]
fn pprof_finds_the_source_from_anywhere() {
    let scratch = profiled("mkdir src; mv tree.c src; gcc -g -w -fno-builtin src/tree.c -o guest", "./guest");
    let listing = scratch.prepare(&format!(
        "{REPORT} export p.json --format=pprof -o heap; export GOCACHE=$PWD/cache; heap=$PWD/heap
        cd /; go tool pprof -unit=B -list '^page$' $heap"
    ));
    assert!(listing.lines().any(|line| line.contains("32768B") && line.contains("malloc(")), "{listing}");
    let run = scratch.report("export p.json --format=csv -o ./p.json");
    assert_eq!(run.status, 2);
    run.assert_said("is the profile itself");
}

#[test]
fn pprof_finds_a_hermetic_runs_python_with_the_manuals_flag() {
    let scratch =
        Scratch::built("page", "printf 'def load():\\n    return bytes(5_000_000)\\nload()' > job.py");
    scratch.emumassif("--hermetic --python=yes --json-out-file=p.json /usr/bin/python3 -S job.py");
    let listing = scratch.prepare(&format!(
        "{REPORT} export p.json --format=pprof -o heap
        GOCACHE=$PWD/cache go tool pprof -unit=B -trim_path=/hermetic/cwd -list '^load$' heap"
    ));
    let line = listing.lines().find(|line| line.ends_with("return bytes(5_000_000)")).expect(&listing);
    let bytes: u64 = line.split('B').next().unwrap().trim().parse().expect(&listing);
    // The object's header and the call's arguments depend on Python's release.
    assert!((5_000_000..5_001_000).contains(&bytes), "{listing}");
}

#[test]
fn exported_names_stay_names() {
    let scratch = tree();
    scratch.prepare("sed 's/: page/: =1+2/' p.massif > formula; sed 's/: page/: rows 7/' p.massif > number");
    let cells = scratch.prepare(&format!(
        r#"{REPORT} export formula --format=csv -o rows.csv
        python3 -c 'import csv; print(*(cell for row in csv.reader(open("rows.csv"), delimiter=";") for cell in row), sep="\n")'"#
    ));
    assert!(cells.contains("\n'=1+2") && !cells.contains("\n="), "{cells}");
    let folded = scratch.report("export number --format=folded").stdout;
    assert!(folded.starts_with("main;chapter;rows #7 20480\n"), "{folded}");
}

#[test]
fn a_summary_gives_the_peak_of_the_stacks() {
    let scratch = Scratch::built("page", "gcc -g deep_stack.c -o guest");
    let run = scratch.emumassif("--stacks=yes --json-out-file=p.json --massif-out-file=p.massif ./guest");
    assert!((3_900_000..4_200_000).contains(&number_after(&run.stderr, "The stacks reach ")), "{run:?}");
    run.assert_said("Only the stacks held memory");
    assert!(!run.stderr.contains("Peak heap"), "{run:?}");
    std::fs::write(scratch.path("theirs"), scratch.valgrind("--stacks=yes ./guest").profile()).unwrap();
    for file in ["p.json", "p.massif", "theirs"] {
        let bytes = number_after(&scratch.report(&format!("summary {file}")).stdout, "the stacks reach ");
        assert!((3_900_000..4_200_000).contains(&bytes), "{file}: {bytes}");
    }
}

#[test]
fn a_file_without_a_tree_has_a_timeline_and_totals() {
    let scratch = tree();
    scratch.prepare(r"sed -E '/^ *n[0-9]+:/d; s/^heap_tree=.*/heap_tree=empty/' p.massif > bare");
    let run = scratch.report("summary bare");
    for text in ["^", "Largest snapshot: 41,319 B", "--detailed-freq=1", "Held at the last snapshot"] {
        assert!(run.status == 0 && run.stdout.contains(text), "{run:?}");
    }
}

#[test]
fn a_diff_from_an_empty_heap_has_the_summarys_processes() {
    let scratch = Scratch::built("page", "gcc -g two_sizes.c -o guest");
    scratch.emumassif("--whole-tree=yes --json-out-file=p.json sh -c './guest 500000 1; true'");
    let row = |command: &str| {
        let text = scratch.report(&format!("{command} p.json --by=process")).stdout;
        text.lines().find_map(|line| Some(line.split_once("500,001 B  ")?.1.to_owned())).expect(&text)
    };
    assert_eq!(row("diff --from=0 --to=peak"), row("summary"));
}

#[test]
fn a_page_that_cannot_be_written_leaves_the_old_one() {
    let scratch = tree();
    scratch.prepare("mkdir site; echo old > site/page.html");
    // A limit on the size of files makes the write fail half-way, as a full disk does.
    let run = scratch.shell(&format!("trap '' XFSZ; ulimit -f 4; {REPORT} html p.json -o site/page.html"));
    assert_eq!(run.status, 2);
    run.assert_said("cannot write site/page.html");
    assert_eq!(scratch.prepare("ls -A site; cat site/page.html"), "page.html\nold\n");
}

#[test]
fn a_page_can_go_to_standard_output() {
    let both = tree().prepare(&format!("(echo first; {REPORT} html p.json -o /dev/stdout) > both; cat both"));
    assert!(both.starts_with("first\n<!doctype html>"), "{both}");
}

#[test]
fn progress_shows_on_a_terminal_and_gives_way_to_the_guest() {
    let scratch = Scratch::with("massif");
    // The pause in the middle of a line is several times the interval at which progress is redrawn.
    let guest = r"$| = 1; 1 until -e 'go'; print qq(first\nsec); $end = time + 2; 1 while time < $end; print qq(ond\n)";
    std::fs::write(scratch.path("guest.pl"), guest).unwrap();
    let mut terminal = scratch.start(r#"script -qfec "$EMUMASSIF --clock=host perl guest.pl" screen"#);
    terminal.wait_until("progress is shown", |_| {
        std::fs::read_to_string(scratch.path("screen")).is_ok_and(|screen| screen.contains(" M/s, heap "))
    });
    scratch.prepare("touch go");
    let screen = terminal.finish().stdout;
    assert!(screen.contains(" M/s, heap ") && screen.contains("\r\x1b[Kfirst\r\nsecond\r\n"), "{screen:?}");
}

#[test]
fn both_commands_have_man_pages_and_completions() {
    let scratch = Scratch::built("massif", &format!("{REPORT} manuals ."));
    scratch.prepare(r"grep -q 'pages\\-as\\-heap' emumassif.1; grep -q baseline emumassif-report-check.1 _emumassif-report emumassif-report.fish");
    for page in ["emumassif.1", "emumassif-report.1"] {
        let text = std::fs::read_to_string(scratch.path(page)).unwrap();
        assert!(text.contains(".SH EXAMPLES\n.nf\nemumassif") && !text.contains("EXTRA"), "{text}");
    }
    // An entry is `.TP`, a line with its name, and a line with its text.
    let blank = scratch.prepare(r"awk '/^\.TP/ { at = FNR } FNR == at + 1 { name = $0 } at && FNR == at + 2 && /^(\.|$)/ { print FILENAME, name } FNR == 1 { at = 0 }' *.1");
    assert_eq!(blank, "");
}

#[test]
fn bash_completes_options_values_programs_and_files() {
    let set_up =
        format!("{REPORT} manuals .; mkdir bin; cp /bin/true bin/unusual-program; touch unique.json");
    let scratch = Scratch::built("massif", &set_up);
    let cases = [
        ("emumassif --herm\tx", "--hermetic x"),
        ("emumassif --reta\tx", "--retainers=x"),
        ("emumassif --python=y\tx", "--python=yes x"),
        ("emumassif --tool=\t", "--tool=massif"),
        ("emumassif --json-out-file=uniq\t", "--json-out-file=unique.json"),
        ("emumassif --volume=a:b --go=yes unusual-p\t", "--volume=a:b --go=yes unusual-program"),
        ("emumassif bin/unu\t", "bin/unusual-program"),
        ("emumassif cat uniq\t --herm\t", "cat unique.json --herm"),
        ("emumassif-report su\tuniq\t", "summary unique.json"),
        ("emumassif-report check x --basel\tuniq\t", "check x --baseline=unique.json"),
        ("emumassif-report check --format=j\t", "check --format=junit"),
        ("emumassif-report check --format j\t", "check --format junit"),
        ("emumassif-report check --compare=peak,ins\t", "check --compare=peak,instructions"),
    ];
    let typed = String::from_iter(cases.map(|(line, _)| format!("{line}\n")));
    std::fs::write(scratch.path("typed"), typed).unwrap();
    let start = r#"PATH=$PWD/bin:$PATH; . ./emumassif.bash; . ./emumassif-report.bash
        emumassif() { echo "$*"; }; emumassif-report() { echo "$*"; }"#;
    std::fs::write(scratch.path("start"), start).unwrap();
    let run = scratch.shell("INPUTRC=/dev/null setsid --wait bash --rcfile start -i <typed");
    assert_eq!(Vec::from_iter(run.stdout.lines()), cases.map(|(_, words)| words), "{}", run.stderr);
}

#[test]
fn a_json_profile_of_pages_has_their_root_label() {
    let scratch = Scratch::with("massif");
    scratch.emumassif("--pages-as-heap=yes --detailed-freq=1 --json-out-file=p.json true");
    let printed = scratch.report("print p.json").stdout;
    assert!(printed.contains("(page allocation syscalls)") && !printed.contains("(heap allocation"));
}
