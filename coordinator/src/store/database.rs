//! Transactions on the redb file.

use std::{
    io::ErrorKind,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use redb::{
    CompactionError, CompactionMode, ConcurrencyMode, DatabaseError, ReadTransaction, ReadableDatabase, StorageError,
    WriteTransaction,
};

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

    /// Gives free pages back to the disk, unless a transaction is open. Others wait meanwhile.
    pub fn compact(&self) -> Result<bool, StoreError> {
        self.opened()?;
        let mut kept = self.lock();
        match kept.as_mut().and_then(Arc::get_mut).map(|database| database.compact(CompactionMode::default())) {
            None | Some(Err(CompactionError::TransactionInProgress)) => Ok(false),
            Some(Ok(_)) => Ok(true),
            Some(Err(error)) => {
                kept.take();
                Err(self.folder.unusable(&error))
            }
        }
    }

    /// Reads while no other process has the file open, so that `look` may replace it.
    pub fn read_alone<T>(&self, look: impl FnOnce(&ReadTransaction) -> Fallible<T>) -> Result<T, StoreError> {
        self.lock().take();
        let database = builder(ConcurrencyMode::ExclusiveWriter).open(self.folder.database());
        let database = database.map_err(|error| self.explain(error))?;
        let read = || look(&database.begin_read()?);
        read().map_err(|error| self.folder.unusable(&error))
    }

    /// Makes the file of a new store.
    pub fn create(&self) -> Result<(), StoreError> {
        let created = in_either_mode(|builder| builder.create(self.folder.database()));
        *self.lock() = Some(created.map_err(|error| self.explain(error))?.into());
        Ok(())
    }

    /// Makes a database at `path` with one transaction.
    pub fn write_new(path: &Path, fill: impl FnOnce(&WriteTransaction) -> Fallible<()>) -> Fallible<()> {
        let database = builder(ConcurrencyMode::ExclusiveWriter).create(path)?;
        let write = database.begin_write()?;
        fill(&write)?;
        Ok(write.commit()?)
    }

    fn opened(&self) -> Result<Arc<redb::Database>, StoreError> {
        let mut kept = self.lock();
        if let Some(database) = &*kept {
            return Ok(database.clone());
        }
        let path = self.folder.database();
        // The check below shuts other processes out for a moment, so they take turns.
        let _turn = self.folder.wait_to_open();
        // redb trusts its file, and panics on a damaged one. So the checksums are verified first, without a write.
        let verify = |mode| builder(mode).set_check_integrity_on_open(true).open_read_only(&path).map(drop);
        let verified = match verify(ConcurrencyMode::ExclusiveWriter) {
            // This covers only the tables, but whoever has it open has verified the rest.
            Err(DatabaseError::DatabaseAlreadyOpen) => verify(ConcurrencyMode::MultiWriter),
            alone => alone,
        };
        let needs_repair = match verified {
            Ok(()) => false,
            // A process was killed while it had the file open.
            Err(DatabaseError::RepairAborted) => true,
            Err(error) => return Err(self.explain(error)),
        };
        let database = in_either_mode(|builder| builder.set_check_integrity_on_open(needs_repair).open(&path));
        Ok(kept.insert(database.map_err(|error| self.explain(error))?.into()).clone())
    }

    fn explain(&self, error: DatabaseError) -> StoreError {
        let damage = match &error {
            DatabaseError::DatabaseAlreadyOpen => return self.folder.busy(),
            DatabaseError::Storage(StorageError::Corrupted(_)) => "store.redb does not match its checksums",
            DatabaseError::Storage(StorageError::Io(error)) => match error.kind() {
                ErrorKind::NotFound => "store.redb is missing",
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => "store.redb is empty, cut short or overwritten",
                _ => return self.folder.unusable(error),
            },
            _ => return self.folder.unusable(&error),
        };
        StoreError::Damaged(self.folder.path().to_owned(), damage.into())
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<redb::Database>>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn builder(mode: ConcurrencyMode) -> redb::Builder {
    let mut builder = redb::Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_concurrency_mode(mode);
    builder
}

/// Some file systems lack the locks that sharing needs.
fn in_either_mode<T>(open: impl Fn(&mut redb::Builder) -> Result<T, DatabaseError>) -> Result<T, DatabaseError> {
    match open(&mut builder(ConcurrencyMode::MultiWriter)) {
        Err(error @ (DatabaseError::RepairAborted | DatabaseError::Storage(StorageError::Corrupted(_)))) => Err(error),
        shared => shared.or_else(|_| open(&mut builder(ConcurrencyMode::ExclusiveWriter))),
    }
}
