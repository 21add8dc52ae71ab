//! Sockets and System V IPC against real Linux.
