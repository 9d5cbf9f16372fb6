//! A worker's cache: the blobs of snapshots, and for each snapshot a folder in which the job's setup has run.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use flakesift_client::Backoff;
use flakesift_proto::v1::{Digest, Execution};
use flakesift_snapshot::{Blobs, Limits, Manifest, Receiver, digest_of};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use crate::{error::TaskError, runners::NEWLY_BUILT, sandbox};

/// In a workspace once its setup has succeeded. It holds the workspace's size, and its time is that of the last use.
const READY: &str = "ready";
const BLOBS_AT_ONCE: usize = 10_000;
const MOST_WORKERS_IN_A_FOLDER: u32 = 1000;

pub(crate) trait Download {
    /// Says whether all came. If the connection broke, some may have.
    fn download(&self, digests: Vec<Digest>, receiver: Receiver) -> impl Future<Output = Result<bool>> + Send;
}

/// Held by whoever prepares or uses a workspace, and locked while it is being prepared.
type Use = tokio::sync::Mutex<()>;

/// A snapshot goes in, and a folder that is ready for runs comes out. A folder that is in use is never evicted.
pub struct Workspaces {
    folder: PathBuf,
    capacity: u64,
    blobs: Arc<Blobs>,
    in_use: Mutex<HashMap<String, Weak<Use>>>,
    /// One snapshot at a time, so that none evicts another's blobs before they are unpacked.
    unpacking: tokio::sync::Mutex<()>,
    _ownership: File,
}

/// It is not evicted while this lives.
pub(crate) struct Workspace {
    pub project: PathBuf,
    folder: PathBuf,
    _use: Arc<Use>,
}

impl Workspace {
    /// For what runners build, so that later jobs on the snapshot find it.
    pub fn builds(&self) -> PathBuf {
        self.folder.join("built")
    }

    /// Counts what has been built since it was last measured.
    pub fn measure_again(&self) {
        let folder = self.folder.clone();
        if fs::remove_file(self.builds().join(NEWLY_BUILT)).is_ok() {
            spawn_blocking(move || mark_ready(&folder));
        }
    }
}

fn mark_ready(folder: &Path) -> std::io::Result<()> {
    let bytes =
        WalkDir::new(folder).into_iter().flatten().filter_map(|entry| Some(entry.metadata().ok()?.blocks() * 512));
    fs::write(folder.join(READY), bytes.sum::<u64>().to_string())
}

impl Workspaces {
    /// Takes the first numbered folder in `work_dir` that no other worker has. A third of `capacity` is for blobs.
    pub fn open(work_dir: &Path, capacity: u64) -> Result<Self> {
        for number in 0..MOST_WORKERS_IN_A_FOLDER {
            let own = work_dir.join(number.to_string());
            fs::DirBuilder::new().recursive(true).mode(0o700).create(own.join("workspaces"))?;
            let ownership = File::create(own.join("lock"))?;
            if ownership.try_lock().is_ok() {
                return Ok(Self {
                    folder: fs::canonicalize(own.join("workspaces"))?,
                    capacity: capacity - capacity / 3,
                    blobs: Blobs::open(&own.join("blobs"), capacity / 3, Duration::ZERO)?.into(),
                    in_use: Mutex::default(),
                    unpacking: tokio::sync::Mutex::default(),
                    _ownership: ownership,
                });
            }
        }
        anyhow::bail!("its file system has no locks")
    }

