//! Compiles the C in src/cpu/unicorn against the private headers of the Unicorn that was just built.

#[path = "build/patch.rs"]
mod patch;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs};

const SOURCES: &str = "src/cpu/unicorn";
/// These are for an x86-64 Linux host alone.
const NATIVE_SOURCES: &str = "src/cpu/unicorn/native";

/// Turns the list in `shared_with_c.rs` into assertions in C.
macro_rules! shared_with_c {
    (
        types {$(
            $type:ident = $c_type:literal, $size:literal bytes {
                $($field:ident $(= $c_field:literal)?: $bytes:expr,)*
            }
        )*}
        values {$($value:expr, $c_name:literal = $number:literal;)*}
    ) => {
        [
            $(
                c_assertion(&format!("sizeof({})", $c_type), $size),
                // The first name in the array is C's own, if the field has one.
                $(c_field_assertions($c_type, [$($c_field,)? stringify!($field)][0], $bytes),)*
            )*
            $(c_assertion($c_name, $number),)*
        ]
        .concat()
    };
}

fn c_assertion(expression: &str, expected: i64) -> String {
    format!("_Static_assert({expression} == {expected}, \"{expression} is not as in shared_with_c.rs\");\n")
}

fn c_field_assertions(c_type: &str, field: &str, bytes: Range<i64>) -> String {
    let offset = c_assertion(&format!("offsetof({c_type}, {field})"), bytes.start);
    let size = c_assertion(&format!("sizeof((({c_type} *)0)->{field})"), bytes.end - bytes.start);
    offset + &size
}

/// Writes `layout_checks.h`, which engine.c includes, and returns its directory.
fn write_layout_checks() -> PathBuf {
    let directory = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo names the output directory"));
    let assertions: String = include!("src/cpu/unicorn/shared_with_c.rs");
    fs::write(directory.join("layout_checks.h"), assertions).expect("the output directory is writable");
    directory
}

/// Writes `patched_tcg.c` into `directory`.
fn write_patched_code_generator(unicorn: &Path, directory: &Path) -> Result<(), String> {
    let original = fs::read_to_string(unicorn.join("qemu/tcg/tcg.c")).map_err(|error| error.to_string())?;
    fs::write(directory.join("patched_tcg.c"), patch::apply(original)?).map_err(|error| error.to_string())
}

fn c_files_in(directory: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).expect("the package has its sources");
    let mut sources = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    sources
}

fn main() {
    println!("cargo::rerun-if-changed={SOURCES}");
    // This library has `__cxa_demangle`. In GCC's, that is one small object file, which we link statically.
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    println!("cargo::rustc-link-lib={}", if is_apple { "c++abi" } else { "static:-bundle=supc++" });

    let Some(root) = env::var_os("DEP_UNICORN_ROOT") else {
        println!(
            "cargo::error=a system Unicorn was found, but emumassif needs the bundled one: set UNICORN_NO_PKG_CONFIG=1"
        );
        return;
    };
    let build = Path::new(&root).join("build");
    let cache = fs::read_to_string(build.join("CMakeCache.txt")).expect("Unicorn was built by CMake");
    let source = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    let source = PathBuf::from(source.expect("CMake records its source directory"));
    let backend = match env::var("CARGO_CFG_TARGET_ARCH").expect("Cargo names the target").as_str() {
        "x86_64" => "qemu/tcg/i386".to_owned(),
        other => format!("qemu/tcg/{other}"),
    };
    let headers =
        ["glib_compat", "include", "qemu", "qemu/include", "qemu/tcg", "qemu/target/i386", &backend];

    // The definitions are those of the engine's own x86-64 sources, so that struct layouts agree.
    let generated = write_layout_checks();
    let mut engine = cc::Build::new();
    if backend == "qemu/tcg/i386" && env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        if let Err(error) = write_patched_code_generator(&source, &generated) {
            println!("cargo::error={error}");
            return;
        }
        engine.files(c_files_in(NATIVE_SOURCES)).define("IS_NATIVE", None);
    }
    engine
        .files(c_files_in(SOURCES))
        .includes(headers.map(|directory| source.join(directory)))
        .includes([build.join("x86_64-softmmu"), build])
        .include(generated)
        .flags(["-std=gnu11", "-include", "x86_64.h", "-Wall"])
        .define("NEED_CPU_H", None)
        .define("NDEBUG", None)
        .define("_GNU_SOURCE", None)
        .define("_FILE_OFFSET_BITS", "64")
        .extra_warnings(false)
        .opt_level(2)
        .compile("engine");
}
