//! Debug information and unwind tables, as toolchains write them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use emumassif::internal::{Cursor, DebugPlaces, FrameNames, Frames, Modules, Naming, Objects};
use emumassif_syscalls::{Addr, MappedFile, Memory, PAGE_SIZE, Random};

use crate::harness::{Port, Run, Scratch, assert_same_lines, peak_snapshot, without_addresses};

/// No tool that builds a guest may ask a debuginfod server.
fn built(command: &str) -> Scratch {
    Scratch::built("debug_info", &format!("unset DEBUGINFOD_URLS; {command}"))
}

/// The peak's tree, from a run that must end well and with no warning.
#[track_caller]
fn peak(scratch: &Scratch, line: &str) -> String {
    let run = scratch.emumassif(&format!("--time-unit=B {line}"));
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.assert_no_warning();
    without_addresses(peak_snapshot(run.profile()))
}

/// One function that some address lies in, as the profiler describes it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Described {
    whole_name: String,
    declared_in: String,
    is_library: bool,
}

const CODE: Addr = Addr(1 << 30);

/// Maps an object's code at [`CODE`].
fn load(path: &Path) -> Option<Modules> {
    let file = Rc::new(MappedFile::open(path.as_os_str().as_bytes()).unwrap());
    let mut objects = Objects::new(DebugPlaces::default());
    let mut pages = (0..path.metadata().unwrap().len()).step_by(PAGE_SIZE as usize);
    let module = pages.find_map(|offset| objects.module(file.clone(), offset, CODE))?;
    let mut modules = Modules::default();
    modules.insert(CODE..CODE + (1 << 30), module);
    Some(modules)
}

/// Describes every byte of the functions in `./guest` whose symbols contain `part`.
fn describe(scratch: &Scratch, part: &str, naming: Naming) -> BTreeSet<Described> {
    let modules = load(&scratch.path("guest")).unwrap();
    let module = modules.find(CODE).unwrap();
    let mut frames = Frames::new(naming);

    let mut described = BTreeSet::new();
    let chosen =
        module.object.all_functions().filter(|symbol| String::from_utf8_lossy(symbol.name()).contains(part));
    for address in chosen.flat_map(|symbol| symbol.range()) {
        let frame = frames.intern(&modules, module.loaded(address));
        for call in frames.calls(frame) {
            described.insert(Described {
                whole_name: call.whole_name.as_deref().or(call.function.as_deref()).unwrap().to_owned(),
                declared_in: call.declared_in.as_deref().unwrap_or_default().to_owned(),
                is_library: frames.is_library(frame, call),
            });
        }
    }
    described
}

fn names_declared_in(described: &BTreeSet<Described>, file: &str) -> BTreeSet<String> {
    let own = described.iter().filter(|function| function.declared_in.ends_with(file));
    own.map(|function| function.whole_name.clone()).collect()
}

/// The judge is the demangled symbol that each function has when it is not inlined.
#[test]
fn inlined_cpp_functions_are_named_as_their_symbols() {
    let scratch = built("g++ -c scoped.cpp");
    let symbols =
        scratch.prepare("nm --demangle --defined-only scoped.o | grep -i ' [tw] ' | cut -d' ' -f3-");
    let expected: BTreeSet<String> = symbols.lines().map(String::from).collect();
    assert_eq!(expected.len(), 8);
    for build in ["-g", "-gdwarf-4", "-g -gsplit-dwarf", "-g -flto"] {
        scratch.prepare(&format!("g++ -O2 {build} scoped.cpp -o guest"));
        let described = describe(&scratch, "main", Naming::default());
        assert_eq!(names_declared_in(&described, "/scoped.cpp"), expected, "{build}");
    }
}

#[test]
fn rust_methods_and_closures_have_their_whole_paths() {
    let scratch = built("");
    let closures = ["scoped::main", "scoped::main::{closure#0}", "scoped::main::{closure#1}"];
    for (options, methods) in [
        ("", ["scoped::Cache::new", "scoped::Index::new"]),
        ("-Csplit-debuginfo=packed", ["scoped::Cache::new", "scoped::Index::new"]),
        ("-Csymbol-mangling-version=v0", ["<scoped::Cache>::new", "<scoped::Index>::new"]),
    ] {
        scratch.prepare(&format!("rustc -O -g {options} scoped.rs -o guest"));
        let described = describe(&scratch, "6scoped4main", Naming::default());
        let expected: BTreeSet<String> =
            closures.iter().chain(&methods).map(|name| name.to_string()).collect();
        assert_eq!(names_declared_in(&described, "/scoped.rs"), expected, "{options}");
        assert!(
            described.iter().all(|function| function.is_library != expected.contains(&function.whole_name))
        );
    }
}

