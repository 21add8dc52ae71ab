//! Sockets and System V IPC against real Linux.

use std::net::TcpListener;

use crate::harness::{Run, Scratch, assert_same_lines, check_linux_guest};

#[test]
fn socket_options_and_batches_of_messages() {
    check_linux_guest("socket_options");
}

#[test]
fn semaphores_message_queues_and_segments() {
    check_linux_guest("ipc");
}

/// As root this guest changes its user, which gives a warning.
#[test]
fn ipc_objects_have_permissions() {
    Scratch::linux_guest("ipc").assert_native_behaviour("./guest permissions");
}

#[test]
fn interfaces_are_listed_as_linux_lists_them() {
    let run = check_linux_guest("interfaces");
    run.assert_self_contained();
}

#[test]
fn getent_resolves_localhost_for_each_configured_family() {
    let scratch = Scratch::with("linux");
    for database in ["ahosts", "ahostsv4"] {
        let run = scratch.emumassif(&format!("getent {database} localhost"));
        assert!(run.status == 0 && run.stdout.contains("127.0.0.1 "), "{run:?}");
        run.assert_no_warning();
    }
}

#[test]
fn guests_reach_each_other_at_the_virtual_machines_own_address() {
    let script = r#"
import socket
print(socket.if_nameindex())
server = socket.create_server(("203.0.113.2", 0))
client = socket.create_connection(server.getsockname())
print(server.accept()[1])"#;
    let run = Scratch::with("linux").emumassif(&format!("python3 -S -c '{script}'"));
    assert_eq!(run.stdout, "[(1, 'lo'), (2, 'eth0')]\n('203.0.113.2', 32769)\n", "{}", run.stderr);
    run.assert_self_contained();
}

#[test]
fn a_port_that_a_guest_has_bound_hides_the_hosts() {
    // If this fails, something else holds the first ephemeral port, which serves as well.
    let _stranger = TcpListener::bind("127.0.0.1:32768");
    check_linux_guest("sockets");
}

/// Plays a scene of outside_peer.c with a native client and a profiled one, and returns the profiled run.
fn check_against_native_peer(scratch: &Scratch, scene: &str) -> Run {
    let play =
        |profiler: &str| scratch.native(&format!("./guest peer {scene} {profiler} ./guest client {scene}"));
    let native = play("");
    let profiled = play("$EMUMASSIF --massif-out-file=out/%p");
    assert!(native.status == 0 && !native.stdout.is_empty(), "{native:?}");
    assert_same_lines(&native.stdout, &profiled.stdout, &profiled.stderr);
    assert_eq!(profiled.status, 0, "{}", profiled.stderr);
    profiled.assert_no_warning();
    profiled
}

#[test]
fn a_connection_to_the_outside_is_pending_until_it_is_made() {
    let scratch = Scratch::linux_guest("outside_peer");
    for (scene, address) in [("pending ipv4", "127.0.0.1:"), ("pending ipv6", "[::1]:")] {
        check_against_native_peer(&scratch, scene)
            .assert_said(&format!("not reproducible: it connected to a socket outside, at {address}"));
    }
}

#[test]
fn datagrams_pass_to_and_from_the_outside() {
    let scratch = Scratch::linux_guest("outside_peer");
    for scene in ["datagram ipv4", "datagram ipv6"] {
        check_against_native_peer(&scratch, scene).assert_said("not reproducible: it sent a message");
    }
}

#[test]
fn a_unix_peer_outside_shows_its_user() {
    check_against_native_peer(&Scratch::linux_guest("outside_peer"), "identity unix")
        .assert_said("not reproducible: it connected to a socket outside, at peer.socket");
}
