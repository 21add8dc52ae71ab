//! `--tests`, with each of the real runners.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::{EMUMASSIF, REPORT, Run, Scratch, assert_same_lines};

/// A project in the directory `one`, whose source has the marks `FIRST`, `LAST` and `PLANT`.
struct Project {
    scratch: Scratch,
    source: &'static str,
    /// It builds the project if the runner does not.
    build: &'static str,
    command: String,
}

impl Project {
    fn new(set_up: &str, source: &'static str, build: &'static str, command: &str) -> Self {
        let scratch = Scratch::built("suites", &format!("mkdir one; cd one; {set_up}"));
        Self { scratch, source, build, command: command.to_owned() }
    }

    /// The runners need the tests' own environment, so the status and the errors come through files.
    fn run_in(&self, checkout: &str, line: &str) -> Run {
        let stdout = self.scratch.prepare(&format!(
            "unset ${{!CARGO_PKG*}} ${{!NEXTEST*}} CARGO_TARGET_DIR; export RUST_BACKTRACE=0 RUST_TEST_THREADS=1; cd {checkout}; {} \
             {line} 2>../errors && echo 0 >../status || echo $? >../status",
            self.build
        ));
        let read = |name| fs::read_to_string(self.scratch.path(name)).unwrap();
        Run {
            status: read("status").trim().parse().unwrap(),
            stdout,
            stderr: read("errors"),
            profiles: Vec::new(),
        }
    }

    #[track_caller]
    fn profile(&self, checkout: &str, directory: &str) -> BTreeMap<String, u64> {
        let run = self.run_in(checkout, &format!("{EMUMASSIF} --tests=../{directory} {}", self.command));
        assert_eq!(run.status, 0, "{}{}", run.stdout, run.stderr);
        run.assert_no_warning();
        peaks(&self.scratch.path(directory))
    }

    fn edit(&self, checkout: &str, change: impl FnOnce(String) -> String) {
        let path = self.scratch.path(checkout).join(self.source);
        fs::write(&path, change(fs::read_to_string(&path).unwrap())).unwrap();
    }

    fn check(&self, options: &str) -> Run {
        self.scratch.native(&format!("{REPORT} check new {options}"))
    }

    /// Makes every harmless edit at once, and then plants a byte in each of `planted`.
    fn check_gate(&self, comment: &str, new_test: &str, planted: &[&str]) -> BTreeMap<String, u64> {
        let old = self.profile("one", "old");
        self.scratch.prepare("cp -r one a-longer-name; cd a-longer-name; rm -rf build target");
        // Python makes an object for a line number above 256, so there a warning may cost more.
        let remarks = if comment == "#" { 9 } else { 300 };
        self.edit("a-longer-name", |text| {
            let (before, rest) = text.split_once(&format!("{comment} FIRST")).unwrap();
            let (_, after) = rest.split_once(&format!("{comment} LAST")).unwrap();
            format!("{}{before}{new_test}\n{after}", format!("{comment} A remark.\n").repeat(remarks))
        });
        self.profile("a-longer-name", "new");
        let harmless = self.check("--baseline=old --compare=peak,allocations,allocated");
        assert_eq!(harmless.status, 0, "{}{}", harmless.stdout, harmless.stderr);

        self.edit("a-longer-name", |text| {
            text.replace(" /* PLANT */", " + 1").lines().map(plant_in_python).collect()
        });
        let new = self.profile("a-longer-name", "new");
        let grown =
            Vec::from_iter(new.keys().filter(|&name| old.get(name).is_some_and(|&peak| new[name] != peak)));
        assert_eq!(grown, planted);
        let harmful = self.check("--baseline=old");
        assert_eq!(harmful.status, 1, "{}", harmful.stderr);
        for name in planted {
            assert!(
                harmful.stdout.lines().any(|line| line.starts_with("FAIL") && line.contains(name)),
                "{}",
                harmful.stdout
            );
        }
        old
    }

    /// A test that failed is no baseline for its repair. The others still are, and so is it for itself.
    fn check_repair(&self) {
        let repaired = self.scratch.native(&format!("{REPORT} check old --baseline=failing --tolerance=1G"));
        assert_eq!(repaired.status, 0, "{}{}", repaired.stdout, repaired.stderr);
        repaired.assert_said("failed in failing and passes now, so it counts as new");
        let unchanged = self.scratch.native(&format!("{REPORT} check failing --baseline=failing"));
        assert!(unchanged.stdout.ends_with(" 0 new, 0 gone\n"), "{}{}", unchanged.stdout, unchanged.stderr);
    }