#[test]
fn a_headers_line_does_not_make_a_function_library_code() {
    let without_inlined_calls = Naming { inlined_calls: false, ..Naming::default() };
    for (build, naming) in [
        ("g++ -O2 -g vectors.cpp -o guest", without_inlined_calls),
        ("g++ -O2 -g -gsplit-dwarf vectors.cpp -o guest; rm *.dwo", Naming::default()),
    ] {
        let described = describe(&built(build), "read_offsets", naming);
        assert!(!described.is_empty());
        for function in described {
            assert!(function.declared_in.ends_with("/vectors.cpp") && !function.is_library, "{function:?}");
        }
    }
}

#[test]
fn a_program_among_the_libraries_is_no_system_library() {
    let compiler = built("").prepare("realpath $(gcc -print-prog-name=cc1)");
    for (path, is_library) in [(compiler.trim(), false), ("/usr/lib/x86_64-linux-gnu/libc.so.6", true)] {
        assert!(path.starts_with("/usr/lib"));
        let module = load(Path::new(path)).unwrap().find(CODE).unwrap();
        assert_eq!(module.object.is_system_library(), is_library, "{path}");
    }
}

#[test]
fn each_way_to_store_dwarf_gives_the_same_tree() {
    let scratch = built(
        "g++ -O2 -g vectors.cpp -o guest; cp guest whole; mkdir elsewhere
         for version in 4 5; do g++ -O2 -gdwarf-$version -gsplit-dwarf -c vectors.cpp -o split$version.o; done",
    );
    let expected = peak(&scratch, "./guest");
    assert!(expected.contains(" reserve (") || expected.contains(" allocate ("), "{expected}");
    for (build, options) in [
        ("objcopy --compress-debug-sections=zlib-gnu whole guest; grep -q zdebug_info guest", ""),
        ("cp whole guest; cp whole twin; dwz -m shared guest twin", ""),
        ("cp whole guest; cp whole twin; dwz --dwarf-5 -m shared guest twin; grep -q debug_sup guest", ""),
        ("mv shared elsewhere", "--debug-dir=elsewhere"),
        ("g++ split4.o -o guest", ""),
        ("dwp -o guest.dwp split4.dwo; rm split4.dwo", ""),
        ("g++ split5.o -o guest", ""),
        ("mv split5.dwo elsewhere", "--debug-dir=elsewhere"),
        ("llvm-dwp -o guest.dwp elsewhere/split5.dwo", ""),
        ("g++ -O2 -g -gz -gsplit-dwarf -fdebug-types-section vectors.cpp -o guest", ""),
    ] {
        scratch.prepare(&format!("unset DEBUGINFOD_URLS; {build}"));
        let tree = peak(&scratch, &format!("{options} ./guest"));
        assert_same_lines(&expected, &tree, build);
    }
}

#[test]
fn missing_and_damaged_parts_get_warnings() {
    let scratch = built(
        "g++ -O2 -g -gsplit-dwarf -c vectors.cpp; g++ vectors.o -o split; gcc -g -gsplit-dwarf -c probes.c
         mv probes.dwo vectors.dwo
         gcc -g -DSIZE=1000 plain.c -o damaged; cp damaged shrunk; cp damaged twin; dwz -m shared shrunk twin; rm shared
         echo nonsense > section; objcopy --update-section .debug_info=section damaged",
    );
    scratch.emumassif("./split").assert_said("vectors.dwo, which is missing or from another build");
    scratch.emumassif("./shrunk").assert_said("needs shared, which is missing");
    scratch.emumassif("./damaged").assert_said("damaged is damaged or in an unknown format");
}

#[test]
fn damaged_files_never_panic() {
    let scratch = built(
        "g++ -O2 -g scoped.cpp -o described -Wl,-z,noseparate-code
         g++ -O2 -g -gsplit-dwarf -c scoped.cpp; g++ scoped.o -o guest; cp guest skeleton; cp scoped.dwo unit
         gcc -O2 -fno-asynchronous-unwind-tables shapes.c -o bare -Wl,-z,noseparate-code",
    );
    let memory = Memory::new().unwrap();
    let mut random = Random::new(1);
    let mut labels = BTreeSet::new();
    for (whole, target) in
        [("unit", "scoped.dwo"), ("skeleton", "guest"), ("described", "guest"), ("bare", "guest")]
    {
        let whole = std::fs::read(scratch.path(whole)).unwrap();
        for _ in 0..40 {
            let mut bytes = whole.clone();
            for _ in 0..20 {
                bytes[random.draw() as usize % whole.len()] = random.draw() as u8;
            }
            // The last file is still mapped, so it must not be overwritten.
            std::fs::remove_file(scratch.path(target)).unwrap();
            std::fs::write(scratch.path(target), bytes).unwrap();
            let Some(modules) = load(&scratch.path("guest")) else { continue };
            let module = modules.find(CODE).unwrap();
            let mut frames = Frames::new(Naming::default());
            for address in
                module.object.all_functions().flat_map(|symbol| symbol.range().step_by(13).take(12))
            {
                let cursor = Cursor {
                    at: module.loaded(address),
                    sp: Addr::NULL,
                    bp: Addr::NULL,
                    r11: Addr::NULL,
                    r14: Addr::NULL,
                };
                let stack = frames.backtrace(&modules, &memory, cursor);
                labels.extend(frames.labels(stack[0]));
            }
        }
    }
    assert!(labels.iter().any(|label| label.starts_with("grow (scoped.cpp:")));
}

