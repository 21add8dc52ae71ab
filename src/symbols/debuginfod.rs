//! Fetches debug files through elfutils' `debuginfod-find`, when `DebugSearch` has found none on the host.
//!
//! That command reads `DEBUGINFOD_URLS`, and keeps the cache that gdb and Valgrind use too.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub(super) fn has_servers() -> bool {
    std::env::var_os("DEBUGINFOD_URLS").is_some_and(|urls| !urls.as_bytes().trim_ascii().is_empty())
}

/// The path of the cached file, or `None` if no server has one. An error is a warning for the user.
pub(super) fn fetch(build_id: &str) -> Result<Option<PathBuf>, String> {
    let mut command = Command::new("debuginfod-find");
    // Its message is all that tells a missing file from a failure, so that must not be translated.
    command.args(["debuginfo", build_id]).env("LC_ALL", "C").stdin(Stdio::null());
    let output = command.output().map_err(|error| {
        format!(
            "DEBUGINFOD_URLS is set, but debuginfod-find cannot be run: {error}; \
             install it, or use --enable-debuginfod=no"
        )
    })?;
    if output.status.success() {
        return Ok(Some(OsStr::from_bytes(output.stdout.trim_ascii_end()).into()));
    }
    let messages = String::from_utf8_lossy(&output.stderr);
    let reason = messages.lines().last().unwrap_or("it gave no reason");
    if reason.ends_with("No such file or directory") {
        return Ok(None);
    }
    Err(format!("debuginfod-find failed, so names may be missing: {reason}; check DEBUGINFOD_URLS"))
}
