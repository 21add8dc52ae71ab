//! Debug information and unwind tables, as toolchains write them.
