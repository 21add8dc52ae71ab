//! `--track-pointers`: once a recorded run has ended, replays it to follow the blocks that its retainers have chosen.
//!
//! A process has one CPU, so the replay is this command again, in a process of its own. It gets the plan in a file, and
//! leaves the answers in another.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use emumassif_syscalls::{Interruption, end_with_this_process};

use super::profile_files::DraftFiles;
use super::records::Records;
use super::space::ProfileRecord;
use super::{RunOutcome, SetupError};
use crate::analyses::Retainers;
use crate::analyses::pointers::plan::{Answers, Plan};
use crate::analyses::pointers::{self, Following};
use crate::files::leftovers::PrivateDirectory;
use crate::options::{Options, PLAN_VARIABLE};
use crate::profile::Draft;
use crate::profile::pointers::PointerEvent;
use crate::report::{summary, with_commas};

const RECORDING: &str = "recording";
const PLAN: &str = "plan";
const ANSWERS: &str = "answers";
const LOG: &str = "log";
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// A finished profile that waits for its histories.
struct Waiting {
    profile: ProfileRecord,
    draft: Draft,
    plan: Plan,
    files: DraftFiles,
    is_shown: bool,
}

pub struct Tracking {
    directory: RefCell<Option<PrivateDirectory>>,
    place: PathBuf,
    waiting: RefCell<Vec<Waiting>>,
}

impl Tracking {
    pub fn new(options: &Options) -> Result<Option<Self>, SetupError> {
        if !options.analyses.tracks_pointers {
            return Ok(None);
        }
        let directory = PrivateDirectory::new_in(&std::env::temp_dir()).map_err(|error| {
            SetupError::Other(format!("cannot set up --track-pointers: {error}; check TMPDIR"))
        })?;
        Ok(Some(Self {
            place: directory.path(),
            directory: Some(directory).into(),
            waiting: RefCell::default(),
        }))
    }

    /// Where the run is recorded, unless the user has named a file.
    pub fn own_recording(&self) -> PathBuf {
        self.place.join(RECORDING)
    }

    /// The recording has the program's secrets, and this is never dropped.
    pub fn remove_files(&self) {
        self.directory.take();
    }

    pub fn keep(&self, profile: &ProfileRecord, draft: Draft, files: DraftFiles, is_shown: bool) {
        let plan =
            profile.account.analysis::<Retainers>().map(|retainers| retainers.plan()).unwrap_or_default();
        self.waiting.borrow_mut().push(Waiting { profile: profile.clone(), draft, plan, files, is_shown });
    }

    /// Call this when the run has ended. `recording` is `None` if there is no whole one.
    pub fn finish(&self, records: &Records, recording: Option<&Path>, outcome: RunOutcome) -> RunOutcome {
        let waiting = self.waiting.take();
        let plan = Plan::from_iter(waiting.iter().flat_map(|profile| profile.plan.iter().cloned()));
        let answers = match recording {
            _ if plan.is_empty() => Ok(Vec::new()),
            Some(recording) => self.replay(&plan, recording, records),
            None => Err("its recording or its replay has ended early".to_owned()),
        };
        self.remove_files();
        if let Err(cause) = &answers {
            records
                .log
                .error(&format!("the pointers are not tracked, since {cause}. The profile has all else"));
        }
        let mut is_whole = answers.is_ok();
        let mut answers = answers.ok().map(Vec::into_iter);
        for profile in waiting {
            is_whole &= profile.complete(answers.as_mut(), records);
        }
        if is_whole { outcome } else { RunOutcome::Failed }
    }

    fn replay(&self, plan: &Plan, recording: &Path, records: &Records) -> Result<Answers, String> {
        let blocks: usize = plan.iter().map(|row| row.samples.len()).sum();
        let which = if plan.iter().any(|row| row.is_sample) { "a sample of " } else { "" };
        records
            .log
            .normal(&format!("Replaying the run to follow {which}{} blocks", with_commas(blocks as u64)));
        let failed = |error: io::Error| format!("the replay could not be run: {error}; check TMPDIR");
        let mut replay = self.start(plan, recording, &records.options).map_err(failed)?;
        let interruption = Interruption::watch();
        while replay.try_wait().map_err(failed)?.is_none() {
            if interruption.is_due() {
                replay.kill().map_err(failed)?;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        match fs::read(self.place.join(ANSWERS)).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
            Some(answers) => Ok(answers),
            None => {
                File::open(self.place.join(LOG))
                    .and_then(|log| records.log.append(io::BufReader::new(log)))
                    .map_err(failed)?;
                Err("the replay has not reached its end".to_owned())
            }
        }
    }

    fn start(&self, plan: &Plan, recording: &Path, options: &Options) -> io::Result<std::process::Child> {
        fs::write(self.place.join(PLAN), serde_json::to_vec(plan)?)?;
        let mut replay = OsString::from("--replay=");
        replay.push(recording);
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(options.words.iter().filter(|word| *word != "--"))
            .arg(replay)
            .env(PLAN_VARIABLE, &self.place);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(self.place.join(LOG))?);
        end_with_this_process(&mut command);
        command.spawn()
    }
}

impl Waiting {
    /// Takes its answers, if there are any. Returns whether its files were written.
    fn complete(
        mut self,
        answers: Option<&mut impl Iterator<Item = Vec<PointerEvent>>>,
        records: &Records,
    ) -> bool {
        let owner = &self.profile.owner;
        records.log.speak_for(&owner.label);
        if let Some(answers) = answers {
            let histories = self
                .plan
                .iter()
                .zip(answers)
                .flat_map(|(row, events)| row.histories(events, owner.number, &self.draft));
            self.draft.json.pointers = Some(histories.collect());
        }
        if self.is_shown {
            for line in summary::section_lines(&self.draft, &records.frames.borrow(), &[pointers::VIEW]) {
                records.log.always(&line);
            }
        }
        let results = records.write_draft(&self.files, &mut self.draft, &self.profile);
        for result in &results {
            match result {
                Ok(line) if self.is_shown => records.log.always(line),
                Ok(_) => {}
                Err(message) => records.log.error(message),
            }
        }
        records.log.speak_for_run();
        results.iter().all(Result::is_ok)
    }
}

/// The second run's side.
pub struct Replay {
    directory: PathBuf,
    pub following: Rc<Following>,
}

impl Replay {
    /// There is one only in a process that [`Tracking`] has started.
    pub fn of_this_process() -> Result<Option<Self>, SetupError> {
        let Some(directory) = std::env::var_os(PLAN_VARIABLE).map(PathBuf::from) else { return Ok(None) };
        let read = || -> io::Result<Plan> { Ok(serde_json::from_slice(&fs::read(directory.join(PLAN))?)?) };
        let plan = read().map_err(|error| {
            SetupError::Other(format!("cannot read the plan: {error}; unset {PLAN_VARIABLE}"))
        })?;
        Ok(Some(Self { directory, following: Following::new(plan).into() }))
    }

    /// Call this only if the replay has followed its recording to the end.
    pub fn answer(&self) -> Result<(), SetupError> {
        let write =
            || fs::write(self.directory.join(ANSWERS), serde_json::to_vec(&self.following.take_answers())?);
        write().map_err(|error| {
            SetupError::Other(format!("cannot keep the answers: {error}; make room in TMPDIR"))
        })
    }
}
