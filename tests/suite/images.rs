//! `--image`, on images that umoci and skopeo have written, and a container's memory limit.

use crate::harness::{Run, Scratch, assert_same_lines};

const SMALL: &str = "image small lower.tar upper.tar
    umoci config --image oci:small --config.user app --config.workingdir /app --config.env GREETING=hello \
        --config.entrypoint sh --config.entrypoint=-c --config.cmd 'echo $GREETING $HOME $(pwd) $(id)'";
const SMALLS_OUTPUT: &str = "hello /home/app /app uid=1234(app) gid=1234(app) groups=50(staff),1234(app)\n";

fn with_images(commands: &str) -> Scratch {
    Scratch::built("images", &format!(". ./build.sh; python3 layers.py; {commands}"))
}

#[track_caller]
fn assert_refused(run: Run, text: &str) {
    assert_eq!(run.behaviour(), (1, ""), "{}", run.stderr);
    run.assert_said(text);
}

#[test]
fn every_format_runs_the_images_command_as_its_user_and_gives_the_same_profile() {
    let scratch = with_images(&format!(
        "{SMALL}; copy oci:oci:small docker-archive:docker.tar:small:1; copy oci:oci:small oci-archive:oci.tar
        copy --dest-compress-format zstd oci:oci:small oci:zstd:small; gzip -k docker.tar"
    ));
    let mut profiles = Vec::new();
    for image in ["oci", "oci:small", "oci.tar", "zstd", "docker.tar", "docker.tar:small:1", "docker.tar.gz"]
    {
        scratch.prepare("rm -rf .cache");
        let run =
            scratch.emumassif(&format!("--hermetic --pages-as-heap=yes --whole-tree=yes --image={image}"));
        assert_eq!(run.behaviour(), (0, SMALLS_OUTPUT), "{image}: {}", run.stderr);
        run.assert_no_warning();
        profiles.push(run.profile().to_owned());
    }
    assert!(profiles.iter().all(|profile| *profile == profiles[0]));
}

#[test]
fn files_behave_as_in_umocis_tree_and_no_change_outlives_its_run() {
    let scratch = with_images(&format!("{SMALL}; umoci raw unpack --rootless --image oci:small tree"));
    let native = scratch.shell("cd tree/app; busybox sh ../../files.sh");
    assert!(native.stdout.contains("./deep/second 755 2 12"), "{}{}", native.stdout, native.stderr);
    for _ in 0..2 {
        let run = scratch.emumassif("--image=oci --volume=files.sh:/files.sh sh /files.sh");
        assert_same_lines(&native.stdout, &run.stdout, &run.stderr);
    }
    let owners =
        scratch.emumassif("--image=oci sh -c 'touch new; stat -c \"%u %a %Y\" secret /tmp; stat -c %u new'");
    assert_eq!(owners.stdout, "1234 400 1000000000\n0 1777 1000000000\n1234\n");
    assert_eq!(scratch.prepare("ls -A .cache/emumassif/images | grep -cv tar$ || true"), "0\n");
}

#[test]
fn without_a_home_the_cache_is_not_sought_in_the_hosts_list_of_users() {
    let scratch = with_images(SMALL);
    for setting in ["-u HOME", "HOME="] {
        assert_refused(
            scratch.shell(&format!("env {setting} $EMUMASSIF --image=oci")),
            "set HOME or XDG_CACHE_HOME",
        );
    }
}

#[test]
fn the_program_sees_only_the_image_and_its_volumes() {
    let scratch =
        with_images("image small lower.tar hostile.tar; mkdir data; echo mine >data/file; ln -s .. data/up");
    let script =
        "ls /usr /../usr /app/root/usr /data/up/usr /data/../usr /proc/self/cwd/../usr 2>&1 | grep -c No.such
        ls -d /app/root/; stat -c %i /app/root/ / | uniq | wc -l
        cat /escaped /out/absolute /out/through-link /data/file
        mv /app/kept /data; chown 77 /data/file; stat -c %u /data/file
        rmdir /data || mv /data /other || echo busy; echo ${LC_ALL-unset}";
    let run = scratch.emumassif(&format!("--image=oci --volume=data:/data sh -c '{script}'"));
    assert_eq!(
        run.stdout, "6\n/app/root/\n1\ndots\nabsolute\nlink\nmine\n77\nbusy\nunset\n",
        "{}",
        run.stderr
    );
    assert_eq!(
        scratch.prepare(
            "cat data/kept/file; find . -name escaped -o -name absolute -o -name through-link -o -uid 77"
        ),
        "kept\n"
    );
}

