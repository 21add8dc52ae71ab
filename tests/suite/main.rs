//! End-to-end tests. Their judges are the installed Valgrind, real Linux, and programs that we did not write.
//! A test whose tool is missing fails; `make test` installs them all.

mod allocators;
mod bad_input;
mod counting;
mod debug_info;
mod forms;
mod gate;
mod go;
mod harness;
mod holders;
mod instructions;
mod leaks;
mod linux;
mod linux_files;
mod linux_memory;
mod linux_net;
mod linux_tasks;
mod live;
mod massif;
mod modes;
mod option_sources;
mod outside;
mod profiles;
mod programs;
mod python;
mod reports;
mod reproducibility;
mod resident;
mod saving;
mod scopes;
mod servers;
mod stopping;
mod survival;
mod sysroot;
mod whole_tree;
mod whole_tree_pages;
