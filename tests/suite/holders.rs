//! The holder is the function that the user would change, in both summaries, in `diff` and on the page.

use crate::harness::{REPORT, Scratch};

/// Leaves NAME.json and NAME.massif, and returns the summary that ends the run.
fn profile(scratch: &Scratch, name: &str, line: &str) -> String {
    let run =
        scratch.emumassif(&format!("--json-out-file={name}.json --massif-out-file={name}.massif {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.stderr
}

fn summary(scratch: &Scratch, file: &str) -> String {
    scratch.report(&format!("summary '{file}'")).stdout
}

/// The holders in a summary's first table, each with its place.
fn holders(summary: &str) -> Vec<&str> {
    let is_row = |line: &&str| line.contains("% ") && line.contains(" B  ");
    let rows = summary.lines().skip_while(|line| !is_row(line)).take_while(is_row);
    rows.map(|row| row.split_once(" B  ").unwrap().1).collect()
}

/// The lines of a diff after its headline.
fn changes(scratch: &Scratch, files: &str) -> Vec<String> {
    let diff = scratch.report(&format!("diff {files}")).stdout;
    diff.lines().skip(1).map(|line| line.trim().to_owned()).collect()
}

/// What `check` finds that a function holds.
#[track_caller]
fn bytes_under(scratch: &Scratch, file: &str, function: &str) -> u64 {
    let run = scratch.report(&format!("check {file} '--max-function={function}=0'"));
    assert_eq!(run.status, 1, "{run:?}");
    crate::harness::number_after(&run.stdout, "at the peak is ")
}

#[test]
fn inlined_rust_functions_and_closures_keep_their_paths() {
    let scratch = Scratch::built("holders", "rustc -g -O caches.rs -o guest");
    let at_end = profile(&scratch, "old", "./guest 100 900 200 500");
    profile(&scratch, "new", "./guest 900 100 500 200");
    let expected = [
        "caches::Index::new (caches.rs:18)",
        "caches::main::{closure#2} (caches.rs:25)",
        "caches::main::{closure#1} (caches.rs:24)",
        "caches::Cache::new (caches.rs:11)",
    ];
    assert_eq!(holders(&at_end)[..4], expected);
    assert_eq!(holders(&summary(&scratch, "old.json"))[..4], expected);
    assert_eq!(
        changes(&scratch, "old.json new.json"),
        [
            "+819,200 B  caches::Cache::new <- caches::main <- main",
            "+307,200 B  caches::main::{closure#1} <- caches::main <- main",
            "-307,200 B  caches::main::{closure#2} <- caches::main <- main",
            "-819,200 B  caches::Index::new <- caches::main <- main",
        ]
    );
    assert_eq!(bytes_under(&scratch, "new.json", "caches::Cache::new"), 900 << 10);
    assert_eq!(bytes_under(&scratch, "new.json", "Cache::new"), 900 << 10);
    assert!(bytes_under(&scratch, "new.json", "new") >= 1000 << 10);
    assert!(scratch.prepare("cat new.massif").contains(": new (caches.rs:11)"));

    // A baseline from before the paths were stored is compared by bare names, so nothing seems to have moved.
    scratch.prepare(
        "jq 'del(.full_names, .frames[].calls[][\"full_name\", \"defined_in\"])' old.json > early.json",
    );
    let early = scratch.report("diff early.json old.json");
    assert!(early.stdout.starts_with("No change"), "{early:?}");
    early.assert_said("gives inlined functions no paths");
    scratch.report("diff old.massif new.massif").assert_said("gives inlined functions no paths");
}

#[test]
fn a_name_does_not_make_the_users_function_library_code() {
    let scratch =
        Scratch::built("holders", "g++ -g -O1 namespaces.cpp -o guest; g++ -O1 namespaces.cpp -o bare");
    let expected = [
        "core::build_index() (namespaces.cpp:8)",
        "__pyx_pf_4grid_fill (namespaces.cpp:11)",
        "store::Table::grow(int) (namespaces.cpp:16)",
        "void column<int>() (namespaces.cpp:20)",
        "void column<short>() (namespaces.cpp:20)",
    ];
    assert_eq!(holders(&profile(&scratch, "p", "./guest")), expected);
    assert_eq!(holders(&summary(&scratch, "p.json"))[..5], expected);
    assert_eq!(holders(&summary(&scratch, "p.massif"))[..2], expected[..2]);
    for name in ["store::Table::grow(int)", "Table::grow", "grow"] {
        assert_eq!(bytes_under(&scratch, "p.json", name), 700_000, "{name}");
    }
    let without_sources = profile(&scratch, "bare", "./bare");
    let without_sources = holders(&without_sources);
    assert!(without_sources[0].starts_with("core::build_index() (in "), "{without_sources:?}");
    assert!(without_sources[1].starts_with("__pyx_pf_4grid_fill (in "), "{without_sources:?}");
}

#[test]
fn the_exception_pool_is_known_in_valgrinds_file_and_in_a_static_program() {
    let scratch =
        Scratch::built("holders", "g++ -g -O1 namespaces.cpp -o guest; g++ -static namespaces.cpp -o static");
    std::fs::write(scratch.path("theirs"), scratch.valgrind("./guest").profile()).unwrap();
    profile(&scratch, "static", "./static");
    for file in ["theirs", "static.json"] {
        let summary = summary(&scratch, file);
        assert!(holders(&summary).contains(&"the C++ runtime's start-up pool for exceptions"), "{summary}");
    }
}

#[test]
fn go_names_are_not_cut() {
    let scratch = Scratch::built("holders", "GOCACHE=$PWD/cache go build -o guest marks.go");
    let at_end = profile(&scratch, "p", "--pages-as-heap=resident ./guest");
    assert_eq!(holders(&at_end)[..2], ["main.coldStart (marks.go:10)", "main.cold (marks.go:19)"]);
    assert!(bytes_under(&scratch, "p.json", "main.coldStart") >= 4 << 20);
}

fn build_wrapped(scratch: &Scratch, load_bytes: u32, flags: &str) {
    scratch.prepare(&format!("gcc -fno-builtin -DLOAD_BYTES={load_bytes} {flags} wrapped.c -o guest"));
}

#[test]
fn wrappers_are_stepped_past_and_named() {
    let scratch = Scratch::with("holders");
    build_wrapped(&scratch, 3_000_000, "-g");
    // The 10 bytes of `note_name` would be a row of 0.0%.
    let expected = ["load_table via xmalloc (wrapped.c:9)", "plan_step via palloc0 (wrapped.c:10)"];
    assert_eq!(holders(&profile(&scratch, "old", "./guest")), expected);
    assert_eq!(holders(&summary(&scratch, "old.json")), expected);
    assert_eq!(holders(&summary(&scratch, "old.massif")), expected);
    scratch.prepare("sed 's/$/ \\t /' old.massif > spaced");
    assert_eq!(holders(&summary(&scratch, "spaced")), expected);
    assert_eq!(holders(&profile(&scratch, "pages", "--pages-as-heap=resident ./guest"))[0], expected[1]);

    build_wrapped(&scratch, 3_000_001, "-g");
    profile(&scratch, "new", "./guest");
    assert_eq!(changes(&scratch, "old.json new.json"), ["+1 B  load_table via xmalloc <- main"]);

    scratch.prepare(&format!("{REPORT} html new.json -o page.html"));
    let page = scratch.prepare("cat page.html");
    assert!(page.contains(r#""label":"load_table via xmalloc ("#), "{page}");
}

#[test]
fn unnamed_functions_give_way_to_their_named_callers() {
    let scratch = Scratch::with("holders");
    build_wrapped(&scratch, 1_000_000, "-s -rdynamic");
    let at_end = profile(&scratch, "p", "./guest");
    assert!(holders(&at_end)[0].starts_with("plan_query via palloc0 (in "), "{at_end}");
}

#[test]
fn gccs_holders_are_its_own_functions() {
    let scratch = Scratch::built("holders", "echo 'int f(int x) { return x; }' > small.c");
    let compiler = scratch.prepare("gcc -print-prog-name=cc1");
    let at_end = profile(&scratch, "p", &format!("{} -quiet small.c -o small.s", compiler.trim()));
    for summary in [at_end, summary(&scratch, "p.json"), summary(&scratch, "p.massif")] {
        let holders = holders(&summary);
        assert!(holders.iter().any(|holder| holder.contains(" via xmalloc ")), "{summary}");
        assert!(!holders.iter().any(|holder| holder.starts_with('x') || holder.contains("???")), "{summary}");
    }
    assert_eq!(scratch.prepare("jq .objects[0].system_library p.json"), "false\n");
}

#[test]
fn static_functions_of_one_name_stay_apart_in_a_diff() {
    let scratch = Scratch::with("holders");
    for (side, net_bytes, disk_bytes) in [("old", 1000, 9000), ("new", 9000, 1000)] {
        scratch.prepare(&format!(
            "mkdir -p {side}/net {side}/disk; cp namesake.c {side}/net; cp namesake.c {side}/disk; cd {side}
            gcc -g -c -DENTRY=net -DBYTES={net_bytes} net/namesake.c -o net.o
            gcc -g -c -DENTRY=disk -DBYTES={disk_bytes} disk/namesake.c -o disk.o
            echo 'void *net(void), *disk(void); int main(void) {{ net(); disk(); }}' > main.c
            gcc -g main.c net.o disk.o -o guest"
        ));
        profile(&scratch, side, &format!("{side}/guest"));
    }
    let rows = ["init (net/namesake.c", "init (disk/namesake.c"];
    let at_end = profile(&scratch, "new", "--detailed-freq=1 --fullpath-after=new/ new/guest");
    for summary in [at_end, summary(&scratch, "new.json")] {
        assert_eq!(Vec::from_iter(holders(&summary).iter().map(|row| row.split(':').next().unwrap())), rows);
    }
    assert_eq!(
        holders(&scratch.report("summary new.massif --by=function").stdout),
        ["init (net/namesake.c)", "init (disk/namesake.c)"]
    );
    assert_eq!(
        changes(&scratch, "old.json new.json"),
        [
            "+8,000 B  init (net/namesake.c) <- net <- main",
            "-8,000 B  init (disk/namesake.c) <- disk <- main"
        ]
    );
}

#[test]
fn namesakes_stay_apart_in_budgets_scopes_and_runs_that_use_only_one() {
    let scratch = Scratch::built(
        "holders",
        "cp namesake.c net.c; gcc -g -c -DENTRY=net -DBYTES=1000 net.c
        cp namesake.c disk.c; gcc -g -c -DENTRY=disk -DBYTES=3000 disk.c
        echo 'void *net(void), *disk(void); int main(int n, char **v) { if (n != 2) net(); if (n > 1) disk(); }' > main.c
        gcc -g main.c net.o disk.o -o guest",
    );
    profile(&scratch, "net", "--leak-check=summary ./guest");
    profile(&scratch, "disk", "./guest 1");
    let at_end = profile(&scratch, "both", "--leak-check=summary --scope=main ./guest 1 2");
    assert_eq!(
        changes(&scratch, "net.json disk.json"),
        ["+3,000 B  init (disk.c) <- disk <- main", "-1,000 B  init (net.c) <- net <- main"]
    );
    let mut lost = changes(&scratch, "net.json both.json");
    lost.retain(|row| row.ends_with(" lost"));
    assert_eq!(lost, ["+3,000 B  init (disk.c:4) <- disk <- main, definitely lost"]);
    assert_eq!(bytes_under(&scratch, "both.json", "init (net.c)"), 1000);
    assert_eq!(bytes_under(&scratch, "both.json", "init"), 4000);
    assert!(at_end.contains("main (75% in init (disk.c))"), "{at_end}");
}

#[test]
fn an_edit_gives_no_line_anothers_lost_bytes() {
    let scratch = Scratch::with("holders");
    // The first size is on line 4, and a size of 0 is a blank line.
    let build = |name: &str, sizes: &[u32]| {
        let line = |&size: &u32| if size == 0 { "\n".to_owned() } else { format!("s = malloc({size});\n") };
        let body: String = sizes.iter().map(line).collect();
        let source = format!("#include <stdlib.h>\nvoid *volatile s;\nint main(void) {{\n{body}s = 0; }}");
        scratch.prepare(&format!("echo '{source}' > a.c; gcc -g a.c -o guest"));
        profile(&scratch, name, "--leak-check=summary ./guest");
    };
    build("old", &[1000, 20, 300]);
    let query = "[.lost.changes[] | [.change_bytes, .place, .old_place, .line_match]]";
    for (sizes, expected) in [
        (&[20, 300, 5000][..], r#"[[5000,"a.c:6",null,"new_only"],[-1000,"a.c:4","a.c:4","old_only"]]"#),
        (&[20, 300, 1000], "[]"),
        (&[0, 1000, 25, 300], r#"[[5,"a.c:6","a.c:5","moved"]]"#),
        (&[1000, 0, 25, 300], r#"[[5,"a.c:6","a.c:5","net"]]"#),
        (&[1001, 21, 301], r#"[[3,null,null,"net"]]"#),
    ] {
        build("new", sizes);
        let rows =
            scratch.prepare(&format!("{REPORT} diff old.json new.json --format=json | jq -cj '{query}'"));
        assert_eq!(rows, expected, "{sizes:?}");
    }
}

#[test]
fn a_path_with_parentheses_changes_nothing() {
    let scratch = Scratch::with("holders");
    build_wrapped(&scratch, 1_000_000, "");
    scratch.prepare("mkdir 'app (copy)'; cp guest 'app (copy)'");
    profile(&scratch, "old", "./guest");
    profile(&scratch, "new", "'./app (copy)/guest'");
    for kind in ["json", "massif"] {
        let diff = scratch.report(&format!("diff old.{kind} new.{kind}")).stdout;
        assert!(diff.starts_with("No change"), "{diff}");
    }
}

#[test]
fn a_threads_function_is_no_wrapper() {
    let scratch = Scratch::built("holders", "g++ -g -pthread thread_function.cpp -o guest");
    let at_end = profile(&scratch, "p", "./guest");
    for summary in [at_end, summary(&scratch, "p.json"), summary(&scratch, "p.massif")] {
        assert_eq!(holders(&summary)[0], "make_buffer() (thread_function.cpp:5)");
    }
}

#[test]
fn an_installed_programs_own_library_holds_its_memory() {
    let scratch = Scratch::with("holders");
    assert_eq!(holders(&summary(&scratch, "installed.massif")), ["Queue::grow() (in /usr/lib/libplay.so.2)"]);
    assert_eq!(holders(&scratch.report("summary installed.massif --by=package").stdout), ["libplay"]);
}

#[test]
fn a_diff_gives_lost_bytes_their_own_line_and_kind() {
    let scratch = Scratch::built("holders", "gcc -g records.c -o guest");
    profile(&scratch, "old", "--leak-check=summary ./guest 10");
    profile(&scratch, "new", "--leak-check=summary ./guest 30");
    scratch.prepare("(echo; cat records.c) > moved; mv moved records.c; gcc -g records.c -o guest");
    profile(&scratch, "moved", "--leak-check=summary ./guest 30");
    assert_eq!(
        changes(&scratch, "old.json new.json")[3..],
        ["+2,000 B  main (records.c:6), definitely lost", "+4,000 B  main (records.c:7), indirectly lost"]
    );
    assert_eq!(
        changes(&scratch, "old.json moved.json")[3..],
        [
            "+2,000 B  main (records.c:7 to 8 less the baseline's 6 to 7), definitely lost",
            "+4,000 B  main (records.c:7 to 8 less the baseline's 6 to 7), indirectly lost"
        ]
    );
    assert_eq!(changes(&scratch, "new.json moved.json"), ["", "Lost at exit: 9,000 B, as before"]);
    let query = "[.changes[0].place, (.lost.changes[] | .kind, .place, .change_bytes)]";
    assert_eq!(
        scratch.prepare(&format!("{REPORT} diff old.json new.json --format=json | jq -cj '{query}'")),
        r#"[null,"definite","records.c:6",2000,"indirect","records.c:7",4000]"#
    );
}

#[test]
fn a_diff_gives_vanished_bytes_their_old_type_and_shortens_templates() {
    let scratch = Scratch::with("holders");
    for (side, cache, bytes) in
        [("old", "std::vector<char>", 9000), ("less", "std::string", 999), ("none", "std::string", 1)]
    {
        scratch.prepare(&format!("g++ -g '-DCACHE={cache}' -DBYTES={bytes} retyped.cpp -o guest"));
        profile(&scratch, side, "--retainers=yes ./guest");
    }
    let vanished = changes(&scratch, "--at=end old.json none.json");
    assert_eq!(vanished[0], "-9,000 B  void fill<…>(std::vector<…>&) <- main");
    assert!(
        vanished[3].starts_with("-9,000 B  cache (global): std::vector<…>, allocated by"),
        "{vanished:?}"
    );
    let shrunk = changes(&scratch, "--at=end old.json less.json").join("\n");
    assert!(shrunk.contains("-8,000 B  cache (global): std::string (was std::vector<…>)"), "{shrunk}");
}
