//! `--retainers` among misleading pointers, and behind the erased types of Rust and C++.

use std::fmt::Write;
use std::fs;

use emumassif_syscalls::Random;
use serde_json::Value;

use crate::harness::{Run, Scratch};

fn profile(scratch: &Scratch, build: &str) -> (Value, Run) {
    scratch.prepare(&format!("{build} -g -o guest"));
    profile_of(scratch, "./guest")
}

fn profile_of(scratch: &Scratch, command: &str) -> (Value, Run) {
    let run = scratch.emumassif(&format!("--retainers=yes --json-out-file=profile {command}"));
    assert_eq!(run.status, 0, "{command}: {}", run.stderr);
    (serde_json::from_slice(&fs::read(scratch.path("profile")).unwrap()).unwrap(), run)
}

/// Every row of a tree, with its path.
pub fn rows(tree: &Value) -> Vec<(String, &Value)> {
    let mut all = Vec::new();
    for row in tree.as_array().unwrap() {
        let name = row["name"].as_str().unwrap();
        all.push((name.to_owned(), row));
        all.extend(
            rows(&row["children"]).into_iter().map(|(path, inner)| (format!("{name} -> {path}"), inner)),
        );
    }
    all
}

fn own(row: &Value, figure: &str) -> u64 {
    let of = |row: &Value| row[figure].as_u64().unwrap_or(0);
    of(row) - row["children"].as_array().unwrap().iter().map(of).sum::<u64>()
}

/// The row has these bytes, and none of them is a guess.
#[track_caller]
fn assert_sure((json, run): &(Value, Run), path: &str, bytes: u64) {
    // At the peak, a stale word of the stack may still seem to hold what is lost.
    let all = rows(&json[if path.starts_with("(lost)") { "retainers_at_exit" } else { "retainers" }]);
    let Some((_, row)) = all.iter().find(|(found, _)| found == path) else {
        panic!("no {path} in:\n{}", run.stderr)
    };
    assert_eq!(
        (row["bytes"].as_u64(), row["guessed_bytes"].as_u64()),
        (Some(bytes), None),
        "{path}: {}",
        run.stderr
    );
}

const LISTS: u64 = 12;
const NODE_BYTES: u64 = 1008;

/// A program in which `make_N` allocates list N, the start of the name of each list's owner, and the bytes it loses.
fn generated(seed: u64) -> (String, Vec<String>, u64) {
    let mut random = Random::new(seed);
    let mut draw = |below: u64| random.draw() % below;
    let mut globals = String::from("#include \"decoys.h\"\n");
    let mut main = String::new();
    let mut owners = Vec::new();
    let mut lost_bytes = 0;
    for list in 0..LISTS {
        let length = 1 + draw(20);
        writeln!(globals, "MAKER(make_{list})").unwrap();
        for _ in 0..draw(3) {
            writeln!(main, "dangle({});", draw(64)).unwrap();
        }
        let name = format!("owner_{list}");
        let kind = draw(4);
        let head = match kind {
            0 => (writeln!(globals, "struct node *volatile {name};"), name.clone()),
            1 => (
                writeln!(globals, "struct {{ long count; struct node *volatile first; }} {name};"),
                format!("{name}.first"),
            ),
            2 => (writeln!(main, "struct node *volatile {name};"), name.clone()),
            _ => (writeln!(globals, "void *volatile {name};"), name.clone()),
        }
        .1;
        writeln!(main, "{head} = make_{list}({length});").unwrap();
        if draw(4) == 0 {
            writeln!(main, "{head} = 0;").unwrap();
            lost_bytes += length * NODE_BYTES;
            owners.push("(lost)".to_owned());
            continue;
        }
        owners.push(name + " ");
        for _ in 0..draw(4) {
            let decoy = ["in_scratch", "in_union", "in_number", "on_stack"][draw(4) as usize];
            writeln!(main, "{decoy}(nth({head}, {}), {});", draw(length), draw(64)).unwrap();
        }
    }
    (format!("{globals}int main(void) {{\n{main}peak();\n}}\n"), owners, lost_bytes)
}