    /// With one test failing, the output and the status are the runner's own, but for times and numbers of threads.
    fn check_output(&self, is_comparable: fn(&str) -> bool) {
        let native = self.run_in("one", &format!("FAIL=1 {}", self.command));
        let profiled =
            self.run_in("one", &format!("{EMUMASSIF} --tests=../failing --env=FAIL=1 {}", self.command));
        assert_ne!(native.status, 0);
        assert_eq!(profiled.status, native.status, "{}", profiled.stderr);
        self.check_repair();
        let [native, profiled] = [native, profiled].map(|run| {
            let is_exact =
                |line: &str| !line.contains("panicked") && !line.contains('.') || line.contains(" passed; ");
            let lines = run.stdout.lines().filter(|line| is_comparable(line));
            String::from_iter(lines.map(|line| {
                let line = line.split("finished in").next().unwrap();
                if is_exact(line) {
                    format!("{line}\n")
                } else {
                    line.replace(|letter: char| letter.is_ascii_digit(), "") + "\n"
                }
            }))
        });
        assert_same_lines(&native, &profiled, "against the runner alone");
    }
}

fn plant_in_python(line: &str) -> String {
    match line.strip_suffix("  # PLANT").and_then(|code| code.rsplit_once('0')) {
        Some((before, after)) => format!("{before}1{after}\n"),
        None => format!("{line}\n"),
    }
}

fn peaks(directory: &Path) -> BTreeMap<String, u64> {
    let mut peaks = BTreeMap::new();
    for file in directory.read_dir().unwrap() {
        let profile: Value = serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        for test in profile["scopes"].as_array().into_iter().flatten() {
            peaks.insert(test["name"].as_str().unwrap().to_owned(), test["peak_bytes"].as_u64().unwrap());
        }
    }
    peaks
}

#[track_caller]
fn assert_peaks(peaks: &BTreeMap<String, u64>, expected: &[(&str, u64)]) {
    for &(name, bytes) in expected {
        assert!(
            peaks.get(name).is_some_and(|peak| (bytes..bytes + 20_000).contains(peak)),
            "{name} in {peaks:?}"
        );
    }
}

fn check_rust(command: &str) -> Project {
    let set_up = "mkdir src; cp ../lib.rs src; printf '[package]\\nname = \"gate\"\\nedition = \"2021\"\\n' >Cargo.toml";
    let project = Project::new(set_up, "src/lib.rs", "", command);
    let peaks =
        project.check_gate("//", "#[test] fn added() { table(); }", &["tests::big", "tests::threads"]);
    assert_peaks(
        &peaks,
        &[("tests::big", 5_000_000), ("tests::threads", 70_000), ("tests::uses_the_cache", 300_000)],
    );
    assert_eq!((peaks["tests::empty"], peaks.get("tests::ignored")), (0, None));
    assert_eq!(project.check("--max-scope='*=1M'").status, 1);
    project
}

#[test]
fn cargos_tests_are_gated_each_on_its_own() {
    let mut project = check_rust("cargo test --workspace");
    // The harness gives this advice once in each process.
    project.check_output(|line| !line.contains("RUST_BACKTRACE"));
    project.command = "cargo test --lib -- --show-output cache threads --skip warms".to_owned();
    project.check_output(|_| true);
    // Nothing is left of the earlier run.
    assert_eq!(
        Vec::from_iter(project.profile("one", "new").into_keys()),
        ["tests::threads", "tests::uses_the_cache"]
    );
}

#[test]
fn nextests_tests_are_gated_each_on_its_own() {
    let project = check_rust("cargo nextest run");
    project.run_in(
        "one",
        &format!("{EMUMASSIF} --tests=../failing --env=FAIL=1 cargo nextest run --no-fail-fast"),
    );
    project.check_repair();
}

#[test]
fn gos_tests_are_gated_each_on_its_own() {
    let set_up = "cp ../gate_test.go .; printf 'module example.com/gate\\ngo 1.19\\n' >go.mod";
    let mut project = Project::new(set_up, "gate_test.go", "", "go test -vet=off ./...");
    let planted = ["TestBig", "TestCases/small", "TestGoroutines", "TestTiny"];
    let peaks = project.check_gate("//", "func TestAdded(t *testing.T) { load() }", &planted);
    assert_peaks(
        &peaks,
        &[
            ("TestGoroutines", 32 << 20),
            ("TestCases/large", 2 << 20),
            ("TestCases", 0),
            ("TestUsesTheCache", 300_000),
        ],
    );
    project.command = "go test -vet=off -v -run 'Big|Cache|Example'".to_owned();
    project.check_output(|_| true);
}

#[test]
fn pytests_tests_are_gated_each_on_its_own_in_a_virtual_environment() {
    let set_up = "cp ../test_gate.py .; /usr/bin/python3 -m venv --without-pip --system-site-packages ../venv
        echo 'import colorsys\ndef test_other(): pass' >test_a_other.py";
    let build = ". ../venv/bin/activate; [ $(basename $PWD) = one ] || rm -f test_a_other.py;";
    let project = Project::new(set_up, "test_gate.py", build, "python -m pytest");
    let planted = ["test_fixture", "test_sizes[small]", "test_tasks", "test_thread"]
        .map(|name| format!("test_gate.py::{name}"));
    let peaks =
        project.check_gate("#", "def test_added():\n    load()", &planted.each_ref().map(String::as_str));
    let expected =
        [(&*planted[0], 40_000), (&planted[1], 20_000), (&planted[2], 1_200_000), (&planted[3], 700_000)];
    assert_peaks(&peaks, &expected);
    assert_peaks(&peaks, &[("test_gate.py::TestCache::test_uses_it", 300_000)]);
    project.check_output(|line| !line.contains("environ") && !line.starts_with("self ="));

    let prefix = project.run_in("one", &format!("{EMUMASSIF} -q --hermetic --massif-out-file=/dev/null python -c 'import sys; print(sys.prefix != sys.base_prefix)'"));
    assert_eq!(prefix.stdout, "True\n", "{}", prefix.stderr);
}

