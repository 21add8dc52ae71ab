//! One profile for all processes, in the two page modes.

use serde_json::Value;

use crate::harness::{Scratch, number_after, peak_snapshot};

const MIB: u64 = 1 << 20;

fn built(guest: &str) -> Scratch {
    Scratch::built("resident", &format!("gcc -g -w -fno-builtin {guest}.c -o guest"))
}

struct TreeProfile(Value);

impl TreeProfile {
    /// Runs a command, and checks that the files and the processes' shares agree on the peak.
    #[track_caller]
    fn of(scratch: &Scratch, mode: &str, command: &str) -> Self {
        let options = "--whole-tree=yes --peak-inaccuracy=0 --json-out-file=p.json";
        let run = scratch.emumassif(&format!("--pages-as-heap={mode} {options} {command}"));
        run.assert_no_warning();
        let profile = Self(serde_json::from_slice(&std::fs::read(scratch.path("p.json")).unwrap()).unwrap());
        assert_eq!(number_after(peak_snapshot(run.profile()), "mem_heap_B="), profile.peak());
        assert_eq!(profile.shares().iter().sum::<u64>(), profile.peak());
        if mode == "resident" {
            assert_eq!(profile.0["peak"]["touched_anonymous_bytes"], profile.peak());
        }
        profile
    }

    fn peak(&self) -> u64 {
        self.0["peak"]["bytes"].as_u64().unwrap()
    }

    fn shares(&self) -> Vec<u64> {
        let processes = self.0["processes"].as_array().unwrap();
        processes.iter().map(|process| process["peak_bytes"].as_u64().unwrap()).collect()
    }

    /// A field's sum over the call stacks that pass through a function, to the nearest MiB.
    fn mebibytes(&self, field: &str, function: &str) -> u64 {
        let is_it = |frame: &Value| {
            self.0["frames"][frame.as_u64().unwrap() as usize]["calls"][0]["function"] == function
        };
        let stacks = self.0["stacks"].as_array().unwrap().iter();
        let through = stacks.filter(|stack| stack["frames"].as_array().unwrap().iter().any(is_it));
        (through.map(|stack| stack[field].as_u64().unwrap()).sum::<u64>() + MIB / 2) / MIB
    }

    fn at_peak<const COUNT: usize>(&self, functions: [&str; COUNT]) -> [u64; COUNT] {
        functions.map(|function| self.mebibytes("peak_bytes", function))
    }
}

#[test]
fn a_resident_page_counts_once_until_it_is_copied() {
    let scratch = built("workers_total");
    let plain = TreeProfile::of(&scratch, "resident", "./guest");
    assert_eq!(plain.peak() / MIB, 70);
    assert_eq!(plain.shares().iter().map(|bytes| bytes / MIB).collect::<Vec<_>>(), [40, 10, 10, 10]);
    assert_eq!(plain.0["at_exit"]["bytes"].as_u64().unwrap() / MIB, 0);

    let writing = TreeProfile::of(&scratch, "resident", "./guest board");
    assert_eq!(writing.at_peak(["shared_table", "update", "post", "work"]), [40, 8, 8, 30]);
    assert_eq!(writing.0, TreeProfile::of(&scratch, "resident", "./guest board").0);
}

#[test]
fn a_mapped_page_counts_once_until_it_is_copied() {
    let scratch = built("workers_total");
    let plain = TreeProfile::of(&scratch, "yes", "./guest");
    assert_eq!(plain.at_peak(["shared_table", "work"]), [40, 30]);
    assert_eq!(plain.mebibytes("at_exit_bytes", "shared_table"), 0);

    let writing = TreeProfile::of(&scratch, "yes", "./guest board");
    assert_eq!(writing.at_peak(["shared_table", "map_board", "work"]), [48, 8, 30]);
}

#[test]
fn memory_that_each_process_maps_for_itself_counts_once() {
    let scratch = built("related");
    let resident = TreeProfile::of(&scratch, "resident", "./guest");
    assert_eq!(resident.at_peak(["fill_board", "fill_secret"]), [8, 16]);

    let mapped = TreeProfile::of(&scratch, "yes", "./guest");
    assert_eq!(mapped.at_peak(["fill_board", "map_secret"]), [8, 16]);
    assert_eq!(mapped.mebibytes("allocated_bytes", "map_secret"), 16);
    // The second program has its own zeros, and the first one's libraries.
    assert_eq!(mapped.shares()[2] / MIB, 64);
}

#[test]
fn an_old_program_and_the_one_that_replaces_it_never_count_together() {
    let scratch = built("related");
    let once = TreeProfile::of(&scratch, "yes", "./guest idle");
    assert_eq!(TreeProfile::of(&scratch, "yes", "./guest again").peak(), once.peak());
}

#[test]
fn the_memory_limit_ends_with_the_pages_of_that_moment() {
    let run = built("workers_total")
        .emumassif("--whole-tree=yes --pages-as-heap=resident --memory-limit=55M ./guest");
    run.assert_said("Out of memory");
    assert_eq!(number_after(peak_snapshot(run.profile()), "mem_heap_B=") / MIB, 55);
}
