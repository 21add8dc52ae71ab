//! Notices when another run has taken a temporary name, for the calls that create a file exclusively.
//!
//! Random names are the same in every run, so a run beside this one, or the leavings of an earlier one, can send
//! the program another way. A fixed name that was there before the run is just part of its input.

use super::shown;
use crate::Kernel;
use crate::abi::{Errno, Nanos};
use crate::host::{self, HostPath};

pub(super) struct Collisions {
    /// The host's time when the run began.
    began: Nanos,
    /// The path that the last exclusive create found taken, if that file was there before the run.
    last_taken: Option<Vec<u8>>,
}

impl Collisions {
    pub fn new() -> Self {
        Self { began: host::date(), last_taken: None }
    }
}

impl Kernel {
    /// Takes the result of an attempt to create `host`, which the guest calls `path`, for itself alone.
    pub(super) fn check_collision(&mut self, host: &HostPath, path: &[u8], failure: Option<Errno>) {
        if let Some(taken) = self.files.collisions.last_taken.take()
            && is_another_draw(&taken, path)
        {
            self.note_collision(&taken);
        }
        if failure != Some(Errno::EEXIST)
            || host.metadata().is_ok_and(|file| self.files.inodes.times.was_changed(file.key))
        {
            return;
        }
        if host.born().is_some_and(|born| born < self.files.collisions.began) {
            self.files.collisions.last_taken = Some(path.to_vec());
        } else {
            self.note_collision(path);
        }
    }

    fn note_collision(&mut self, path: &[u8]) {
        self.note_outside(format_args!(
            "a name that it wanted for itself alone was already taken: {}",
            shown(path)
        ));
    }
}

/// Whether two paths look like one template filled in twice with random characters, as `mkstemp` does.
fn is_another_draw(first: &[u8], second: &[u8]) -> bool {
    const FEWEST_DIFFERENCES: usize = 3;
    let differing: Vec<[u8; 2]> =
        first.iter().zip(second).filter(|(a, b)| a != b).map(|(&a, &b)| [a, b]).collect();
    let characters = differing.as_flattened();
    // Words and counters keep to one class of characters, and random names mix them.
    let classes = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    let classes_used = classes.into_iter().filter(|class| characters.iter().any(class)).count();
    first.len() == second.len()
        && differing.len() >= FEWEST_DIFFERENCES
        && !characters.contains(&b'/')
        && classes_used > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_names_are_told_from_fixed_ones() {
        assert!(is_another_draw(b"/tmp/cc4Xa9Qz.s", b"/tmp/ccLm0pRt.s"));
        assert!(is_another_draw(b"/tmp/tmpk3_x9abc", b"/tmp/tmpqq7rt0zd"));
        assert!(!is_another_draw(b"/data/input", b"/data/cache"));
        assert!(!is_another_draw(b"/log/run.099", b"/log/run.100"));
        assert!(!is_another_draw(b"/home/A1", b"/home/A1/b2"));
    }
}
