//! `flakesift forget`.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Result;
use clap::{ArgGroup, Args};
use flakesift_proto::{
    millis,
    v1::{ForgetRequest, forget_request::What},
};

use crate::{
    exit::Exit,
    flags::{
        StoreLocation,
        provenance::ProjectFlag,
        values::{Span, age},
    },
    output,
    session::{backend::IfMissing, history::CurrentProject, runtime},
};

#[derive(Args)]
#[command(group = ArgGroup::new("what").required(true))]
pub struct Arguments {
    /// The import of this number, which `import` printed
    #[arg(long, value_name = "N", group = "what")]
    import: Option<u64>,

    /// The job of this number, with its runs and its report
    #[arg(long, value_name = "N", group = "what")]
    job: Option<u64>,

    /// Every import at this commit
    #[arg(long, value_name = "SHA", group = "what")]
    commit: Option<String>,

    /// Every import and job of the project that is older than this, such as 90d
    #[arg(long, value_name = "DURATION", group = "what", value_parser = age)]
    older_than: Option<Span>,

    /// Only list what would go
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    location: StoreLocation,

    #[command(flatten)]
    project: ProjectFlag,
}

pub fn forget(Arguments { import, job, commit, older_than, dry_run, location, project }: Arguments) -> Result<Exit> {
    let CurrentProject { backend, repository, provenance, .. } =
        CurrentProject::find(&location, &project, IfMissing::Refuse)?;
    let whole_hash =
        |commit: String| repository.and_then(|repository| repository.resolve(&commit).ok()).unwrap_or(commit);
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?;
    let what = (import.map(What::Import).or(job.map(What::Job)).or(commit.map(whole_hash).map(What::Commit)))
        .or(older_than.map(|Span(age)| What::BeforeUnixMillis(millis(now.saturating_sub(age)))));
    let request = ForgetRequest { project: provenance.project, what, dry_run };
    let answer = runtime()?.block_on(backend.with_client(None, async |client| Ok(client.forget(request).await?)))?;
    output::print(&output::history::forget::summary(&answer, dry_run))?;
    Ok(Exit::Success)
}
