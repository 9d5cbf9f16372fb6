//! Who owns a project's tests, by the latest CODEOWNERS file of its main branch that a job or an import came with.

use flakesift_core::{
    locating::TestFiles,
    report::{Kind, TestReport, is_owned_by},
};
use flakesift_proto::{compress, decompress, v1};
use flakesift_reports::code_owners::CodeOwners;
use redb::{ReadableTable, WriteTransaction};

use super::{OWNERS, key};
use crate::store::Fallible;

#[derive(Default)]
pub(crate) struct Owners {
    rules: CodeOwners,
    folder: String,
    files: TestFiles,
}

impl From<v1::CodeOwners> for Owners {
    fn from(v1::CodeOwners { text, gitlab, folder, files, .. }: v1::CodeOwners) -> Self {
        Self { rules: CodeOwners::parse(&text, gitlab), folder, files: files.into_iter().collect() }
    }
}

impl Owners {
    /// A test whose file is not known goes to whoever owns the project's folder.
    fn of(&self, id: &str) -> Vec<String> {
        self.rules.of(&format!("{}{}", self.folder, self.files.file_of(id).unwrap_or("?".into())))
    }

    /// The test's owners, and the further ones of the tests that are blamed. A state-setter does nothing wrong.
    pub fn of_finding(&self, id: &str, kind: Option<Kind>, blamed: &[String]) -> (Vec<String>, Vec<String>) {
        let (owners, mut others) = (self.of(id), Vec::new());
        for owner in blamed.iter().filter(|_| kind != Some(Kind::Brittle)).flat_map(|id| self.of(id)) {
            others.extend((!owners.contains(&owner) && !others.contains(&owner)).then_some(owner));
        }
        (owners, others)
    }

    pub fn has(&self, owner: &str) -> bool {
        is_owned_by(owner, &self.rules.all(), &[])
    }

    pub fn add_to(&self, test: &mut TestReport) {
        (test.owners, test.culprit_owners) = self.of_finding(&test.id, test.kind, test.blamed_tests());
    }
}

pub(super) fn read(table: &impl ReadableTable<u128, &'static [u8]>, project: u32) -> Fallible<Option<v1::CodeOwners>> {
    Ok(table.get(key(project, 0, 0))?.map(|bytes| decompress(bytes.value())).transpose()?)
}

fn replaces(given: &v1::CodeOwners, stored: &v1::CodeOwners) -> bool {
    let is_older = given.commit_unix_millis.zip(stored.commit_unix_millis).is_some_and(|(own, other)| own < other);
    match (given.is_of_side_branch, stored.is_of_side_branch) {
        (true, false) => stored.text.is_empty(),
        (false, true) => true,
        _ => !is_older,
    }
}

/// Keeps the stored file if that is the better one.
pub(super) fn offer(write: &WriteTransaction, project: u32, given: &v1::CodeOwners) -> Fallible<()> {
    let mut table = write.open_table(OWNERS)?;
    if read(&table, project)?.is_none_or(|stored| replaces(given, &stored)) {
        table.insert(key(project, 0, 0), &*compress(given)?)?;
    }
    Ok(())
}
