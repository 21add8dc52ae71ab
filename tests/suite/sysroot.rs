//! `--sysroot`, `--debug-dir`, and files for other machines. scripts/cross-host runs the Arm build.

use crate::harness::{Scratch, peak_snapshot};

/// Copies a program's libraries from the host into root/.
const COPY_LIBRARIES: &str = "mkdir -p root; ldd guest | grep -o '/[^ ]*' | xargs cp --parents -t root";

/// A shell command that relabels an ELF file as one for aarch64.
fn for_arm(file: &str) -> String {
    format!("printf '\\267' | dd of={file} bs=1 seek=18 conv=notrunc status=none")
}

#[test]
fn links_and_dots_stay_inside_and_the_users_files_stay_reachable() {
    let scratch = Scratch::built(
        "massif",
        "mkdir -p root/{bin,etc,usr/lib,var/lib,app,dev,tmp}; cp /bin/busybox root/bin; echo mine > own; cd root
         ln -s /bin/busybox bin/sh; echo inside > etc/passwd; echo state > var/lib/state; echo app > app/data
         ln -s /etc/passwd usr/lib/absolute; ln -s ../../../../../etc/passwd usr/lib/climbing
         ln -s /var/lib usr/lib/elsewhere; ln -s /proc/self/comm etc/live; ln -s /etc/loop etc/loop",
    );
    let script = "cat /usr/lib/absolute /usr/lib/climbing /usr/../../etc/passwd root/usr/lib/absolute; \
                  ls /usr/lib/elsewhere/; cat /app/data own $PWD/own /etc/live; ls /usr /etc/group /etc/loop/ 2>&1; \
                  cd /usr/lib; pwd -P; cat ../../etc/passwd; realpath absolute; readlink /proc/self/exe";
    let expected = "inside\ninside\ninside\ninside\nstate\napp\nmine\nmine\n";
    let run = scratch.emumassif(&format!("-q --sysroot=root sh -c '{script}'"));
    assert!(run.stdout.starts_with(expected), "{}{}", run.stdout, run.stderr);
    assert!(run.stdout.contains("/etc/group: No such file") && run.stdout.contains("Too many levels"));
    assert!(
        run.stdout.ends_with("/usr:\nlib\n/usr/lib\ninside\n/etc/passwd\n/bin/busybox\n"),
        "{}",
        run.stdout
    );

    let by_variable =
        scratch.shell("EMUMASSIF_SYSROOT=root $EMUMASSIF -q --hermetic sh -c 'cat own /app/data'");
    assert_eq!(by_variable.behaviour(), (0, "mine\napp\n"));
    let missing = scratch.emumassif("--sysroot=nowhere true");
    assert_eq!(missing.status, 1);
    missing.assert_said("cannot use nowhere as the sysroot");
}

#[test]
fn a_working_directory_below_a_system_one_stays_the_users() {
    let scratch = Scratch::built("massif", "mkdir -p root/bin; cp /bin/busybox root/bin");
    let run = scratch.shell(
        "root=$PWD/root; cd /usr/include/valgrind; \
         $EMUMASSIF -q --massif-out-file=/dev/null --sysroot=$root busybox ls valgrind.h $PWD/valgrind.h ../stdio.h",
    );
    assert_eq!(run.behaviour(), (1, "/usr/include/valgrind/valgrind.h\nvalgrind.h\n"), "{}", run.stderr);
}

#[test]
fn no_working_directory_leads_to_the_hosts_system() {
    let scratch = Scratch::built(
        "massif",
        "mkdir -p root/{bin,etc}; cp /bin/busybox root/bin; echo inside > root/etc/fstab",
    );
    for (directory, path, is_hidden) in
        [("/", "etc/fstab", false), ("/etc", "fstab", true), ("/usr/local", "../../etc/fstab", true)]
    {
        scratch.prepare("mkdir -p root/usr/local");
        for option in ["", "--hermetic"] {
            let run = scratch.shell(&format!(
                "root=$PWD/root; cd {directory}; $EMUMASSIF --massif-out-file=/dev/null --sysroot=$root {option} busybox cat {path}"
            ));
            assert_eq!(run.stdout, "inside\n", "{directory} {option}: {}", run.stderr);
            assert_eq!(run.stderr.contains("sees the sysroot's files there"), is_hidden);
        }
    }
}