    pub(crate) async fn prepare(
        self: Arc<Self>,
        snapshot: &Digest,
        execution: &Execution,
        source: &impl Download,
    ) -> Result<Workspace, TaskError> {
        let name = Path::new(&execution.project_dir).file_name().unwrap_or("project".as_ref());
        // What a setup wrote may not have reached the disk before the machine went down.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let identity = format!("{:?}", (&snapshot.sha256, name, &execution.setup, &execution.env, boot));
        let key = format!("{:.20}", digest_of(identity.as_bytes()).sha256);
        let (folder, in_use) = (self.folder.join(&key), self.claim(key));
        let project = folder.join("p").join(name);
        let _preparing = in_use.lock().await;
        if File::open(folder.join(READY)).and_then(|ready| ready.set_modified(SystemTime::now())).is_err() {
            let unpacked = self.clone().unpack(snapshot, source, folder.clone(), project.clone()).await;
            unpacked.context("cannot get the project's files").map_err(TaskError::Fault)?;
            if !execution.setup.is_empty() {
                tracing::info!(project = %project.display(), "running the setup");
                sandbox::run_setup(execution, &project).await?;
            }
            let folder = folder.clone();
            let finish = move || mark_ready(&folder).map(|()| self.evict(0));
            let finished = spawn_blocking(finish).await.map_err(|error| TaskError::Fault(error.into()))?;
            finished.map_err(|error| TaskError::Fault(error.into()))?;
        }
        Ok(Workspace { project, folder, _use: in_use.clone() })
    }

    fn claim(&self, key: String) -> Arc<Use> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, users| users.strong_count() > 0);
        let claim = in_use.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        in_use.insert(key, Arc::downgrade(&claim));
        claim
    }

    async fn unpack(
        self: Arc<Self>,
        snapshot: &Digest,
        source: &impl Download,
        folder: PathBuf,
        project: PathBuf,
    ) -> Result<()> {
        let this = self.clone();
        let _turn = this.unpacking.lock().await;
        self.fetch(vec![snapshot.clone()], source).await?;
        let (blobs, snapshot) = (self.blobs.clone(), snapshot.clone());
        let manifest = spawn_blocking(move || Manifest::read(&blobs, &snapshot, Limits::WIDEST)).await??;
        self.fetch(manifest.files().cloned().collect(), source).await?;
        let unpack = move || {
            discard(&folder);
            self.evict(manifest.bytes());
            fs::create_dir_all(&project)?;
            Ok(manifest.unpack(&self.blobs, &project)?)
        };
        spawn_blocking(unpack).await?
    }

    async fn fetch(&self, wanted: Vec<Digest>, source: &impl Download) -> Result<()> {
        let wanted: Arc<HashSet<Digest>> = Arc::new(wanted.into_iter().collect());
        let mut backoff = Backoff::endless();
        'again: loop {
            let (blobs, all) = (self.blobs.clone(), wanted.clone());
            let missing: Vec<Digest> =
                spawn_blocking(move || all.iter().filter(|digest| blobs.find(digest).is_err()).cloned().collect())
                    .await?;
            for digests in missing.chunks(BLOBS_AT_ONCE) {
                let all = wanted.clone();
                let pinned = Box::new(move || all.iter().map(|digest| digest.sha256.clone()).collect());
                if !source
                    .download(digests.to_vec(), Receiver { blobs: self.blobs.clone(), largest_blob: u64::MAX, pinned })
                    .await?
                {
                    backoff.wait().await;
                    continue 'again;
                }
            }
            return Ok(());
        }
    }

    /// Removes unfinished workspaces, and those used longest ago until `needed` bytes fit. One that is in use stays.
    fn evict(&self, needed: u64) {
        let describe = |entry: fs::DirEntry| {
            let ready = entry.path().join(READY);
            let size = fs::read_to_string(&ready).ok().and_then(|size| size.parse::<u64>().ok());
            (ready.metadata().and_then(|found| found.modified()).ok(), size, entry.file_name())
        };
        let mut workspaces: Vec<_> = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(describe).collect();
        workspaces.sort();
        let mut used = workspaces.iter().filter_map(|(_, size, _)| *size).fold(needed, u64::saturating_add);
        for (_, size, key) in workspaces {
            let claim = self.claim(key.to_string_lossy().into_owned());
            if (size.is_none() || used > self.capacity)
                && Arc::strong_count(&claim) == 1
                && let Ok(_removing) = claim.try_lock()
            {
                discard(&self.folder.join(key));
                used -= size.unwrap_or(0);
            }
        }
    }
}

fn discard(workspace: &Path) {
    // First, so that what is left after a crash is not taken for whole.
    fs::remove_file(workspace.join(READY)).ok();
    crate::files::remove_tree(workspace);
}
