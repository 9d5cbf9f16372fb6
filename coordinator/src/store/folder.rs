//! The files beside the database: the format's version, and a lock for its coordinator and each job that is running.

use std::{
    fmt::Display,
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use super::{JobId, StoreError};

/// Covers the database's tables and everything in them. It is a file of its own so that a newer store can be refused
/// without opening, and so perhaps changing, its database.
const FORMAT: u32 = 4;
pub(super) const FORMAT_FILE: &str = "format";

const OWNER: &str = "coordinator";

#[derive(Clone)]
pub(super) struct Folder(PathBuf);

/// The right to run a job, or to coordinate. The system releases it if its process dies.
pub struct Claim(#[expect(dead_code, reason = "it holds the lock")] File);

impl Folder {
    pub fn open(path: &Path, create: bool) -> Result<Self, StoreError> {
        let folder = Self(std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
        match folder.format()? {
            Some(_) => {}
            None if create => folder.create().map_err(|error| folder.unusable(&error))?,
            None => return Err(StoreError::Missing(folder.0)),
        }
        Ok(Self(fs::canonicalize(path).map_err(|error| folder.unusable(&error))?))
    }

    fn create(&self) -> io::Result<()> {
        // A job's variables and files may be secret.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        // A folder that has other files is the user's, and git should go on seeing those.
        if self.0.ends_with(".flakesift") || fs::read_dir(&self.0)?.next().is_none() {
            fs::write(self.0.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }

    /// Nothing until the store's database has been made.
    fn format(&self) -> Result<Option<u32>, StoreError> {
        match fs::read_to_string(self.0.join(FORMAT_FILE)).map(|text| text.trim().parse()) {
            Ok(Ok(format @ 1..=FORMAT)) => Ok(Some(format)),
            Ok(Ok(newer)) if newer > FORMAT => Err(StoreError::Newer(self.0.clone(), newer)),
            Ok(_) => Err(StoreError::Damaged(self.0.clone(), "its format file has no version".into())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(self.unusable(&error)),
        }
    }

    pub fn is_up_to_date(&self) -> Result<bool, StoreError> {
        Ok(self.format()? == Some(FORMAT))
    }

    /// Waits until no other process is making or upgrading the store, or sending its changes to webhooks.
    pub fn wait_for_turn(&self) -> Result<Claim, StoreError> {
        let lock = || {
            let folder = File::open(&self.0)?;
            // A file system that cannot lock a folder is left to the database's own lock.
            folder.lock().ok();
            io::Result::Ok(Claim(folder))
        };
        lock().map_err(|error| self.unusable(&error))
    }

    /// Waits until no other process is opening the database. A store without a format is covered by the other lock.
    pub fn wait_to_open(&self) -> Option<Claim> {
        File::open(self.0.join(FORMAT_FILE)).ok().filter(|format| format.lock().is_ok()).map(Claim)
    }

    pub fn write_format(&self) -> Result<(), StoreError> {
        let write = || {
            let unfinished = self.0.join(format!("{FORMAT_FILE}.{}", std::process::id()));
            let mut file = File::create(&unfinished)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
            fs::rename(unfinished, self.0.join(FORMAT_FILE))
        };
        write().map_err(|error| self.unusable(&error))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("store.redb")
    }

    pub fn locks(&self) -> PathBuf {
        self.0.join("locks")
    }

    pub fn claim(&self, job: JobId) -> Result<Claim, StoreError> {
        let claim = self.lock(&self.lock_of(job), |holder| StoreError::JobBusy(job, holder))?;
        // There is seldom one, and it was meant for an earlier holder.
        fs::remove_file(self.cancellation_of(job)).ok();
        Ok(claim)
    }

    pub fn ask_to_cancel(&self, job: JobId) -> Result<(), StoreError> {
        fs::write(self.cancellation_of(job), "").map_err(|error| self.unusable(&error))
    }

    /// While this file exists, the job's holder is asked to cancel it.
    pub fn cancellation_of(&self, job: JobId) -> PathBuf {
        self.locks().join(format!("{job}-cancel"))
    }

    pub fn own(&self) -> Result<Claim, StoreError> {
        self.lock(&self.0.join(OWNER), |holder| {
            StoreError::Busy(self.0.clone(), format!("the coordinator in {holder}"))
        })
    }

    fn lock(&self, path: &Path, taken_by: impl FnOnce(String) -> StoreError) -> Result<Claim, StoreError> {
        let claim = || {
            fs::create_dir_all(self.locks())?;
            let mut file = File::options().create(true).truncate(false).write(true).open(path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                locked => locked?,
            }
            file.set_len(0)?;
            write!(file, "process {}", std::process::id())?;
            io::Result::Ok(Some(Claim(file)))
        };
        claim().map_err(|error| self.unusable(&error))?.ok_or_else(|| taken_by(holder(path).unwrap_or_default()))
    }

    pub fn is_claimed(&self, job: JobId) -> bool {
        holder(&self.lock_of(job)).is_some()
    }

    pub fn busy(&self) -> StoreError {
        let mut locks = fs::read_dir(self.locks()).into_iter().flatten().flatten();
        let holder =
            locks.find_map(|lock| Some(format!("job {} in {}", lock.file_name().display(), holder(&lock.path())?)));
        StoreError::Busy(self.0.clone(), holder.unwrap_or_else(|| "another flakesift command".into()))
    }

    pub fn unusable(&self, cause: &impl Display) -> StoreError {
        StoreError::Unusable(self.0.clone(), cause.to_string())
    }

    fn lock_of(&self, job: JobId) -> PathBuf {
        self.locks().join(job.to_string())
    }
}

fn holder(lock: &Path) -> Option<String> {
    let is_held = matches!(File::open(lock).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
    is_held.then(|| fs::read_to_string(lock).unwrap_or_default())
}