#[test]
fn ctests_tests_are_gated_each_on_its_own() {
    let build = "{ cmake -B build && cmake --build build; } >/dev/null;";
    let project =
        Project::new("cp ../suite.cpp ../CMakeLists.txt .", "suite.cpp", build, "ctest --test-dir build");
    let cases = ["Cache.Big", "Cache.Thread", "Loaded.Reads"];
    let planted = [cases.map(String::from), cases.map(|case| format!("whole/{case}"))].concat();
    let peaks = project.check_gate(
        "//",
        "TEST(Cache, Added) {}\nTEST(Other, Added) {}",
        &Vec::from_iter(planted.iter().map(String::as_str)),
    );
    assert_peaks(&peaks, &[("Cache.Big", 5_000_000), ("whole/Loaded.Reads", 400_000), ("odd words", 0)]);
    project.check_output(|_| true);
}

#[test]
fn an_unknown_command_and_a_directory_with_other_files_are_refused() {
    let scratch = Scratch::built("suites", "mkdir mine; echo '{}' >mine/package.json");
    let unknown = scratch.emumassif("--tests=new make check");
    assert_eq!(unknown.status, 1);
    unknown.assert_said("--scope=");
    let foreign = scratch.emumassif("--tests=mine pytest");
    assert_eq!(foreign.status, 1);
    foreign.assert_said("mine/package.json is not from --tests");
    assert!(scratch.path("mine/package.json").exists());
}

#[test]
fn a_test_that_crashes_after_its_result_fails_and_a_daemon_ends_with_its_test() {
    let set_up =
        "mkdir src '../sp ace'; cp ../odd.rs src/lib.rs; printf '[package]\\nname = \"odd\"\\n' >Cargo.toml";
    let project = Project::new(set_up, "src/lib.rs", "export TMPDIR=$PWD/../sp\\ ace;", "");
    let run = project.run_in("one", &format!("{EMUMASSIF} --tests=../new cargo test --lib"));
    assert_eq!(run.status, 101, "{}", run.stderr);
    assert!(run.stdout.contains("FAILED. 2 passed; 1 failed;"), "{}", run.stdout);
    assert_eq!(peaks(&project.scratch.path("new"))["b_only_sleeps"], 0);
}

#[test]
fn a_go_test_is_found_whatever_test_main_does_and_may_allocate_nothing() {
    let set_up = "cp ../odd_test.go .; printf 'module example.com/odd\\ngo 1.19\\n' >go.mod";
    let project = Project::new(set_up, "odd_test.go", "", "go test -vet=off -run 'Test(No|Any)thing$'");
    assert_eq!(Vec::from_iter(project.profile("one", "new")), [("TestNothing".to_owned(), 0)]);
    let check = project.check("--baseline=new");
    assert_eq!(check.status, 0, "{}", check.stderr);
    let covered = project.run_in("one", &format!("{EMUMASSIF} --tests=../new go test -cover"));
    assert_eq!(covered.status, 1);
    covered.assert_said("cannot serve -cover");
}

#[test]
fn pytest_reports_each_test_once_however_it_ends() {
    let project =
        Project::new("cp ../test_odd.py .; cp ../odd_conftest.py conftest.py", "test_odd.py", "", "");
    let run = project.run_in("one", &format!("{EMUMASSIF} --tests=../new /usr/bin/python3 -m pytest"));
    assert_eq!(run.status, 7, "{}{}", run.stdout, run.stderr);
    let reports = fs::read_to_string(project.scratch.path("one/reports")).unwrap();
    assert_eq!(reports, "test_odd.py::test_words passed\ntest_odd.py::test_leaves failed\n");
    assert!(peaks(&project.scratch.path("new"))["test_odd.py::test_words"] > 300_000);
}

#[test]
fn ctest_keeps_its_variables_its_fixtures_its_reports_and_namesakes_apart() {
    let set_up =
        "cp ../odd.cmake CMakeLists.txt; mkdir part; echo 'add_test(unit true)' >part/CMakeLists.txt";
    let build = "cmake -B build >/dev/null; export MODE=ci;";
    let project = Project::new(set_up, "", build, "ctest --test-dir build --output-junit ../junit.xml");
    assert_eq!(Vec::from_iter(project.profile("one", "new").into_keys()), ["unit"]);
    assert!(project.scratch.path("one/junit.xml").exists());
    let check = project.check("--baseline=new");
    assert!(check.stdout.contains("Tests: 2 compared"), "{}{}", check.stdout, check.stderr);
}