#[test]
fn no_row_is_wrong_that_is_not_marked_as_a_guess() {
    let scratch = Scratch::with("owners");
    let mut sure_bytes = 0;
    let mut all_bytes = 0;
    for seed in 0..20 {
        let (program, owners, lost_bytes) = generated(seed);
        fs::write(scratch.path("generated.c"), program).unwrap();
        for level in ["-O0", "-O2"] {
            let (json, run) = profile(&scratch, &format!("gcc -w {level} generated.c"));
            let list_of = |held: &Value| {
                let innermost = json["stacks"][held["stack"].as_u64()? as usize]["frames"][0].as_u64()?;
                let function =
                    json["frames"][innermost as usize]["calls"].as_array()?.last()?["function"].as_str()?;
                function.strip_prefix("make_")?.parse::<usize>().ok()
            };
            for (path, row) in rows(&json["retainers"]) {
                let mut wrong_bytes = 0;
                for held in row["allocated_at"].as_array().unwrap() {
                    let Some(list) = list_of(held) else { continue };
                    let bytes = held["bytes"].as_u64().unwrap();
                    all_bytes += bytes;
                    if !path.starts_with(&owners[list]) {
                        wrong_bytes += bytes;
                    } else if own(row, "guessed_bytes") == 0 {
                        sure_bytes += bytes;
                    }
                }
                assert!(
                    wrong_bytes <= own(row, "guessed_bytes"),
                    "seed {seed}, {level}: {path}\n{}",
                    run.stderr
                );
            }
            let at_exit = json["leaks"]["definite"]["bytes"].as_u64().unwrap()
                + json["leaks"]["indirect"]["bytes"].as_u64().unwrap();
            assert!(at_exit >= lost_bytes, "seed {seed}, {level}: {at_exit} B of {lost_bytes} B");
        }
    }
    // To call everything a guess would pass too.
    assert!(sure_bytes * 10 > all_bytes * 6, "{sure_bytes} B of {all_bytes} B");
}

#[test]
fn cpps_owners_are_named_through_alignment_closures_and_coroutines() {
    let scratch = Scratch::with("owners");
    for build in [
        "g++ -O0",
        "g++ -O2",
        "g++ -fdebug-types-section",
        "g++ -gdwarf-4 -fdebug-types-section",
        "clang++ -O0 -stdlib=libc++",
        "clang++ -O2 -stdlib=libc++",
    ] {
        let found = profile(&scratch, &format!("{build} -std=c++20 erased.cpp"));
        assert_sure(&found, "wide (global) -> payload", 300_000);
        assert_sure(&found, "aligned (global) -> payload", 200_000);
        assert_sure(&found, "data (global)", 160_000);
        if build.starts_with("clang++ -O2") {
            // Only one pointer of the vector is left, and it has no name.
            found.1.assert_said("500,000 B  (unnamed local in session) [a guess]");
        } else {
            assert_sure(&found, "body (local in session)", 500_000);
        }
        assert_sure(&found, "small (local in main, thread 1)", 400);
        assert_sure(&found, "(lost) -> Registry -> gauges -> samples", 400_000);
        let (json, run) = &found;
        let captured = rows(&json["retainers"])
            .into_iter()
            .find(|(path, _)| path.starts_with("callback") && path.ends_with("-> table"));
        assert_eq!(
            captured.map(|(_, row)| row["bytes"].clone()),
            Some(600_000.into()),
            "{build}: {}",
            run.stderr
        );
        run.assert_said("kept by 4 cycles: Registry -> gauges -> Gauge -> owner -> Registry");
        assert!(
            ["first", "second"]
                .iter()
                .any(|name| run.stderr.contains(&format!("also held by {name} (global)")))
        );
    }
}

#[test]
fn rusts_owners_are_named_through_trait_objects_futures_and_tasks() {
    const IN_MAIN: &str = "(local in erased::main, thread 1)";
    let scratch = Scratch::with("owners");
    for level in [0, 3] {
        let found =
            profile(&scratch, &format!("rustc -Copt-level={level} --edition=2021 -Awarnings erased.rs"));
        assert_sure(&found, &format!("stores {IN_MAIN} -> Disk -> pages"), 800_000);
        assert_sure(&found, &format!("shared {IN_MAIN} -> Memory -> rows"), 700_000);
        assert_sure(&found, "body (local in erased::session)", 500_000);
        assert_sure(&found, "backlog (local in erased::spawned)", 450_000);
        assert_sure(&found, &format!("db {IN_MAIN} -> entries"), 900_000);
        assert_sure(&found, "(lost) -> Node -> data", 600_000);
        found.1.assert_said("kept by 3 cycles: Node -> next -> Node");
    }
}

