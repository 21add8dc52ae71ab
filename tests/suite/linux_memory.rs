//! What counts as memory, and /proc, against real Linux.
