//! Transactions on the redb file.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::{ConcurrencyMode, ReadTransaction, ReadableDatabase, WriteTransaction};

use super::{Fallible, StoreError, folder::Folder};

const CACHE_BYTES: usize = 16 << 20;

pub(super) struct Database {
    folder: Folder,
    /// Closed after a failed write, since redb refuses everything from then on. A disk that was full may not stay so.
    open: Mutex<Option<Arc<redb::Database>>>,
}

impl Database {
    pub fn new(folder: Folder) -> Self {
        Self { folder, open: Mutex::default() }
    }

    pub fn read<T>(&self, look: impl FnOnce(&ReadTransaction) -> Fallible<T>) -> Result<T, StoreError> {
        let database = self.opened()?;
        let read = || look(&database.begin_read()?);
        read().map_err(|error| self.folder.unusable(&error))
    }

    pub fn write<T>(&self, change: impl FnOnce(&WriteTransaction) -> Fallible<T>) -> Result<T, StoreError> {
        let database = self.opened()?;
        let write = || -> Fallible<T> {
            let write = database.begin_write()?;
            let changed = change(&write)?;
            write.commit()?;
            Ok(changed)
        };
        write().map_err(|error| {
            self.lock().take();
            self.folder.unusable(&error)
        })
    }

    fn opened(&self) -> Result<Arc<redb::Database>, StoreError> {
        let mut kept = self.lock();
        if let Some(database) = &*kept {
            return Ok(database.clone());
        }
        let open = |mode| {
            redb::Database::builder()
                .set_cache_size(CACHE_BYTES)
                .set_concurrency_mode(mode)
                .create(self.folder.database())
        };
        // Some file systems lack the locks that sharing needs.
        match open(ConcurrencyMode::MultiWriter).or_else(|_| open(ConcurrencyMode::ExclusiveWriter)) {
            Ok(database) => Ok(kept.insert(database.into()).clone()),
            Err(redb::DatabaseError::DatabaseAlreadyOpen) => Err(self.folder.busy()),
            Err(error) => Err(self.folder.unusable(&error)),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<redb::Database>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
