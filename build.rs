//! Compiles the C in src/cpu/unicorn against the private headers of the Unicorn that was just built.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    println!("cargo::rerun-if-changed=src/cpu/unicorn/engine.h");
    let sources = ["blocks", "engine", "jumps"].map(|name| format!("src/cpu/unicorn/{name}.c"));
    sources.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    // For `__cxa_demangle`. GCC's is one small object file in a static library.
    let is_apple = env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    println!("cargo::rustc-link-lib={}", if is_apple { "c++abi" } else { "static:-bundle=supc++" });

    let Some(root) = env::var_os("DEP_UNICORN_ROOT") else {
        println!(
            "cargo::error=a system Unicorn was found, but emumassif needs the bundled one: set UNICORN_NO_PKG_CONFIG=1"
        );
        return;
    };
    let build = Path::new(&root).join("build");
    let cache = std::fs::read_to_string(build.join("CMakeCache.txt")).expect("Unicorn was built by CMake");
    let source = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    let source = PathBuf::from(source.expect("CMake records its source directory"));
    let backend = match env::var("CARGO_CFG_TARGET_ARCH").expect("Cargo names the target").as_str() {
        "x86_64" => "qemu/tcg/i386".to_owned(),
        other => format!("qemu/tcg/{other}"),
    };
    let headers =
        ["glib_compat", "include", "qemu", "qemu/include", "qemu/tcg", "qemu/target/i386", &backend];

    // The same definitions as the engine's own x86-64 sources, so that struct layouts agree.
    cc::Build::new()
        .files(sources)
        .includes(headers.map(|directory| source.join(directory)))
        .includes([build.join("x86_64-softmmu"), build])
        .flags(["-std=gnu11", "-include", "x86_64.h", "-Wall"])
        .define("NEED_CPU_H", None)
        .define("NDEBUG", None)
        .define("_GNU_SOURCE", None)
        .define("_FILE_OFFSET_BITS", "64")
        .extra_warnings(false)
        .opt_level(2)
        .compile("engine");
}