#[test]
fn a_zstd_section_may_have_several_frames() {
    let scratch = built("rustc -O -g scoped.rs -o guest");
    let expected = peak(&scratch, "./guest");
    scratch.prepare("rustc -O -g scoped.rs -o guest -Clink-arg=-Wl,--compress-debug-sections=zstd");
    let bytes = std::fs::read(scratch.path("guest")).unwrap();
    let frames = bytes.windows(4).filter(|bytes| *bytes == [0x28, 0xb5, 0x2f, 0xfd]).count();
    let sections = scratch.prepare("llvm-readelf --sections guest").matches(" .debug_").count();
    assert!(frames > sections, "{frames} frames in {sections} sections");
    assert_same_lines(&expected, &peak(&scratch, "./guest"), "");
}

#[test]
fn embedded_symbols_name_a_stripped_program() {
    let scratch = built(
        "gcc -DSIZE=1000 plain.c -o guest; objcopy --only-keep-debug guest symbols; xz symbols
         objcopy --strip-all --add-section .gnu_debugdata=symbols.xz guest",
    );
    let tree = peak(&scratch, "./guest");
    assert!(tree.contains("1000 fill_table (in ") && tree.contains("1000 main (in "), "{tree}");
}

#[test]
fn discarded_code_names_nothing() {
    for options in ["-gdwarf-5", "-gdwarf-4", "-gdwarf-5 -fuse-ld=gold", "-gdwarf-4 -fuse-ld=gold"] {
        let scratch =
            built(&format!("gcc -O2 {options} -ffunction-sections -Wl,--gc-sections discarded.c -o guest"));
        let described = describe(&scratch, "", Naming::default());
        assert_eq!(Vec::from_iter(names_declared_in(&described, "/discarded.c")), ["fill_table", "main"]);
        let tree = peak(&scratch, "./guest");
        assert!(tree.contains("\n n1: 100000 fill_table (discarded.c:18)\n  n0: 100000 main ("), "{tree}");
    }
}

#[test]
fn stack_probes_keep_their_callers() {
    for options in ["", "-fno-asynchronous-unwind-tables"] {
        let scratch = built(&format!("gcc -O2 -fstack-clash-protection {options} probes.c -o guest"));
        scratch.emumassif("--pages-as-heap=resident --json-out-file=profile.json ./guest");
        let folded = scratch.report("export profile.json --format=folded").stdout;
        let mut bytes = 0;
        for line in folded.lines().filter(|line| line.contains("large_frame")) {
            bytes += line.strip_prefix("main;between;large_frame ").expect(line).parse::<u64>().unwrap();
        }
        assert!(bytes >= 1_000_000, "{folded}");
    }
}

#[test]
fn code_without_unwind_tables_gives_the_same_tree() {
    for options in ["-O0", "-O2", "-Os -no-pie -fno-pie", "-O2 -fstack-clash-protection -fcf-protection"] {
        let scratch = built(&format!("gcc {options} shapes.c -o guest"));
        let expected = peak(&scratch, "./guest");
        assert_eq!(expected.matches(" main (").count(), 8, "{expected}");
        scratch.prepare(&format!("gcc {options} -fno-asynchronous-unwind-tables shapes.c -o guest"));
        assert_same_lines(&expected, &peak(&scratch, "./guest"), options);
    }
}

/// A stripped `guest`, its debug file `own`, and `other` from a slightly different build.
const STRIPPED: &str = "mkdir -p symbols/deep
    gcc -g -DSIZE=2000 plain.c -o guest; objcopy --only-keep-debug guest other
    gcc -g -DSIZE=1000 plain.c -o guest; objcopy --only-keep-debug guest own; strip guest";

fn has_names(run: &Run) -> bool {
    run.profile().contains("fill_table (plain.c:11)")
}

