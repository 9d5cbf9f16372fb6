//! Takes an import or a job back, or prunes a project's old results.

use std::collections::{BTreeMap, HashSet};

use flakesift_proto::v1::{self, forget_request::What};

use super::{existing, project_name, provenance_of};
use crate::{
    error::{Error, invalid},
    store::{JobId, Recorded, Store},
};

const MOST_LISTED: usize = 1000;
/// A shorter start of a hash could be meant for another commit.
const SHORTEST_HASH: usize = 7;

pub fn forget(store: &Store, request: v1::ForgetRequest) -> Result<v1::ForgetResponse, Error> {
    let what = request.what.ok_or_else(|| invalid("name an import, a job, a commit or a time"))?;
    let (mut project, mut jobs) = (project_name(&request.project).to_owned(), Vec::new());
    if let What::Job(job) = what
        && let Ok(spec) = store.spec(JobId(job))
    {
        (project, jobs) = (provenance_of(&spec)?.project, vec![JobId(job)]);
    }
    let scope = Some(v1::Scope { project: project.clone(), ..v1::Scope::default() });
    let recordings = if jobs.is_empty() { existing(store, &scope)? } else { store.history(&project)? }.recordings;
    let is_meant = |recorded: &&Recorded| match &what {
        What::Import(import) => recorded.job.is_none() && recorded.batch == *import,
        What::Job(job) => recorded.job == Some(*job),
        What::Commit(commit) => {
            let own = &recorded.revision.commit;
            recorded.job.is_none()
                && (own == commit || (commit.len() >= SHORTEST_HASH && own.len() >= 40 && own.starts_with(commit)))
        }
        What::BeforeUnixMillis(time) => recorded.unix_millis < *time,
    };
    let meant: Vec<&Recorded> = recordings.iter().filter(is_meant).collect();
    if let What::BeforeUnixMillis(time) = what {
        jobs = store.jobs_ended_before(time, Some(&project))?;
    } else if meant.is_empty() && jobs.is_empty() {
        let wanted = match &what {
            What::Import(import) => format!("import {import}"),
            What::Job(job) => format!("job {job}"),
            What::Commit(commit) => format!("import at the commit {commit:.253?}"),
            What::BeforeUnixMillis(_) => String::new(),
        };
        return Err(Error::NotFound(format!("{project:.253?} has no {wanted}. Check it, and --project")));
    }

    let describe = |own: &&Recorded| {
        let (import, job) = (own.job.is_none().then_some(own.batch), own.job);
        (
            (import, job),
            v1::Forgotten { import, job, revision: Some((&*own.revision).into()), unix_millis: own.unix_millis },
        )
    };
    let mut listed: BTreeMap<_, _> = meant.iter().map(describe).collect();
    for job in &jobs {
        listed.entry((None, Some(job.0))).or_insert(v1::Forgotten { job: Some(job.0), ..v1::Forgotten::default() });
    }
    let imports = listed.keys().filter(|(import, _)| import.is_some()).count() as u32;
    let bytes_before = store.database_bytes();
    let is_compacted =
        !request.dry_run && store.forget(&project, &meant.iter().map(|own| own.id).collect::<HashSet<_>>(), &jobs)?;
    Ok(v1::ForgetResponse {
        project,
        imports,
        jobs: listed.len() as u32 - imports,
        forgotten: listed.into_values().take(MOST_LISTED).collect(),
        bytes_before,
        bytes_after: store.database_bytes(),
        compacted: is_compacted,
    })
}