#[test]
fn a_handle_into_a_block_comes_before_a_cursor_and_a_stale_buffer() {
    let scratch = Scratch::with("owners");
    for level in ["-O0", "-O2"] {
        let (json, run) = profile(&scratch, &format!("gcc -w {level} handle.c"));
        let largest = rows(&json["retainers"]).into_iter().max_by_key(|(_, row)| own(row, "bytes")).unwrap();
        assert_eq!(largest.0, "state (local in main, thread 1) -> shared -> objects", "{}", run.stderr);
        assert_eq!(own(largest.1, "bytes"), 1000 * NODE_BYTES);
    }
}

#[test]
fn tokios_waiting_tasks_and_small_slices_are_named() {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/rust_tasks/Cargo.toml");
    let target = env!("CARGO_TARGET_TMPDIR");
    let scratch = Scratch::with("owners");
    for (profile, directory) in [("dev", "debug"), ("release", "release")] {
        scratch.prepare(&format!(
            "cargo build -q --locked --manifest-path '{manifest}' --target-dir '{target}' --profile {profile}
             cp '{target}/{directory}/tasks' ."
        ));
        for way in ["within", "outside"] {
            let found = profile_of(&scratch, &format!("./tasks {way}"));
            // The function that spawned the task still has a stale copy of the receiver.
            assert_sure(&found, "backlog (local in tasks::ship) -> lines", 500 * 2000);
            let all = rows(&found.0["retainers"]);
            let sure_bytes = |wanted: &str| {
                let named = all.iter().filter(|(path, row)| path == wanted && row["guessed_bytes"].is_null());
                named.map(|(_, row)| row["bytes"].as_u64().unwrap()).sum::<u64>()
            };
            let context = format!("{profile}, {way}: {}", found.1.stderr);
            assert!(
                (700_000..750_000).contains(&sure_bytes("finished (local in tasks::supervise)")),
                "{context}"
            );
            assert!(
                (800_000..801_000).contains(&sure_bytes("accounts (local in tasks::audit) -> balances")),
                "{context}"
            );
            found.1.assert_said("also held by accounts (local in tasks::serve, thread 1)");
            // The linker discards another of tokio's thread-local variables, which then seems to lie at this one.
            let context_row = "tokio::runtime::context::CONTEXT (thread-local, thread 1)";
            assert_eq!(all.iter().any(|(path, _)| path == context_row), way == "within", "{context}");
        }

        let found = profile_of(&scratch, "./tasks slice");
        found.1.assert_said("index (local in tasks::slice, thread 1) -> keys: Vec<Bytes>, 40 x Bytes");
        // The buffers that are referred to whole are no waste.
        assert_eq!(found.0["waste"]["unreferred"]["bytes"], 20 * (50_000 - 100), "{}", found.1.stderr);
        // The copies of the slices are rounded up to 112 B.
        let savings = found.0["savings"].as_array().unwrap();
        let slices = savings.iter().filter(|saving| saving["kind"] == "slices");
        assert_eq!(slices.map(|saving| saving["bytes"].as_u64().unwrap()).sum::<u64>(), 20 * (50_000 - 112));
    }
}

#[test]
fn a_variable_is_named_while_rust_drops_it_under_either_name() {
    let scratch = Scratch::built("owners", "rustc -g dropped.rs -o guest");
    // Rust 1.97 has renamed the function, and this gives any release's symbols that name.
    scratch.prepare(
        "nm guest | awk '/drop_in_place/ && !seen[$3]++ { print $3, \"drop_glue_\" NR }' > names
         objcopy --redefine-syms=names guest renamed",
    );
    for command in ["./guest", "./renamed"] {
        assert_sure(
            &profile_of(&scratch, command),
            "ledger (local in dropped::main, thread 1) -> pages",
            600_000,
        );
    }
}

#[test]
fn a_lost_block_has_the_type_that_its_receiver_gave_it_and_no_other() {
    let scratch = Scratch::with("owners");
    for build in ["g++ -O0", "g++ -O2", "clang++ -O0", "clang++ -O2"] {
        let found = profile(&scratch, &format!("{build} plain_losses.cpp"));
        assert_sure(&found, "(lost) -> Image -> pixels", 300_000);
        assert_sure(&found, "(lost) -> Message -> attachment -> data", 200_000);
        assert_sure(&found, "(lost) -> (allocated by with_trailer())", 100_017);
        assert_sure(&found, "(lost) -> (allocated by beside_another(Image*))", 50_048);
    }
}

#[test]
fn a_block_that_main_never_frees_is_that_of_its_local() {
    let scratch = Scratch::with("owners");
    for build in ["gcc brief.c", "gcc -static brief.c"] {
        assert_sure(&profile(&scratch, build), "table (local in main, thread 1)", 2_000_000);
    }
}
