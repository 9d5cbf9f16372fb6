//! Answers to questions about a project's history. Each runs on a thread that may block.
//!
//! A request and the store go in, and pages of an answer come out. The judging is done by `flakesift_core::history`.

pub mod carrying;
pub mod change;
pub mod files;
pub mod forget;
mod heard;
pub mod import;
pub mod known_failures;
pub mod known_orders;
pub mod questions;
mod shortfall;
pub mod standing_changes;
pub mod standings;
pub mod triage;

use flakesift_core::history::stability::Criteria;
use flakesift_proto::v1;
use prost::Message;

use crate::{
    config::PAGE_BYTES,
    error::{Error, check_name, invalid},
    store::{Reader, Store},
};

const DEFAULT_PROJECT: &str = "default";
const MOST_NAMED_PROJECTS: usize = 10;

/// Takes each message of an answer. It fails once the caller has gone.
pub type Sink<'a, T> = &'a mut dyn FnMut(T) -> Result<(), Error>;

/// Gathers items into messages that clients take.
struct Pager<'a, Item, Page> {
    items: Vec<Item>,
    bytes: usize,
    page: &'a mut dyn FnMut(Vec<Item>) -> Page,
    send: Sink<'a, Page>,
}

impl<'a, Item: Message, Page> Pager<'a, Item, Page> {
    fn new(page: &'a mut dyn FnMut(Vec<Item>) -> Page, send: Sink<'a, Page>) -> Self {
        Self { items: Vec::new(), bytes: 0, page, send }
    }

    fn add(&mut self, item: Item) -> Result<(), Error> {
        let bytes = item.encoded_len() + 4;
        if self.bytes + bytes > PAGE_BYTES / 4 && !self.items.is_empty() {
            self.flush()?;
        }
        self.bytes += bytes;
        self.items.push(item);
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.bytes = 0;
        (self.send)((self.page)(std::mem::take(&mut self.items)))
    }

    fn send_all(mut self, items: impl IntoIterator<Item = Item>) -> Result<(), Error> {
        items.into_iter().try_for_each(|item| self.add(item))?;
        self.flush()
    }
}

/// Checked, and with the project's name filled in.
pub fn provenance(given: Option<v1::Provenance>, folder: &str) -> Result<v1::Provenance, Error> {
    let mut provenance = given.unwrap_or_default();
    let revision = provenance.revision.get_or_insert_default();
    for (what, name) in
        [("a commit", &revision.commit), ("a branch", &revision.branch), ("the changes", &revision.uncommitted)]
    {
        check_name(what, name)?;
    }
    check_name("a project's URL", &provenance.project_url)?;
    check_name("a project", &provenance.project)?;
    if provenance.project.is_empty() {
        provenance.project = folder.rsplit('/').find(|part| !part.is_empty()).unwrap_or(DEFAULT_PROJECT).to_owned();
    }
    Ok(provenance)
}

pub fn provenance_of(job: &v1::JobSpec) -> Result<v1::Provenance, Error> {
    provenance(job.provenance.clone(), job.execution.as_ref().map_or("", |execution| &execution.project_dir))
}

pub fn project_name(given: &str) -> &str {
    if given.is_empty() { DEFAULT_PROJECT } else { given }
}

fn criteria(reader: &Reader, asked: Option<v1::StabilityCriteria>) -> Result<(Criteria, Option<v1::Project>), Error> {
    let (v1::StabilityCriteria { window, threshold }, project) = (asked.unwrap_or_default(), reader.project.as_ref());
    let criteria = reader.criteria().with(window, threshold).map_err(invalid)?;
    Ok((criteria, project.map(|project| project.describe(criteria))))
}

/// The part of a project's history that a question is about. It is empty if the project has none.
/// `part` is as for [`Store::history_around`].
fn scoped<'a>(store: &'a Store, scope: &Option<v1::Scope>, part: &str) -> Result<Reader<'a>, Error> {
    let v1::Scope { project, branch, jobs } = scope.clone().unwrap_or_default();
    let jobs: Result<std::collections::HashSet<u64>, _> = jobs.iter().map(|job| job.parse()).collect();
    let (jobs, mut reader) =
        (jobs.map_err(|_| invalid("a job is a number"))?, store.history_around(project_name(&project), part)?);
    reader.recordings.retain(|recorded| {
        (branch.is_empty() || recorded.revision.branch == branch)
            && (jobs.is_empty() || recorded.job.is_some_and(|job| jobs.contains(&job)))
    });
    Ok(reader)
}

/// Gives the tests' numbers, rising, and by number their positions.
fn numbered<'a>(
    reader: &mut Reader,
    ids: impl Iterator<Item = &'a str>,
) -> (Vec<u32>, std::collections::HashMap<u32, usize>) {
    let mut numbers =
        reader.names.number(&ids.map(|id| crate::store::Name { id, ..Default::default() }).collect::<Vec<_>>());
    let positions = numbers.iter().copied().zip(0..).collect();
    numbers.sort_unstable();
    (numbers, positions)
}

/// As [`scoped`], but the project must exist.
fn existing<'a>(store: &'a Store, scope: &Option<v1::Scope>) -> Result<Reader<'a>, Error> {
    let reader = scoped(store, scope, "")?;
    if reader.project.is_some() {
        return Ok(reader);
    }
    let name = project_name(scope.as_ref().map_or("", |scope| &scope.project));
    let others: Vec<String> =
        store.projects()?.into_iter().take(MOST_NAMED_PROJECTS).map(|project| project.name).collect();
    Err(Error::NotFound(match &others[..] {
        [] => "there is no history yet. `flakesift run` and `flakesift import` add to it".into(),
        _ => {
            format!("the project {name:.253?} has no history. Give one that has with --project: {}", others.join(", "))
        }
    }))
}
