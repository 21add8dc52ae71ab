//! `--by=type` and the savings. gdb judges the layouts, and a saving is judged by making it.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Run, Scratch};

const CPP_BUILDS: [&str; 3] = ["g++ -O0 -gdwarf-4", "g++ -O2", "clang++ -O2 -stdlib=libc++"];

#[track_caller]
fn profile(scratch: &Scratch, file: &str, line: &str) -> (Value, Run) {
    let run = scratch.emumassif(&format!("--retainers=yes --json-out-file={file} {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    let json: Value = serde_json::from_slice(&fs::read(scratch.path(file)).unwrap()).unwrap();
    assert_eq!(json["retainers_moment"]["bytes"], sum(&json["types"], "bytes"));
    assert_eq!(json["at_exit"]["bytes"], sum(&json["types_at_exit"], "bytes"));
    (json, run)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn sum(list: &Value, field: &str) -> u64 {
    items(list).map(|item| number(&item[field])).sum()
}

#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}

fn whole_peak(json: &Value) -> u64 {
    number(&json["peak"]["bytes"]) + number(&json["peak"]["extra_bytes"])
}

/// Checks the first savings' kinds and names, and that the peak falls by their sum in the program that makes them.
#[track_caller]
fn assert_promise_holds(scratch: &Scratch, wasteful: &str, cut: &str, expected: &[(&str, &str)]) -> Value {
    let (before, run) = profile(scratch, "before", wasteful);
    let (after, _) = profile(scratch, "after", cut);
    let savings = Vec::from_iter(items(&before["savings"]).take(expected.len()));
    let found =
        savings.iter().map(|saving| (saving["kind"].as_str().unwrap(), saving["name"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(found), expected, "{wasteful}: {}", run.stderr);
    let promised: u64 = savings.iter().map(|saving| number(&saving["bytes"])).sum();
    let measured = whole_peak(&before) - whole_peak(&after);
    assert!(promised.abs_diff(measured) <= promised / 20, "{wasteful} fell by {measured}: {}", run.stderr);
    assert!(savings.iter().all(|saving| saving["peak_falls_by"].is_null()), "{wasteful}: {}", run.stderr);
    before
}

/// A struct's size, the bytes that no field touches, and each field's name, offset and size.
fn layout_by_gdb(scratch: &Scratch, name: &str) -> Value {
    let script = format!(
        "import json
record = gdb.lookup_type('{name}')
spans = [(field.name, field.bitpos // 8, -(-(field.bitpos + (field.bitsize or 8 * field.type.sizeof)) // 8))
         for field in sorted(record.fields(), key=lambda field: field.bitpos)]
used = set(byte for _, start, end in spans for byte in range(start, end))
print(json.dumps([record.sizeof, record.sizeof - len(used), [[name, start, end - start] for name, start, end in spans]]))"
    );
    fs::write(scratch.path("layout.py"), script).unwrap();
    let printed = scratch.prepare("gdb -nx -batch -x layout.py guest");
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

fn layout_of(found: &Value) -> Value {
    let fields = items(&found["fields"]).map(|field| json!([field["name"], field["offset"], field["size"]]));
    json!([found["size"], number(&found["padding_bytes"]) / number(&found["count"]), Vec::from_iter(fields)])
}

#[test]
fn layouts_are_gdbs_and_elements_count_as_values() {
    let scratch = Scratch::with("savings");
    for build in CPP_BUILDS {
        scratch.prepare(&format!("{build} -g -std=c++17 layouts.cpp -o guest"));
        let (json, _) = profile(&scratch, "profile", "./guest");
        let counts =
            [("Holes", 600), ("Flags", 500), ("Packed", 400), ("Choice", 300), ("Shape", 200), ("Wide", 100)];
        for (name, count) in counts {
            let found = named(&json["types"], name);
            assert_eq!(found["count"], count, "{build}: {name}");
            assert_eq!(layout_of(found), layout_by_gdb(&scratch, name), "{build}: {name}");
            let zero = items(&found["fields"]).filter(|field| field["always_zero"] == true);
            assert_eq!(Vec::from_iter(zero.map(|field| &field["name"])), ["unused"], "{build}: {name}");
        }
        let untyped = named(&json["types"], "(allocated by fill_untyped())");
        assert_eq!([&untyped["count"], &untyped["size"], &untyped["bytes"]], [30, 700, 23_000], "{build}");
        assert_eq!(json["retainers_moment"]["blocks"], sum(&json["stacks"], "peak_blocks"), "{build}");
    }
}

#[test]
fn each_saving_in_cpp_is_as_large_as_promised() {
    let scratch = Scratch::with("savings");
    for build in &CPP_BUILDS[1..] {
        scratch.prepare(&format!(
            "{build} -g -std=c++17 wasteful.cpp -o guest; {build} -g -std=c++17 -DCUT wasteful.cpp -o cut"
        ));
        let check = |way: &str, expected: &[(&str, &str)]| {
            assert_promise_holds(&scratch, &format!("./guest {way}"), &format!("./cut {way}"), expected)
        };
        let padding = check("padding", &[("padding", "Padded")]);
        assert_eq!(padding["savings"][0]["sizes"], json!({"old": 32, "new": 24}));
        // The padding of the spare elements is promised only once.
        check("both", &[("spare", "padded (global)"), ("padding", "Padded")]);
        let fields = check("fields", &[("fields", "Order")]);
        let usually = |field| named(&fields["savings"][0]["parts"], field)["usually"].clone();
        assert_eq!(["note", "refund", "parts", "currency"].map(usually), ["empty", "zero", "empty", "same"]);
        assert_eq!(check("vector", &[("spare", "numbers (global)")])["waste"]["spare"]["bytes"], 40_000 * 8);
        check("growth", &[("growth", "numbers (global)")]);
        check("strings", &[("spare", "lines (global)")]);
        check("buckets", &[("spare", "table (global)")]);
        check("tiny", &[("tiny_blocks", "points (global)")]);
        check("copies", &[("copies", "texts (global)")]);
        check("unwritten", &[("unwritten", "buffer (global)")]);
    }
}

#[test]
fn nothing_is_promised_that_the_peak_would_not_show() {
    let scratch = Scratch::built("savings", "g++ -g -O0 -std=c++17 wasteful.cpp -o guest");
    let (rounded, _) = profile(&scratch, "profile", "./guest rounding");
    assert_eq!(named(&rounded["types"], "Rounded")["padding_bytes"], 14 * 10_000);
    // Less padding helps only once the values lie in one array.
    assert_eq!(
        Vec::from_iter(items(&rounded["savings"]).map(|saving| &saving["kind"])),
        ["tiny_blocks", "padding"]
    );

    let (_, later) = profile(&scratch, "profile", "./guest later");
    assert!(!later.stderr.contains("Savings"), "{}", later.stderr);

    let (refunds, _) = profile(&scratch, "profile", "./guest refunds");
    let idle = items(&refunds["savings"][0]["parts"]).map(|part| &part["name"]);
    assert_eq!(Vec::from_iter(idle), ["note", "parts", "currency"]);

    let (twin, run) = profile(&scratch, "profile", "./guest twin");
    assert!(number(&twin["savings"][0]["peak_falls_by"]).abs_diff(100_000) < 5000, "{}", run.stderr);
    run.assert_said("the peak falls by only about");
}

#[test]
fn each_saving_in_rust_is_as_large_as_promised() {
    let build = "rustc -g -O --edition=2021 wasteful.rs";
    let scratch = Scratch::built("savings", &format!("{build} -o guest; {build} --cfg cut -o cut"));
    let check = |way: &str, kind, name| {
        assert_promise_holds(&scratch, &format!("./guest {way}"), &format!("./cut {way}"), &[(kind, name)])
    };
    let variants = check("variants", "variants", "Event");
    assert_eq!(variants["savings"][0]["parts"], json!([{"name": "Report"}]));
    assert_eq!(variants["savings"][0]["sizes"], json!({"old": 248, "new": 16}));
    let fields = check("fields", "fields", "Account");
    let accounts = named(&fields["types"], "Account");
    assert_eq!(accounts["count"], 10_000);
    assert_eq!(layout_of(accounts), layout_by_gdb(&scratch, "wasteful::Account"));
    check("strings", "spare", "wasteful::LINES (global)");
    check("table", "spare", "wasteful::PRICES (global)");
}

#[test]
fn each_saving_in_go_is_as_large_as_promised() {
    let scratch = Scratch::built("savings", "go build -o guest wasteful.go");
    let check = |way: &str, kind, name| {
        let line = format!("--go=yes --heap-admin=0 ./guest {way}");
        assert_promise_holds(&scratch, &line, &format!("{line} cut"), &[(kind, name)])
    };
    let padding = check("padding", "padding", "main.Padded");
    let padded = named(&padding["types"], "main.Padded");
    assert_eq!(padded["count"], 20_000);
    assert_eq!(layout_of(padded), layout_by_gdb(&scratch, "main.Padded"));
    check("fields", "fields", "main.User");
    check("slices", "spare", "main.rows");
    check("substrings", "slices", "main.tokens");
    check("map", "spare", "main.prices");
}

#[test]
fn pythons_objects_count_for_their_classes() {
    let scratch = Scratch::with("savings");
    let (json, _) = profile(&scratch, "profile", "--python=yes /usr/bin/python3 -S shapes.py");
    let points = named(&json["types"], "Point");
    assert_eq!([&points["count"], &named(&json["types"], "Label")["count"]], [20_000, 5000]);
    let size = scratch.prepare("/usr/bin/python3 -Bc 'import shapes; print(shapes.Point.__basicsize__)'");
    assert_eq!(points["size"].to_string(), size.trim());
    assert_eq!(["x", "unset"].map(|slot| &named(&points["fields"], slot)["always_zero"]), [false, true]);
}

#[test]
fn every_report_groups_by_type() {
    let build = "g++ -g -O0 -std=c++17 wasteful.cpp";
    let scratch = Scratch::built("savings", &format!("{build} -o guest; {build} -DCUT -o cut"));
    profile(&scratch, "before", "./guest padding");
    profile(&scratch, "after", "./cut padding");
    let assert_shows = |line: &str, text: &str| {
        let run = scratch.report(line);
        assert!(run.status == 0 && run.stdout.contains(text), "{line}: {run:?}");
    };
    assert_shows("summary --by=type before", "320,000 B  Padded: 10,000 x 32 B, with 140,000 B of padding");
    assert_shows("summary before", "80,000 B  Padded: padding; order its fields as weight, id, kind, colour");
    assert_shows("diff --by=type before after", "-80,000 B  Padded");
    assert_shows("diff --by=type --format=markdown --compare=peak,allocations before after", "| Type |");
    assert_shows("export --by=type --format=csv before", "320000,\"Padded\",10000,32,140000");
    assert_shows("export --by=type --format=folded before", "main;padding();fill_padded(int);Padded 320000");
    scratch.report("export --by=type --format=pprof -o types.pb.gz before");
    assert!(scratch.prepare("go tool pprof -top -unit=B types.pb.gz").contains("320000B"));
    scratch.report("html --baseline=before -o page.html after");
    let page = fs::read_to_string(scratch.path("page.html")).unwrap();
    assert!(page.contains(r#"{"name":"Padded","note":"","figures":[240000,10000,24,60000,320000]"#));

    scratch.emumassif("--json-out-file=plain ./guest padding");
    for line in ["summary plain", "summary --at=1 before", "diff before plain", "export --format=csv plain"] {
        let run = scratch.report(&format!("{line} --by=type"));
        assert!(run.status != 0 && run.stdout.is_empty(), "{line}: {run:?}");
        assert!(line.contains("--at") || run.stderr.contains("--retainers=yes"), "{line}: {run:?}");
    }
}

#[test]
fn the_processes_of_a_tree_add_up() {
    let scratch = Scratch::built("savings", "g++ -g -O0 -std=c++17 wasteful.cpp -o guest");
    let (json, run) =
        profile(&scratch, "profile", "--whole-tree=yes sh -c './guest fields; ./guest padding'");
    assert_eq!(named(&json["types"], "Order")["count"], 10_000);
    assert_eq!(json["savings"][0]["name"], "Order", "{}", run.stderr);
}

#[test]
fn advice_that_could_not_be_followed_is_not_given() {
    let scratch = Scratch::built("savings", "g++ -g -w -std=c++17 misleading.cpp -o guest");
    for way in ["filled", "files", "bits"] {
        let (_, run) = profile(&scratch, "profile", &format!("./guest {way}"));
        assert!(!run.stderr.contains("Savings"), "{way}: {}", run.stderr);
    }
    let (json, _) = profile(&scratch, "profile", "./guest lost");
    assert_eq!([&json["savings"][0]["kind"], &json["savings"][0]["blocks"]], [&json!("lost"), &json!(199)]);
}

#[test]
fn a_saving_on_tiny_blocks_counts_their_overhead_at_every_moment_and_all_its_paths() {
    let scratch = Scratch::built("savings", "g++ -g -fno-builtin names.cpp -o guest");
    let expected = [("copies", "people (global) -> family -> text")];
    let json = assert_promise_holds(&scratch, "./guest", "./guest shared", &expected);
    assert_eq!(json["savings"][0]["other_paths"], 1);
    assert!(
        scratch.report("summary before").stdout.contains("-> text, and that field on 1 other path: exact")
    );
}