#[test]
fn a_musl_tree_provides_the_interpreter() {
    let scratch = Scratch::built(
        "massif",
        "musl-gcc -g -w textbook.c -o guest -Wl,--dynamic-linker=/lib/ld-tree.so.1
         mkdir -p root/lib root/usr/musl; cp -L /lib/ld-musl-x86_64.so.1 root/usr/musl/libc.so
         ln -s /usr/musl/libc.so root/lib/ld-tree.so.1",
    );
    let without = scratch.emumassif("./guest");
    assert_eq!(without.status, 127);
    without.assert_said("--sysroot");
    scratch.emumassif("sh -c './guest; true'").assert_said("needs the interpreter /lib/ld-tree.so.1");
    let run = scratch.emumassif("--sysroot=root --json-out-file=p.json ./guest");
    assert!(peak_snapshot(run.profile()).contains("mem_heap_B=20000\n"));
    scratch.prepare("jq -e '.objects[1].path == \"/usr/musl/libc.so\"' p.json");
}

#[test]
fn the_hosts_libraries_and_debug_files_do_not_leak_in() {
    let scratch = Scratch::built("massif", &format!("gcc -g -w libc_calls.c -o guest; {COPY_LIBRARIES}"));
    let has_libc_lines = |options: &str| {
        scratch.emumassif(&format!("--threshold=0 {options} ./guest")).profile().contains("(strdup.c:")
    };
    assert!(has_libc_lines("") && !has_libc_lines("--sysroot=root"));
    assert!(has_libc_lines("--sysroot=root --debug-dir=/usr/lib/debug"));
    scratch.prepare(
        "id=$(readelf -n root/lib/*/libc.so.6 | awk '/Build ID/ { print substr($3, 1, 2) \"/\" substr($3, 3) }')
         link=root/usr/lib/debug/.build-id/$id.debug; mkdir -p $(dirname $link) root/store
         cp ${link#root} root/store/libc.debug; ln -s /store/libc.debug $link",
    );
    assert!(has_libc_lines("--sysroot=root"));

    scratch.prepare("rm root/lib/*/libc.so.6");
    scratch.emumassif("--sysroot=root ./guest").assert_said("libc.so.6: cannot open shared object file");
}

#[test]
fn a_flat_debug_directory_is_searched_by_link_name() {
    let scratch = Scratch::built(
        "massif",
        "gcc -g -w textbook.c -o guest; mkdir symbols; objcopy --only-keep-debug guest symbols/guest.debug
         objcopy --strip-all --add-gnu-debuglink=symbols/guest.debug guest",
    );
    assert!(!scratch.emumassif("./guest").profile().contains("(textbook.c:"));
    assert!(scratch.emumassif("--debug-dir=symbols ./guest").profile().contains("main (textbook.c:"));
    scratch.emumassif("--debug-dir=missing ./guest").assert_said("name a directory");
}

#[test]
fn files_for_another_machine_are_explained() {
    let scratch = Scratch::built(
        "massif",
        &format!(
            "gcc -w textbook.c -o guest; {COPY_LIBRARIES}; cp guest arm; {}; {}",
            for_arm("arm"),
            for_arm("$(echo root/lib/*/libc.so.6)")
        ),
    );
    let library = scratch.emumassif("-q --sysroot=root ./guest");
    library.assert_said("libc.so.6 is a library for AARCH64");
    library.assert_said("--sysroot");
    let exec = scratch.emumassif("-q perl -e 'syscall 59, $p = \"./arm\", 0, 0; print 0 + $!'");
    assert_eq!(exec.stdout, "8");
    exec.assert_said("./arm is a program for AARCH64");
    exec.assert_said("--sysroot");
}
