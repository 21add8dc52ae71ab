//! Options from files and the environment, and those that are only tolerated.

use crate::harness::Scratch;

const PROFILE_TRUE: &str = "$EMUMASSIF --massif-out-file=out/profile true";

#[test]
fn sources_are_read_in_valgrinds_order_however_they_were_saved() {
    let files = r#"mkdir home; printf '\xef\xbb\xbf--depth=3\r\n\r\n--memcheck:leak-check=full\r\n' > home/.valgrindrc
        echo '"--alloc-fn=f(int, int)" # why' > .valgrindrc; chmod 644 .valgrindrc home/.valgrindrc"#;
    let run = Scratch::built("modes", files)
        .shell(&format!("HOME=home VALGRIND_OPTS='--massif:depth=4 -q' {PROFILE_TRUE}"));
    assert!(
        run.profile()
            .starts_with("desc: --depth=3 --depth=4 --alloc-fn=f(int, int) --massif-out-file=out/profile\n"),
        "{run:?}"
    );
    run.assert_said("Warning: --alloc-fn=f(int, int) matched no function");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
}

#[test]
fn a_bad_source_is_named() {
    let scratch = Scratch::built("modes", "echo --deph=3 > .valgrindrc; chmod 666 .valgrindrc");
    scratch.shell(PROFILE_TRUE).assert_said(".valgrindrc was not read");
    scratch
        .shell(&format!("chmod 644 .valgrindrc; {PROFILE_TRUE}"))
        .assert_said(".valgrindrc: unknown option --deph=3; did you mean --depth?");
    scratch
        .shell(&format!("rm .valgrindrc; VALGRIND_OPTS='\"' {PROFILE_TRUE}"))
        .assert_said("VALGRIND_OPTS has a quote that is not closed");
}

#[test]
fn options_without_effect_are_noted_only_when_verbose() {
    let scratch = Scratch::with("modes");
    let line = "--fair-sched=yes --max-threads=900 --suppressions=none --vgdb-poll=10 true";
    assert_eq!(scratch.emumassif(&format!("-q {line}")).stderr, "");
    assert_eq!(scratch.emumassif(&format!("-v {line}")).stderr.matches("has no effect").count(), 4);
}

#[test]
fn the_log_can_go_to_a_descriptor_and_the_stack_can_be_sized() {
    let scratch = Scratch::with("modes");
    let run = scratch.emumassif("--log-fd=7 --main-stacksize=33554432 sh -c 'ulimit -s' 7> log");
    assert_eq!((&*run.stdout, &*run.stderr), ("32768\n", ""));
    assert!(scratch.prepare("cat log").contains("Peak heap"));
    scratch.emumassif("--log-fd=7 true").assert_said("--log-fd is not open");
}
