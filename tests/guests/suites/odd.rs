//! Tests that go on after their result.

extern "C" {
    fn atexit(function: extern "C" fn()) -> i32;
}

#[test]
fn a_leaves_a_daemon() {
    use std::process::{Command, Stdio};
    let script = "while :; do text=$(echo more); done";
    Command::new("sh").args(["-c", script]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
}

#[test]
fn b_only_sleeps() {
    std::thread::sleep(std::time::Duration::from_millis(5));
}

#[test]
fn crashes_at_exit() {
    extern "C" fn crash() {
        std::process::abort();
    }
    unsafe { atexit(crash) };
}
