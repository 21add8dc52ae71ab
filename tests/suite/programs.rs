//! Programs that we did not write give their native output and status.

use crate::harness::Scratch;

/// Runs the shell command `prepare`, and then compares `line` with a native run.
fn check(prepare: &str, line: &str) {
    let run = Scratch::built("linux", prepare).assert_native_behaviour(line);
    assert!(!run.profiles.is_empty(), "{}", run.stderr);
}

/// The script works in a fresh directory, so that the native run leaves nothing for the other.
fn check_script(script: &str) {
    let scratch = Scratch::with("linux");
    std::fs::write(scratch.path("script"), format!("rm -rf work; mkdir work; cd work\n{script}\n")).unwrap();
    assert!(!scratch.assert_native_behaviour("bash script").profiles.is_empty());
}

#[test]
fn bash_with_pipelines_and_traps() {
    check_script(
        r#"trap 'echo leaving' EXIT; trap 'echo caught' USR1
        seq 20000 | sort -r | grep 77 | head -3; echo "${PIPESTATUS[3]}"
        kill -USR1 $$
        mkfifo started; sh -c 'echo > started; exec sleep 1000' & read < started; kill $!; wait $!; echo $?
        diff <(echo a) <(echo b); timeout 0.1 sleep 1000; echo $?
        cat <<< "here $(echo document)"; yes | head -1; exit 4"#,
    );
}

#[test]
fn make_runs_gcc_and_then_has_nothing_to_do() {
    check_script(
        r#"echo 'int puts(const char *); int main(void) { return puts("built") < 0; }' > hello.c
        printf 'hello: hello.o\n' > Makefile; make -j2 CC=gcc; ./hello; make"#,
    );
}

#[test]
fn git() {
    check_script(
        "export GIT_{AUTHOR,COMMITTER}_{NAME=test,EMAIL=test@example.invalid,DATE=2020-01-01T00:00Z}
        git init -q -b main; cp ../*.c .; git add .; git commit -qm first
        echo more >> io.c; git commit -qam second; git log --stat; git status --short",
    );
}

#[test]
fn two_sqlite3_processes_share_a_wal_database() {
    check_script(
        r#"sqlite3 db 'pragma journal_mode=wal; create table t(writer, n)'
        insert() { (echo .timeout 600000; seq -f "insert into t values($1, %g);" 100) | sqlite3 db; }
        insert 1 & insert 2; wait
        sqlite3 db 'select writer, count(*), sum(n) from t group by 1; pragma integrity_check'"#,
    );
}

#[test]
fn xz_with_two_threads() {
    check("cat /usr/share/common-licenses/* > text", "xz -T2 -1 --block-size=50000 -c text");
}

#[test]
fn perl() {
    check(
        "",
        r#"perl -e 'my %h; $h{$_ % 7} += $_ for 1..9999; fork or exit 3; wait; print "$? @h{sort keys %h}\n", `echo hi`'"#,
    );
}

#[test]
fn python_with_threads_processes_and_asyncio() {
    check("", "python3 concurrency.py");
}

#[test]
fn node_compiles_hot_code() {
    let script = "let s = 0; for (let i = 0; i < 3e6; i++) s = (s * 31 + i) | 0; \
                  require(`fs`).promises.stat(`/`).then(() => setTimeout(() => console.log(s), 50))";
    check("", &format!("node -e '{script}'"));
}

#[test]
fn go_with_goroutines() {
    check("GOCACHE=$PWD/cache go build -o guest goroutines.go", "./guest");
}

#[test]
fn rust_tests_with_a_panic_backtrace() {
    let scratch = Scratch::built("linux", "rustc --test -g panics.rs -o guest");
    let run = scratch.assert_native_behaviour(
        "bash -o pipefail -c 'RUST_BACKTRACE=1 ./guest --test-threads=1 | sed -E \"s/finished in.*| [(][0-9]+[)]//\"'",
    );
    assert!(run.status == 101 && run.stdout.contains("at ./panics.rs:10"), "{run:?}");
}

#[test]
fn fortran_with_openmp() {
    check("gfortran -fopenmp -O1 openmp.f90 -o guest", "./guest");
}

#[test]
fn static_busybox() {
    check(
        "",
        "busybox sh -c 'busybox seq 100 | busybox awk \"{ s += \\$1 } END { print s }\"; busybox md5sum check.h; exit 2'",
    );
}
