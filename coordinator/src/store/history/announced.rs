//! What each webhook has been told of a project's tests.

use std::collections::BTreeMap;

use flakesift_core::history::phase::Phase;
use redb::ReadableTable;

use super::{ANNOUNCED, records::hash};
use crate::store::{Claim, Store, StoreError};

/// By id: a test's phase, and how many changes of it were sent.
pub(crate) type Announced = BTreeMap<String, (Phase, u32)>;

impl Store {
    /// Only a hash of `webhook` is stored, since its address may be a secret.
    pub(crate) fn announced(&self, project: &str, webhook: &str) -> Result<Announced, StoreError> {
        self.database.read(|read| {
            let table = read.open_table(ANNOUNCED)?;
            let bytes = table.get(hash(&[project.as_bytes(), webhook.as_bytes()]))?;
            Ok(bytes.map(|bytes| serde_json::from_slice(bytes.value())).transpose()?.unwrap_or_default())
        })
    }

    pub(crate) fn set_announced(&self, project: &str, webhook: &str, tests: &Announced) -> Result<(), StoreError> {
        self.database.write(|write| {
            let key = hash(&[project.as_bytes(), webhook.as_bytes()]);
            Ok(write.open_table(ANNOUNCED)?.insert(key, &*serde_json::to_vec(tests)?).map(drop)?)
        })
    }

    /// Two commands that end together must not both send a change.
    pub(crate) fn wait_to_announce(&self) -> Result<Claim, StoreError> {
        self.folder.wait_for_turn()
    }
}
