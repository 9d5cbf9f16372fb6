//! What `flakesift forget` shows.

use bytesize::ByteSize;
use flakesift_core::report::counted;
use flakesift_proto::v1;

use super::name_of;
use crate::output::{
    tables::{date, table},
    text::clean,
};

const MOST_LISTED: usize = 20;

pub fn summary(answer: &v1::ForgetResponse, is_dry_run: bool) -> String {
    let cells = |own: &v1::Forgotten| {
        let what = own.job.map_or_else(|| format!("import {}", own.import()), |job| format!("job {job}"));
        [what, name_of(&own.revision), if own.revision.is_some() { date(own.unix_millis) } else { "-".into() }]
    };
    let shown = answer.forgotten.iter().take(if is_dry_run { usize::MAX } else { MOST_LISTED });
    let rows =
        if answer.forgotten.is_empty() { String::new() } else { table(["WHAT", "COMMIT", "TIME"], shown.map(cells)) };
    let what = format!(
        "{} and {} of {}",
        counted(answer.imports, "import"),
        counted(answer.jobs, "job"),
        clean(&answer.project)
    );
    let [before, after] = [answer.bytes_before, answer.bytes_after].map(ByteSize);
    rows + &match (is_dry_run, answer.compacted) {
        (true, _) => format!("That would remove {what}.\n"),
        (_, true) => format!("Removed {what}. The store had {before}, and has {after}.\n"),
        (_, false) => format!(
            "Removed {what}. The store is being read, so its file stays as large, and later results fill the room.\n"
        ),
    }
}
