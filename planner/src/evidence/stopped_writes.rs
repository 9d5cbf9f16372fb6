//! Whether a test's failures may all be the doing of a write that the sandbox stopped.

use flakesift_core::{outcome::Failure, run::StoppedWrite};

use super::run::Run;

/// A write that was stopped before every failure of a test.
pub(super) struct Suspect {
    pub write: StoppedWrite,
    /// The path itself differed from run to run, as a temporary file's does.
    is_by_folder: bool,
}

impl Suspect {
    /// For a test's first failure. The write nearest to it is last.
    pub fn all_in(run: &Run, position: usize) -> Vec<Self> {
        let suspect = |write: &StoppedWrite, is_by_folder| Self { write: write.clone(), is_by_folder };
        run.stopped_by(position).flat_map(|write| [suspect(write, true), suspect(write, false)]).collect()
    }

    /// A test that reads the file fails for the lack of it even in a run without the test that writes it.
    pub fn is_named_in(&self, failure: &Failure) -> bool {
        !self.is_by_folder && failure.message.contains(&self.write.path)
    }

    pub fn is_in(&self, run: &Run, position: usize) -> bool {
        let is_same = |other: &StoppedWrite| match self.is_by_folder {
            true => other.folder() == self.write.folder(),
            false => other.path == self.write.path,
        };
        run.stopped_by(position).any(is_same)
    }
}
