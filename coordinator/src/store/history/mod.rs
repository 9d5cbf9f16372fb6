//! Each project's history. It outlives the jobs that it came from.
//!
//! A project's tests have numbers, and are kept in blocks of [`BLOCK`]. A recording has one value for each block that
//! it touches, so one test's history is one range of keys, and a pass is one bit.

mod announced;
mod contents;
mod failed_runs;
mod forgetting;
mod merging;
mod name_block;
mod names;
mod owners;
mod reading;
mod records;
mod snapshot_histories;
mod writing;

use std::ops::RangeInclusive;

use flakesift_core::history::stability::Criteria;
use flakesift_proto::v1;
use prost::Message;
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use self::records::ProjectRecord;
use crate::store::{ByPart, Fallible, Store, StoreError};

pub(crate) use self::{
    failed_runs::FailedRun,
    names::{Name, Names},
    owners::Owners,
    reading::{Reader, Recorded},
    writing::{Import, ReportKey},
};
pub(super) use self::{forgetting::remove_recordings, merging::merge, writing::record_job};

/// By [`key`], with only the project.
const PROJECTS: ByPart = TableDefinition::new("projects");
/// By project and block.
const NAMES: ByPart = TableDefinition::new("test names");
/// By project and recording.
const RECORDINGS: ByPart = TableDefinition::new("recordings");
/// By project, block and recording.
const OUTCOMES: ByPart = TableDefinition::new("outcomes");
/// By their hash.
const FAILURES: ByPart = TableDefinition::new("failures");
/// Where each job and report is recorded, by a hash of what identifies it.
const SOURCES: ByPart = TableDefinition::new("sources");
/// A browser test's snapshots, and what they show, by project and test. Released stores fix the table's name.
const SNAPSHOT_HISTORIES: ByPart = TableDefinition::new("albums");
const LOCATORS: ByPart = TableDefinition::new("locators");
/// The pages of those snapshots by their hash, and how many snapshot histories have each.
const PAGES: ByPart = TableDefinition::new("pages");
pub(super) const PAGE_USES: ByPart = TableDefinition::new("page uses");
/// By project and recording.
const FAILED_RUNS: ByPart = TableDefinition::new("failed runs");
/// By project.
const OWNERS: ByPart = TableDefinition::new("owners");
/// By a hash of the project's name and the webhook.
const ANNOUNCED: ByPart = TableDefinition::new("announced");
pub(super) const TABLES: [ByPart; 13] = [
    PROJECTS,
    NAMES,
    RECORDINGS,
    OUTCOMES,
    FAILURES,
    SOURCES,
    SNAPSHOT_HISTORIES,
    LOCATORS,
    PAGES,
    PAGE_USES,
    FAILED_RUNS,
    OWNERS,
    ANNOUNCED,
];

const BLOCK: u32 = 256;

fn key(project: u32, block: u32, recording: u64) -> u128 {
    u128::from(project) << 96 | u128::from(block) << 64 | u128::from(recording)
}

fn keys_of(project: u32) -> RangeInclusive<u128> {
    key(project, 0, 0)..=key(project, u32::MAX, u64::MAX)
}

/// With their numbers.
fn projects(table: &impl ReadableTable<u128, &'static [u8]>) -> Fallible<Vec<(u32, ProjectRecord)>> {
    let mut projects = Vec::new();
    for entry in table.iter()? {
        let (key, bytes) = entry?;
        projects.push(((key.value() >> 96) as u32, ProjectRecord::decode(bytes.value())?));
    }
    Ok(projects)
}

/// Makes the project if it is new, and gives its number.
fn update_project(
    write: &WriteTransaction,
    name: &str,
    change: impl FnOnce(&mut ProjectRecord),
) -> Fallible<(u32, ProjectRecord)> {
    let mut table = write.open_table(PROJECTS)?;
    let all = projects(&table)?;
    let new = (all.len() as u32, ProjectRecord { name: name.to_owned(), ..ProjectRecord::default() });
    let (number, mut project) = all.into_iter().find(|(_, project)| project.name == name).unwrap_or(new);
    change(&mut project);
    project.edition += 1;
    table.insert(key(number, 0, 0), &*project.encode_to_vec())?;
    Ok((number, project))
}

impl Store {
    /// Oldest first.
    pub fn projects(&self) -> Result<Vec<v1::Project>, StoreError> {
        let all = self.database.read(|read| projects(&read.open_table(PROJECTS)?))?;
        Ok(all.iter().map(|(_, project)| project.describe(project.criteria())).collect())
    }

    /// Differs after every change to the project or its history.
    pub(crate) fn edition(&self, name: &str) -> Result<u64, StoreError> {
        let all = self.database.read(|read| projects(&read.open_table(PROJECTS)?))?;
        Ok(all.iter().find(|(_, project)| project.name == name).map_or(0, |(_, project)| project.edition))
    }

    /// The values must have passed [`Criteria::with`].
    pub(crate) fn change_settings(
        &self,
        name: &str,
        criteria: v1::StabilityCriteria,
        auto_heal: Option<bool>,
    ) -> Result<v1::Project, StoreError> {
        let change = |project: &mut ProjectRecord| {
            project.auto_heal = auto_heal.or(project.auto_heal);
            project.window = criteria.window.or(project.window);
            project.threshold = criteria.threshold.or(project.threshold);
        };
        let (_, project) = self.database.write(|write| update_project(write, name, change))?;
        Ok(project.describe(project.criteria()))
    }
}

impl ProjectRecord {
    pub fn criteria(&self) -> Criteria {
        Criteria::default().with(self.window, self.threshold).unwrap_or_default()
    }

    pub fn describe(&self, Criteria { window, threshold }: Criteria) -> v1::Project {
        v1::Project {
            name: self.name.clone(),
            url: self.url.clone(),
            stability_window: window,
            stability_threshold: threshold,
            auto_heal: self.auto_heal != Some(false),
        }
    }
}
