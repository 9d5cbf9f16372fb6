//! `flakesift report`.

use anyhow::Result;
use clap::Args;
use flakesift_coordinator::store::JobId;

use crate::flags::Output;
use crate::flags::StoreLocation;
use crate::{
    exit::Exit,
    session::{job_output::JobOutput, source::Source},
};

#[derive(Args)]
pub struct Arguments {
    /// The job's number [default: the latest]
    pub job: Option<JobId>,

    #[command(flatten)]
    pub location: StoreLocation,

    #[command(flatten)]
    pub output: Output,
}

pub fn report(arguments: &Arguments) -> Result<Exit> {
    let (job_output, source) = (JobOutput::of(&arguments.output)?, Source::find(&arguments.location)?);
    let job = source.newest_first(arguments.job)?[0];
    let (mut report, overview) =
        (source.report(job)?, job_output.needs_overview().then(|| source.overview(job)).transpose()?);
    source.fetch_replays(&report);
    let name = if matches!(source, Source::Store(_)) { "run" } else { "submit" };
    source.add_standing_changes(&mut report, job_output.since_unix_millis)?;
    job_output.deliver(report, overview, Some(&arguments.location.resume_command(name, ".".as_ref(), &job.to_string())))
}
