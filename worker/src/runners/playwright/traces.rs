//! Takes what is wanted from a test's trace, before the sandbox undoes it.

use std::{fs::File, io, path::Path};

use flakesift_reports::trace;
use flakesift_snapshot::digest_of;

use crate::{
    attachments::LARGEST_TRACE,
    driver::Relay,
    event::{Event, MAX_LINE_BYTES},
};

/// The test's first failure is copied to `keep_in`. A trace that cannot be read changes no outcome.
pub fn take(file: &Path, test: &str, keep_in: Option<&Path>, relay: &mut Relay) {
    let Ok(trace::Trace { failure, mut snapshots, .. }) = File::open(file).map_err(Into::into).and_then(trace::read)
    else {
        return;
    };
    let mut room = MAX_LINE_BYTES / 2;
    snapshots.retain(|snapshot| {
        let bytes = serde_json::to_vec(snapshot).map_or(usize::MAX, |json| json.len());
        room.checked_sub(bytes).inspect(|left| room = *left).is_some()
    });
    if !snapshots.is_empty() {
        relay.attach(&Event::Snapshots { snapshots });
    }
    let fits = file.metadata().is_ok_and(|found| found.len() <= LARGEST_TRACE);
    if let Some(folder) = keep_in.filter(|_| failure.is_some() && fits) {
        let copy = folder.join(digest_of(test.as_bytes()).sha256);
        if File::create_new(&copy).and_then(|mut kept| io::copy(&mut File::open(file)?, &mut kept)).is_ok() {
            relay.attach(&Event::Trace { file: copy });
        }
    }
    std::fs::remove_file(file).ok();
}
