//! End-to-end tests. Their judges are the installed Valgrind, real Linux, and programs that we did not write.
//! A test whose tool is missing fails; `make test` installs them all.

mod bad_input;
mod counting;
mod forms;
mod gate;
mod harness;
mod instructions;
mod linux;
mod massif;
mod modes;
mod option_sources;
mod outside;
mod profiles;
mod programs;
mod reports;
mod reproducibility;
mod saving;
mod survival;
mod sysroot;
