//! Drives a runner's own command: once as it is, again and again for a pair of tests, or traced.

use std::path::PathBuf;

use anyhow::Result;
use flakesift_core::{
    overlap::{Arrangement, Pairing},
    report::{Resource, ResourceKind},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{Accesses, Channel, DriverFiles, Ended, Listener, NativeRun};
use crate::event::Event;

/// How a runner starts the project's own command, and listens to it. Listening must change no outcome.
pub trait OwnCommand: Serialize + DeserializeOwned {
    /// It makes any [arrangement](NativeRun::arrangement) as far as the framework allows.
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended>;

    /// A sentence on how the framework keeps two tests from running at once.
    fn keeping_apart(&self) -> &'static str {
        ""
    }

    /// Whether one run makes all the repeats of a pair. Otherwise the driver makes as many runs.
    fn repeats_pairs(&self) -> bool {
        false
    }

    /// Whether two tests that run at once are threads of one process.
    fn has_one_process(&self) -> bool {
        false
    }

    /// What the two tests of the run both use. `each` has a run of each by itself.
    fn shared(
        &self,
        _: &NativeRun,
        each: &[NativeRun; 2],
        driver_files: &DriverFiles,
        listener: &mut Listener,
    ) -> Result<Vec<Resource>> {
        let mut shared = Accesses::traced_in_both(self, each, driver_files, listener)?;
        if !self.has_one_process() {
            // Tests in different processes have their own variables and working folders.
            shared.retain(|resource| matches!(resource.kind, ResourceKind::File | ResourceKind::Port));
        }
        Ok(shared)
    }
}

pub fn drive_natively<C: OwnCommand>(instructions: &str, channel: &mut Channel) -> Result<()> {
    let (own, (scratch, run)): (C, (PathBuf, NativeRun)) = serde_json::from_str(instructions)?;
    let (driver_files, mut listener) = (DriverFiles::new(scratch), Listener::new(channel, &run));
    if let (Some(Arrangement::Traced), [first, second]) = (run.arrangement, &run.tests[..]) {
        let arrangement = Some(Arrangement::Together(Pairing::typed(1)));
        let each = [first, second].map(|test| NativeRun { tests: vec![test.clone()], arrangement, ..run.clone() });
        let shared = own.shared(&run, &each, &driver_files, &mut listener)?;
        listener.send(&Event::Shared { shared, advice: own.keeping_apart().into() });
        return Ok(());
    }
    listener.runs = run.pairing().filter(|_| !own.repeats_pairs()).map_or(1, |pairing| pairing.repeats);
    let mut ended = own.run_natively(&run, &driver_files, &mut listener)?;
    for repeat in 1..listener.runs {
        if listener.last_test_has_failed {
            break;
        }
        let arrangement = run.pairing().map(|pairing| Arrangement::Together(pairing.at_repeat(repeat)));
        ended = own.run_natively(&NativeRun { arrangement, ..run.clone() }, &driver_files, &mut listener)?;
    }
    listener.send(&Event::Died { exit: ended.exit });
    Ok(())
}