#[test]
fn a_bad_image_is_refused_with_its_cause_and_leaves_nothing_in_the_cache() {
    let scratch = with_images(&format!(
        "{SMALL}; copy oci:oci:small docker-archive:docker.tar; head -c 500000 docker.tar >cut.tar
        sed 's/now a file/now a fake/' docker.tar >changed.tar
        image huge huge.tar; image bare lower.tar; image deep deep.tar; truncate -s 1M holes; tar -cSf sparse.tar --format=pax holes
        image sparse sparse.tar; image arm lower.tar; umoci config --image oci:arm --architecture arm64"
    ));
    for (options, text) in [
        ("--image=cut.tar", "is damaged: it ends within"),
        ("--image=changed.tar", "does not match that digest"),
        ("--image=oci:huge", "more than 32 GiB"),
        ("--image=oci:deep", "a name that Linux cannot have"),
        ("--image=oci:sparse", "is sparse"),
        ("--image=oci:small --volume=oci:/data --volume=oci:/data/missing/inner", "make that first"),
        ("--image=oci:arm", "is for linux/arm64, and not for linux/amd64"),
        ("--image=oci:bare", "has no command"),
        ("--image=oci", "Its tags are bare, deep, huge, small, sparse"),
        ("--image=oci:other", "has no tag other"),
        ("--image=debian:12", "docker save"),
        ("--image=layers.py", "is no tar file"),
        ("--image=lower.tar", "--sysroot"),
        ("--image=oci:small --volume=oci:/app/first", "cannot lie at /app/first"),
        ("--image=oci:small --volume=oci:/data:ro", "a volume has no options"),
        ("--volume=oci:/data true", "needs --image"),
    ] {
        assert_refused(scratch.emumassif(options), text);
    }
    assert_eq!(
        scratch.prepare(
            "cd .cache/emumassif/images; ls -A | grep -cv tar$ || true; grep -l 'now a fake' * || true"
        ),
        "0\n"
    );
}

#[test]
fn a_removed_files_number_passes_nothing_on_to_another_file() {
    let scratch = with_images(&format!("{SMALL}; mkdir data"));
    let script = "rm -r /many; touch /tmp/new; rm /tmp/new; stat -c %Y /app/first; touch /data/removed; read line; cat /data/[0-9]* | uniq";
    let mut run =
        scratch.start_emumassif(&format!("--hermetic --image=oci --volume=data:/data sh -c '{script}'"));
    run.wait_until("the image's files are removed", |_| scratch.path("data/removed").exists());
    scratch.prepare("for number in $(seq 200); do echo mine >data/$number; done");
    run.send("\n");
    assert_eq!(run.finish().stdout, "1000000000\nmine\n");
}

#[test]
fn overlapping_volumes_stay_apart_and_gnu_tools_keep_modes_in_what_umoci_has_inserted() {
    let scratch = with_images(
        "tar -chf gnu.tar $(with_libraries /usr/bin/sed /usr/bin/cp) 2>/dev/null; image small lower.tar gnu.tar
        umoci insert --image oci:small service.py /app/kept; umoci config --image oci:small --config.volume /declared
        mkdir -p project/out other",
    );
    let script = "cd /old; echo >written; cd /declared; /usr/bin/sed -i s/l/L/ /app/first; /usr/bin/cp -p /app/first copy
        stat -c %a /app/first copy; head -1 /app/kept >/proc/1/fd/1";
    let volumes = "--volume=project/out:/old --volume=project:/src --volume=other:/src/out";
    let run = scratch.emumassif(&format!("--image=oci {volumes} sh -c '{script}'"));
    assert_eq!(run.stdout, "755\n755\nimport getpass\n", "{}", run.stderr);
    assert_eq!(scratch.prepare("find . -name written"), "./project/out/written\n");
}

