//! What the CPU computes, against the real one. Natively these programs need x86-64-v3 and ADX.

use std::collections::BTreeMap;
use std::fs;

use crate::forms;
use crate::harness::{Scratch, assert_same_lines, number_after, peak_snapshot};

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/instructions.txt");

/// CI's hosts must be able to judge; elsewhere the test says that it was skipped.
fn host_can_judge() -> bool {
    let flags = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let can = ["avx2", "fma", "bmi2", "adx", "xsavec"].iter().all(|flag| flags.contains(flag));
    assert!(can || std::env::var_os("CI").is_none(), "this CPU lacks x86-64-v3");
    if !can {
        eprintln!("skipped the comparison with this CPU, which lacks x86-64-v3");
    }
    can
}

fn build_isa() -> Scratch {
    let scratch = Scratch::with("cpu");
    fs::write(scratch.path("forms.inc"), forms::all()).unwrap();
    scratch.prepare("gcc -O1 -no-pie isa.c -o isa");
    scratch
}

/// One checksum for each mnemonic, which keeps the record short.
fn condensed(output: &str) -> String {
    const FNV_PRIME: u32 = 0x0100_0193;
    let mut sums = BTreeMap::<&str, u32>::new();
    for line in output.lines() {
        let (checksums, code) = line.split_at("12345678 12345678 ".len());
        let mnemonic = code.split([' ', ';']).next().unwrap();
        let sum = sums.entry(mnemonic).or_default();
        for byte in checksums.bytes() {
            *sum = (*sum ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
        }
    }
    sums.iter().map(|(mnemonic, sum)| format!("{sum:08x} {mnemonic}\n")).collect()
}

#[test]
fn every_form_agrees_with_the_real_cpu() {
    let scratch = build_isa();
    // scripts/cross-host runs this copy.
    fs::copy(scratch.path("isa"), concat!(env!("CARGO_TARGET_TMPDIR"), "/isa")).unwrap();
    let emulated = scratch.emumassif_by_both_paths("-q ./isa");
    assert_eq!((emulated.status, &*emulated.stderr), (0, ""));
    assert!(emulated.stdout.lines().count() > 8000);
    if host_can_judge() {
        let native = scratch.native("./isa").stdout;
        // Most CPUs lack the 256-bit AES and PCLMUL forms; the record has them.
        let both = native.lines().zip(emulated.stdout.lines());
        let judged = both.filter(|(native, _)| !(native.starts_with("signal 4") && native.contains("ymm")));
        let (expected, actual): (Vec<_>, Vec<_>) = judged.unzip();
        assert!(expected.len() > 8000);
        assert_same_lines(&expected.join("\n"), &actual.join("\n"), "");
        if std::env::var_os("UPDATE_RECORD").is_some() {
            fs::write(RECORD, condensed(&native)).unwrap();
        }
    }
    assert_same_lines(&fs::read_to_string(RECORD).unwrap(), &condensed(&emulated.stdout), "");
}

#[test]
fn chains_shortcuts_and_each_processs_tlb_change_no_result() {
    if !host_can_judge() {
        return;
    }
    let scratch = Scratch::with("cpu");
    for (guest, lines) in [("chains", 1501), ("directed", 8), ("extended", 12), ("spaces", 3)] {
        scratch.prepare(&format!("gcc -O1 -w -fno-math-errno {guest}.c -o guest -lm"));
        let emulated = scratch.emumassif_by_both_paths("-q ./guest");
        assert_eq!((emulated.status, emulated.stdout.lines().count()), (0, lines), "{}", emulated.stderr);
        assert_same_lines(&scratch.native("./guest").stdout, &emulated.stdout, guest);
    }
}

/// The words that isa.c's `observe` gathers for each case: before it, and after its native and its emulated run.
fn cases(scratch: &Scratch, test: &str) -> Vec<[Vec<u64>; 3]> {
    let words = |output: &str, label: &str| -> Vec<Vec<u64>> {
        let parse =
            |line: &str| line.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
        output.lines().filter_map(|line| line.strip_prefix(label)).map(parse).collect()
    };
    let native_text = scratch.native(&format!("./isa {test}")).stdout;
    let emulated_text = scratch.emumassif_by_both_paths(&format!("./isa {test}")).stdout;
    let inputs = words(&native_text, "in ");
    let native = words(&native_text, "out ");
    let emulated = words(&emulated_text, "out ");
    assert!(inputs.len() >= 256 && emulated.len() == inputs.len());
    inputs
        .into_iter()
        .zip(native)
        .zip(emulated)
        .map(|((input, native), emulated)| [input, native, emulated])
        .collect()
}

#[test]
fn approximate_instructions_are_within_the_architectures_bounds() {
    if !host_can_judge() {
        return;
    }
    let scratch = build_isa();
    for test in ["rcp", "rsqrt", "vrcp", "vrsqrt"] {
        assert_reciprocals_are_near(&scratch, test);
    }
    for test in ["fsin", "fcos", "fptan", "fpatan", "f2xm1", "fyl2x"] {
        assert_transcendentals_are_near(&scratch, test);
    }
}

fn assert_reciprocals_are_near(scratch: &Scratch, test: &str) {
    const RELATIVE_ERROR: f32 = 1.5 / 4096.0;
    let singles = |words: &[u64]| -> Vec<u32> {
        words.iter().flat_map(|&word| [word as u32, (word >> 32) as u32]).collect()
    };
    for [input, native, emulated] in cases(scratch, test) {
        for (expected, actual) in singles(&native).into_iter().zip(singles(&emulated)) {
            if expected == actual {
                continue;
            }
            let expected = f32::from_bits(expected);
            let actual = f32::from_bits(actual);
            // Within the error, a result just above the least normal number may have been flushed.
            let is_near = (expected - actual).abs() <= actual.abs() * RELATIVE_ERROR
                || actual.abs().max(expected.abs()) < 1.2e-38;
            assert!(is_near, "{test} of {input:x?}: {actual:e}, not {expected:e}");
        }
    }
}

/// The place of each x87 register in use, in the order of all the x87's numbers.
fn x87_ranks(words: &[u64]) -> Vec<i128> {
    /// The vector registers, the memory and the general registers come after the x87's.
    const WORDS_AFTER: usize = 33;
    let rank = |value: &[u64]| i128::from(value[1]) << 63 | i128::from(value[0] << 1 >> 1);
    words[2..words.len() - WORDS_AFTER].chunks(2).map(rank).collect()
}

fn assert_transcendentals_are_near(scratch: &Scratch, test: &str) {
    const EXPONENT: u64 = 0x7fff;
    const EXPONENT_OF_ONE: u64 = 0x3fff;
    /// A case's second word has the status word, and above it the control word.
    const ROUNDING_CONTROL: u64 = 0x0c00 << 16;
    const TOP_INVALID_AND_ZERO_DIVIDE: u64 = 0x3805;
    for (case, [input, native, emulated]) in cases(scratch, test).into_iter().enumerate() {
        // fyl2xp1's cases follow fyl2x's. Like f2xm1, it is defined only near zero.
        let exponent = input[3] & EXPONENT;
        let is_defined = match test {
            "f2xm1" => exponent < EXPONENT_OF_ONE,
            "fyl2x" if case >= 256 => exponent < EXPONENT_OF_ONE - 2,
            _ => true,
        };
        if !is_defined {
            continue;
        }
        // Intel promises less than 1 unit when rounding to nearest, and 1.5 otherwise.
        let error = if input[1] & ROUNDING_CONTROL == 0 { 1 } else { 2 };
        let expected = x87_ranks(&native);
        let actual = x87_ranks(&emulated);
        let is_near = expected.len() == actual.len()
            && expected.iter().zip(&actual).all(|(a, b)| a.abs_diff(*b) <= error);
        let is_alike = (native[1] ^ emulated[1]) & TOP_INVALID_AND_ZERO_DIVIDE == 0;
        assert!(
            is_near && is_alike,
            "{test} of {:x?}: {:x?}, not {:x?}",
            &input[1..6],
            &emulated[1..6],
            &native[1..6]
        );
    }
}

#[test]
fn ymm_state_survives_and_faults_are_precise() {
    let scratch = Scratch::built(
        "cpu",
        "gcc -O1 -mavx2 -DLIBRARY -shared -fPIC ymm_state.c -o liblanes.so
         gcc -O1 -mavx2 -pthread ymm_state.c -o guest -L. -llanes -Wl,-z,lazy,-rpath,'$ORIGIN'",
    );
    for level in ["v2", "v3"] {
        let run = scratch.emumassif_by_both_paths(&format!("--cpu=x86-64-{level} ./guest"));
        let start = "lazy binding 1111\nthread 300000\nthread 600000\nthread 900000\n\
                     signal 70, in the frame 70\nsignal 71, in the frame 70\nfork 33 33\n";
        assert!(run.stdout.starts_with(start), "{}{}", run.stdout, run.stderr);
        if host_can_judge() {
            assert_same_lines(&scratch.native("./guest").stdout, &run.stdout, &run.stderr);
        }
    }
}

#[test]
fn libm_sees_exceptions_and_rounding_as_it_does_natively() {
    let scratch = Scratch::built("cpu", "gcc -O1 -frounding-math -fno-builtin libm.c -o guest -lm");
    let native = scratch.native("./guest").stdout;
    assert!(native.ends_with("trapped with code 3\n"));
    for level in ["v2", "v3"] {
        let run = scratch.emumassif_by_both_paths(&format!("-q --cpu=x86-64-{level} ./guest"));
        assert_same_lines(&native, &run.stdout, "");
        assert_eq!(run.stderr, "");
    }
    let on_x87 = scratch.emumassif("-q ./guest x87");
    assert_same_lines(&native, &on_x87.stdout, "");
    on_x87.assert_said("an unmasked x87 exception");
}

#[test]
fn programs_built_for_v3_give_native_output_and_massifs_peak() {
    if !host_can_judge() {
        return;
    }
    let containers = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guests/massif/containers.cpp");
    let scratch = Scratch::built(
        "cpu",
        &format!(
            "flags='-g -O3 -march=x86-64-v3'; gcc $flags kernels.c -o c -lm; g++ $flags {containers} -o c++
             gfortran $flags kernels.f90 -o fortran; rustc -g -Copt-level=3 -Ctarget-cpu=x86-64-v3 kernels.rs -o rust"
        ),
    );
    let peak = |profile: &str| {
        ["mem_heap_B=", "mem_heap_extra_B="].map(|label| number_after(peak_snapshot(profile), label))
    };
    for program in ["./c", "./c++ 3000", "./fortran", "./rust"] {
        scratch.prepare(&format!("objdump -d {} | grep -q ymm", program.split(' ').next().unwrap()));
        let native = scratch.native(program);
        let massif = scratch.valgrind(program);
        assert!(!native.stdout.is_empty());
        for level in ["v2", "v3"] {
            let run = scratch.emumassif_by_both_paths(&format!("--cpu=x86-64-{level} {program}"));
            assert_eq!(run.behaviour(), native.behaviour(), "{program}: {}", run.stderr);
            assert_eq!(peak(run.profile()), peak(massif.profile()), "{program}");
        }
    }
}

#[test]
fn python_numpy_sqlite_and_openssl_run_on_v3() {
    let scratch = Scratch::with("cpu");
    let numpy = "import numpy as n, hashlib; from numpy.core._multiarray_umath import __cpu_features__ as f\n\
                 a = n.arange(6400.).reshape(80, 80) % 13; b = a.astype(\"f4\")\n\
                 print(f[\"AVX2\"], f[\"FMA3\"], (a @ a.T).sum(), (b @ b).max(), hashlib.sha512(bytes(9999)).hexdigest()[:8])";
    let run = scratch.emumassif(&format!("-q --cpu=x86-64-v3 python3 -c '{numpy}'"));
    let native = scratch.native(&format!("python3 -c '{numpy}'")).stdout;
    assert_eq!(run.stdout, format!("True True {}", native.splitn(3, ' ').last().unwrap()), "{}", run.stderr);
    assert_eq!(run.stderr, "");
    for line in [
        "sqlite3 :memory: \"select sum(value * 0.1), group_concat(upper(hex(value))) like '%39%' from generate_series(1, 9999)\"",
        "sh -c 'openssl enc -aes-128-ctr -K 11 -iv 22 -in isa.c 2>&- | openssl sha256'",
    ] {
        let run = scratch.emumassif(&format!("--cpu=x86-64-v3 {line}"));
        assert!(!run.stdout.is_empty());
        assert_eq!(run.behaviour(), scratch.native(line).behaviour(), "{}", run.stderr);
    }
}

#[test]
fn every_leaf_describes_the_same_caches() {
    let scratch = Scratch::built("cpu", "gcc -O1 caches.c -o guest");
    let expected = "glibc: L1 data, 32 KiB, 8 ways, lines of 64\n\
                    glibc: L1 instructions, 32 KiB, lines of 64\n\
                    glibc: L2 unified, 2048 KiB, 8 ways, lines of 64\n\
                    glibc: L3 unified, 16384 KiB, 16 ways, lines of 64\n\
                    leaf 4: L1 data, 32 KiB, 8 ways, lines of 64\n\
                    leaf 4: L1 instructions, 32 KiB, 8 ways, lines of 64\n\
                    leaf 4: L2 unified, 2048 KiB, 8 ways, lines of 64\n\
                    leaf 4: L3 unified, 16384 KiB, 16 ways, lines of 64\n\
                    leaf 0x80000006: L2 unified, 2048 KiB, 8 ways, lines of 64\n\
                    leaf 0x80000005: empty\n\
                    leaf 0x8000001d: absent\n";
    for level in ["v2", "v3"] {
        let run = scratch.emumassif_by_both_paths(&format!("-q --cpu=x86-64-{level} ./guest"));
        assert_same_lines(expected, &run.stdout, &run.stderr);
    }
}

#[test]
fn numpy_runs_without_a_warning_from_openblas() {
    let scratch = Scratch::with("cpu");
    let line = "python3 -c 'import numpy; a = numpy.arange(6400.).reshape(80, 80) % 13\n\
                print((a @ a.T).sum(), \"openblas\" in open(\"/proc/self/maps\").read())'";
    let native = scratch.native(line);
    assert!(native.stdout.ends_with(" True\n"), "numpy must use OpenBLAS: {native:?}");
    let run = scratch.emumassif(&format!("-q {line}"));
    assert_eq!(run.behaviour(), native.behaviour());
    assert_eq!(run.stderr, "");
}

#[test]
fn elf_notes_choose_the_level() {
    let scratch = Scratch::built(
        "cpu",
        "echo 'int main(void) { return __builtin_cpu_supports(\"x86-64-v3\") ? 3 : 2; }' > level.c
         gcc level.c -o plain; gcc -march=x86-64-v3 -mneeded level.c -o marked
         gcc -shared -fPIC -march=x86-64-v3 -mneeded -Dmain=other level.c -o libmarked.so
         gcc level.c -o linked -Wl,--no-as-needed,-rpath,. -L. -lmarked",
    );
    for (line, level) in
        [("./plain", 2), ("./marked", 3), ("--cpu=x86-64-v3 ./linked", 3), ("sh -c './marked; exit'", 3)]
    {
        assert_eq!(scratch.emumassif(line).status, level, "{line}");
    }
    scratch.emumassif("./linked").assert_said("libmarked.so requires x86-64-v3; use --cpu=x86-64-v3");
}

#[test]
fn rdrand_follows_the_seed() {
    let scratch = Scratch::built(
        "cpu",
        "echo 'int main() { unsigned long long n; __builtin_ia32_rdrand64_step(&n); __builtin_printf(\"%llx\", n); }' |
         gcc -mrdrnd -xc - -o guest",
    );
    let drawn =
        ["--seed=1", "--seed=1", "--seed=2"].map(|seed| scratch.emumassif(&format!("{seed} ./guest")).stdout);
    assert!(drawn[0].len() > 8 && drawn[0] == drawn[1] && drawn[0] != drawn[2]);
}

#[test]
fn an_unsupported_instruction_never_runs_but_all_before_it_do() {
    for (instruction, described) in [
        ("vpaddd %%zmm1, %%zmm2, %%zmm0", "the AVX-512 instruction `vpaddd zmm0, zmm2, zmm1`"),
        ("kmovw %%k1, %%eax", "the AVX-512 instruction `kmovw eax, k1`"),
        (".byte 0x66, 0xf3, 0x0f, 0x7e, 0xc1", "the unusually encoded instruction `movq xmm0, xmm1`"),
        ("sha1msg1 %%xmm1, %%xmm0", "the SHA instruction `sha1msg1 xmm0, xmm1`"),
        ("vfmaddps %%xmm1, %%xmm1, %%xmm1, %%xmm0", "the FMA4 instruction"),
    ] {
        let scratch = Scratch::built(
            "cpu",
            &format!("gcc -g -O1 -fno-builtin '-DINSTRUCTION=\"{instruction}\"' unsupported.c -o guest"),
        );
        let run = scratch.emumassif_by_both_paths("-q ./guest");
        assert_eq!((run.status, run.profiles.len()), (-4, 1));
        run.assert_said(described);
        run.assert_said(
            "in use_extension is not supported, so the program gets SIGILL; build it for x86-64-v3",
        );
        assert_eq!(scratch.emumassif_by_both_paths("./guest catch").status, 41);
    }
}
