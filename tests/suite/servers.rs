//! Debian's nginx serves a native client under the profiler. scripts/servers checks the slower servers.

use std::fs;

use crate::harness::{Port, Scratch};

/// Fetches a file with curl, and checks that it arrives whole.
#[track_caller]
fn assert_serves(scratch: &Scratch, curl_arguments: &str) {
    scratch.prepare(&format!(
        "curl -q --noproxy '*' -fsS -o fetched {curl_arguments}; cmp fetched site/numbers >&2"
    ));
}

#[test]
fn nginx_with_two_workers_serves_curl_and_stops_on_sigterm() {
    let port = Port::reserve();
    let scratch = Scratch::built(
        "servers",
        &format!("sed -i s/PORT/{port}/ nginx.conf; mkdir site; seq 200000 > site/numbers"),
    );
    let log = |name: &str| fs::read_to_string(scratch.path(name)).unwrap_or_default();
    let mut nginx = scratch.start_emumassif("/usr/sbin/nginx -p $PWD/ -c nginx.conf -e error.log");
    nginx.wait_until("it listened", |_| port.accepts_connections());

    let site = format!("http://127.0.0.1:{port}");
    assert_serves(&scratch, &format!("{site}/numbers"));
    assert_serves(&scratch, &format!("--compressed -D headers {site}/numbers"));
    assert!(log("headers").contains("Content-Encoding: gzip"), "{}", log("headers"));
    assert_serves(&scratch, &format!("{site}/proxied/numbers"));

    nginx.signal("TERM");
    let run = nginx.finish();
    let errors = log("error.log");
    assert_eq!(run.status, 0, "{}{errors}", run.stderr);
    // Started by root, the workers become nobody, and the profiler says how far that goes.
    for warning in run.stderr.lines().filter(|line| line.contains("Warning")) {
        assert!(warning.contains("changed its user or group id"), "{}", run.stderr);
    }
    assert_eq!(errors.matches("exited with code 0").count(), 2, "{errors}");
    for level in ["[error]", "[crit]", "[alert]", "[emerg]"] {
        assert!(!errors.contains(level), "{errors}");
    }
    assert!(!scratch.path("nginx.pid").exists());

    // The master and each worker have a profile, and only a worker allocates below the fork.
    assert_eq!(run.profiles.len(), 3, "{}", run.stderr);
    let workers = run.profiles.iter().filter(|profile| profile.contains("ngx_spawn_process"));
    assert_eq!(workers.count(), 2);
}