#[test]
fn runs_side_by_side_share_a_cold_cache() {
    let scratch = with_images(SMALL);
    let run = scratch
        .shell("for run in 1 2 3 4; do $EMUMASSIF -q --image=oci --massif-out-file=out/$run & done; wait");
    assert_eq!(run.stdout, SMALLS_OUTPUT.repeat(4), "{}", run.stderr);
    let sweep = scratch.emumassif("--image=oci --seeds=1-2 --pages-as-heap=yes");
    assert_eq!(sweep.behaviour(), (0, SMALLS_OUTPUT), "{}", sweep.stderr);
}

#[test]
fn a_python_service_behind_an_entry_script_has_its_variables_named() {
    let scratch = with_images(
        "mkdir -p root/srv; cp service.py root/srv; printf '#!/bin/sh\\nexport READY=yes\\nexec \"$@\"\\n' >root/entry
        chmod +x root/entry; tar -C root -cf app.tar .
        tar -chf python.tar --exclude='config-*' $(with_libraries /usr/bin/python3) /usr/lib/python3.*/ 2>/dev/null
        image service lower.tar python.tar app.tar
        umoci config --image oci:service --config.user 1234 --config.workingdir /srv --config.entrypoint /entry \
            --config.cmd python3 --config.cmd service.py",
    );
    let run = scratch.emumassif("--image=oci --python=yes --retainers=yes");
    assert_eq!(run.behaviour(), (0, "app /srv yes\n"), "{}", run.stderr);
    run.assert_said("KEPT: bytes");
    assert!(run.profile().contains("(service.py:4)"));
}

#[test]
fn names_come_from_the_images_debug_files_and_a_lone_go_program_runs() {
    let scratch = with_images(
        "mkdir -p root/usr/lib/debug/opt root/opt; musl-gcc -g limit.c -o limit; go build -o static static.go
        objcopy --only-keep-debug limit root/usr/lib/debug/opt/limit.debug
        objcopy --strip-all --add-gnu-debuglink=root/usr/lib/debug/opt/limit.debug limit root/opt/limit
        tar -chf musl.tar /lib/ld-musl-x86_64.so.1 -C root . 2>/dev/null; image musl musl.tar
        tar -cf go.tar static; image go go.tar; umoci config --image oci:go --config.entrypoint /static",
    );
    let musl = scratch.emumassif("--image=oci:musl --memory-limit=64M /opt/limit");
    assert!(musl.profile().contains("main (limit.c:18)"), "{}{}", musl.profile(), musl.stderr);
    let go = scratch.emumassif("--image=oci:go --go=yes");
    assert_eq!(go.behaviour(), (0, "4194304\n"), "{}", go.stderr);
    assert!(go.profile().contains("main.main (static.go:8)"));
}

#[test]
fn a_program_finds_its_memory_limit_and_its_use_in_its_cgroup() {
    let scratch = Scratch::built("images", "gcc -g limit.c -o limit");
    assert_eq!(scratch.emumassif("--memory-limit=64M ./limit").behaviour(), (0, "16 16 0 16\n"));
    assert_eq!(scratch.emumassif("cat /sys/fs/cgroup/memory.max").stdout, "max\n");
}

#[test]
fn under_a_sysroot_a_host_file_or_program_that_hides_the_trees_is_warned_of() {
    let scratch = with_images(
        "mkdir -p tree/var/lib/dpkg own; tar -C tree -xf lower.tar bin; echo tree >tree/var/lib/dpkg/status
        cp /bin/busybox own",
    );
    let quiet = scratch.emumassif("--sysroot=tree --pages-as-heap=yes busybox ls /var/lib");
    quiet.assert_no_warning();
    let run = scratch.shell(
        "PATH=$PWD/own:$PATH $EMUMASSIF --massif-out-file=/dev/null --sysroot=tree busybox wc /var/lib/dpkg/status",
    );
    run.assert_said("own/busybox hides the sysroot's /bin/busybox");
    run.assert_said("the host's /var/lib/dpkg/status hides the sysroot's");
}