#[test]
fn a_debug_directory_is_searched_by_build_id() {
    let scratch = built(&format!(
        "{STRIPPED}; cp guest symbols/a; mv other symbols/guest.debug; mv own symbols/deep/z"
    ));
    scratch.prepare("mkfifo symbols/fifo; ln -s .. symbols/deep/circle");
    let run = scratch.emumassif("--debug-dir=symbols ./guest");
    run.assert_no_warning();
    assert!(has_names(&run));
}

#[test]
fn a_debug_file_of_another_build_gets_a_warning() {
    let scratch = built(&format!("{STRIPPED}; cp other symbols/guest.debug"));
    let run = scratch.emumassif("--debug-dir=symbols ./guest");
    run.assert_said("symbols/guest.debug is not from the same build as ");
    assert!(!has_names(&run));

    scratch.prepare("objcopy --add-gnu-debuglink=own guest; cp other own");
    let run = scratch.emumassif("./guest");
    run.assert_said("/own is not from the same build as ");
    assert!(!has_names(&run));
}

#[test]
fn debuginfod_is_asked_unless_the_run_is_hermetic() {
    let scratch = built(&format!("{STRIPPED}; mv own symbols; gcc -s -shared -fPIC probes.c -o unknown.so"));
    let port = Port::reserve();
    let profile = |line: &str| {
        let profiler = "$EMUMASSIF --massif-out-file=out/massif.%p";
        scratch.native(&format!(
            "env DEBUGINFOD_URLS=http://127.0.0.1:{port} DEBUGINFOD_CACHE_PATH=$PWD/cache {profiler} {line}"
        ))
    };
    profile("./guest").assert_said("debuginfod-find failed");
    scratch.prepare("rm -rf cache");

    scratch.prepare("gcc -shared -fPIC loopback.c -o loopback.so");
    let mut server =
        scratch.start(&format!("LD_PRELOAD=./loopback.so debuginfod -d :memory: -c 1 -p {port} -F symbols"));
    let client = format!(
        "env -i DEBUGINFOD_URLS=http://127.0.0.1:{port} DEBUGINFOD_CACHE_PATH=$PWD/probe debuginfod-find"
    );
    let is_served = format!("rm -rf probe; {client} debuginfo ./guest || true");
    server.wait_until("it has the file", |_| !scratch.prepare(&is_served).is_empty());

    assert!(!has_names(&profile("--hermetic ./guest")));
    assert!(!has_names(&profile("--enable-debuginfod=no ./guest")));
    assert!(!scratch.path("cache").exists());
    let run = profile("./guest");
    run.assert_no_warning();
    assert!(has_names(&run));

    // No server has this library's names, and they are asked for once the guest has its handler.
    let run = profile("./guest ./unknown.so");
    run.assert_no_warning();
    assert_eq!(run.status, 0, "the guest got the SIGCHLD of debuginfod-find");
    let build_id = scratch.prepare("llvm-readelf --notes unknown.so | awk '/Build ID/ { print $3 }'");
    assert!(scratch.path("cache").join(build_id.trim()).exists());
}

#[test]
fn a_touched_file_keeps_its_names_and_an_overwritten_one_gets_a_warning() {
    for link in ["--build-id", "--build-id=none"] {
        let scratch = built(&format!(
            "gcc -g -Wl,{link} late.c -o guest; gcc -g -Wl,{link} -shared -fPIC late.c -o late.so
             sed -i s/100000/200000/ late.c; gcc -g -Wl,{link} -shared -fPIC late.c -o same_size.so
             test $(stat -c %s late.so) = $(stat -c %s same_size.so); echo > short; cp late.so first.so"
        ));
        for change in ["touch", "first.so"] {
            let tree = peak(&scratch, &format!("./guest {change}"));
            assert!(tree.contains("allocate_late (late.c:11)") && tree.contains("main (late.c:"), "{tree}");
        }
        for change in ["same_size.so", "short"] {
            scratch.prepare("cp first.so late.so");
            let run = scratch.emumassif(&format!("./guest {change}"));
            assert_eq!(run.status, 0);
            run.assert_said("late.so was overwritten during the run");
            assert!(!run.profile().contains("allocate_late (late.c"));
        }
    }
}

#[test]
fn an_option_that_names_no_frame_gets_a_warning() {
    let scratch = built("g++ -O2 -g vectors.cpp -o guest");
    let run = scratch.emumassif("--alloc-fn=read_offsets --ignore-fn=absent ./guest");
    run.assert_said(
        "--alloc-fn=read_offsets matched no function in any call stack; did you mean 'read_offsets()'?",
    );
    run.assert_said("--ignore-fn=absent matched no function");
    scratch
        .emumassif("--alloc-fn=malloc --alloc-fn=allocate '--ignore-fn=read_lengths()' ./guest")
        .assert_no_warning();
}
