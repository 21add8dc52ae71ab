//! Runs that are killed, or whose files cannot be written.
