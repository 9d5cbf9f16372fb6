//! What the worker and its helper tell each other.

use std::{
    fs::Metadata,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use crate::conditions::Stress;
use crate::exit::Exit;
use serde::{Deserialize, Serialize};

/// The first argument of the helper. The second is a [`HelperConfig`], and the rest are the command.
pub const HELPER_FLAG: &str = "--internal-sandbox-helper";
/// Sent on the helper's standard input to stop the command. The end of that input stops everything at once.
pub const STOP: u8 = b'k';
/// These two turn a [`Stress`] on and off.
pub const STRESS: u8 = b's';
pub const EASE: u8 = b'r';
/// For an [`Inspection`]: before its first test, and again after those that it is about. The helper answers with a line
/// of JSON that has the changes.
pub const CHECKPOINT: u8 = b'c';
/// A folder with content that the first layer has while probing.
pub const PROBE_FOLDER: &str = "folder";

/// What the helper is to set up around its command. The worker passes it as JSON.
#[derive(Default, Serialize, Deserialize)]
pub struct HelperConfig {
    pub folder: PathBuf,
    pub before: String,
    pub after: String,
    pub stack_signal: Option<i32>,
    /// The command is a driver, so its children get the stack signal.
    pub is_driver: bool,
    pub namespaces: Option<Namespaces>,
    pub slot: u32,
    pub stress: Option<Stress>,
    pub inspection: Option<Inspection>,
    pub guard: Guard,
    /// It only finds out what the machine allows, and has no descriptors from the worker.
    pub is_probe: bool,
}

/// How the command is kept from writing to what is not its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Guard {
    pub methods: GuardMethods,
    /// Besides the overlays.
    pub writable: Vec<PathBuf>,
    /// It stays as it is even in a folder that is writable.
    pub project: PathBuf,
    pub watched_reads: Option<WatchedReads>,
    /// The worker is told of every file that is read, executed or looked for, wherever it is.
    pub traces: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuardMethods {
    /// The helper sees each write before it is made.
    pub intercepts: bool,
    /// Landlock, or macOS's own sandbox.
    pub confines: bool,
}

/// The worker is told of each file that is opened in `folder`.
#[derive(Clone, Serialize, Deserialize)]
pub struct WatchedReads {
    pub folder: PathBuf,
    pub except: Vec<PathBuf>,
}

impl WatchedReads {
    #[cfg(target_os = "linux")]
    pub fn covers(&self, path: &Path) -> bool {
        path.starts_with(&self.folder) && !self.except.iter().any(|folder| path.starts_with(folder))
    }
}

/// A line from the helper on its own socket. The process that it is about waits until the worker answers with a byte.
#[derive(Serialize, Deserialize)]
pub enum Access {
    StoppedWrite(String),
    Read(String),
    /// A traced process has opened it, or has only asked whether it is there.
    Input {
        path: String,
        is_opened: bool,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Inspection {
    /// Copies and stand-ins. The helper adds its overlays.
    pub folders: Vec<Layers>,
    /// Folders, inner ones first, and what the paths in them start with in a report.
    pub names: Vec<(PathBuf, PathBuf)>,
    /// flakesift's own files, which a test that clears the project's folder removes too.
    pub ours: Vec<PathBuf>,
    /// The starts of names that are not looked at.
    pub litter: Vec<String>,
    pub restore: Vec<String>,
}

/// One overlay. A copy is its own upper layer.
#[derive(Clone, Serialize, Deserialize)]
pub struct Layers {
    pub merged: PathBuf,
    pub upper: PathBuf,
    /// The real folder is last.
    pub lowers: Vec<PathBuf>,
}

impl Layers {
    /// Where the lower layers have `path`, the highest first. Nowhere if one of them hides it.
    pub fn below(&self, path: &Path) -> Vec<PathBuf> {
        let found = self
            .lowers
            .iter()
            .map(|lower| lower.join(path))
            .filter_map(|path| Some((path.symlink_metadata().ok()?, path)));
        found.take_while(|(found, _)| !is_whiteout(found)).map(|(_, path)| path).collect()
    }
}

/// An overlay marks what was removed with a device.
pub fn is_whiteout(found: &Metadata) -> bool {
    found.file_type().is_char_device()
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Namespaces {
    /// A privileged process needs no user namespace, and sees other users' files rightly only without one.
    pub user: bool,
    pub pid: bool,
    pub network: bool,
    pub mounts: Option<Mounts>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Mounts {
    /// Outer folders first.
    pub layers: Vec<Layer>,
    /// An empty folder for what the run writes.
    pub uppers: PathBuf,
    /// Mount a tmpfs there first, since the disk cannot hold an upper layer.
    pub in_memory: bool,
    /// Paths that show through the overlays as they really are.
    pub passed: Vec<PathBuf>,
    /// Every other mount is made read-only.
    pub writable: Vec<PathBuf>,
    /// The folder that has every run's upper layers.
    pub hidden: PathBuf,
    pub capture: Option<CacheCapture>,
    /// Go on past layers that do not mount, and check that the first one behaves like a file system.
    pub probing: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Layer {
    pub path: PathBuf,
    /// It is the same in all runs of a job.
    pub number: usize,
    /// Compiled files and the frozen project, which are shown on top of it, the highest first.
    pub covers: Vec<PathBuf>,
}

/// Keeps the compiled files that the run wrote, in a numbered folder for each layer.
#[derive(Clone, Serialize, Deserialize)]
pub struct CacheCapture {
    pub into: PathBuf,
    pub cache_folder: String,
}

/// Sent on the helper's standard input while a fork server is parked. The helper answers with a line of JSON:
/// null, or why that did not work.
#[derive(Clone, Copy)]
pub enum Undo {
    /// Remembers the sandbox as it is.
    Mark = b'm' as isize,
    ToMark = b'u' as isize,
    /// Forgets the latest mark, and goes back to the one before it.
    ToEarlierMark = b'e' as isize,
}

/// The helper's last line of standard output.
#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub exit: Exit,
    pub unmounted: Vec<PathBuf>,
}
