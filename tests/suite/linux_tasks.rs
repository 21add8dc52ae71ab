//! Processes and signals against real Linux.
