//! Starts a process under Landlock and the interceptor, while the helper itself stays free of both.

use std::{
    ffi::OsStr,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::{Context, Result, anyhow};
use landlock::{ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use super::{
    calls,
    interceptor::Interceptor,
    rules::{Rules, SHARED_MEMORY},
};
use crate::sandbox::config::Guard;

pub struct Guarded {
    guard: Guard,
    interceptor: Arc<Interceptor>,
}

impl Guarded {
    /// `mounts` says of each mount whether it is as the machine has it. It is empty unless the others are read-only.
    pub fn new(guard: Guard, mounts: Vec<(PathBuf, bool)>, worker: Option<UnixStream>) -> Self {
        let interceptor = Interceptor::new(Rules::new(&guard, mounts), &guard, worker);
        Self { guard, interceptor: interceptor.into() }
    }

    pub fn spawn(&self, program: &OsStr, prepare: impl FnOnce(&mut Command) + Send) -> Result<Child> {
        let Guard { methods, writable, watched_reads, traces, .. } = &self.guard;
        let (listeners, listener) = mpsc::sync_channel(1);
        let interceptor = self.interceptor.clone();
        thread::spawn(move || listener.recv().map(|listener| interceptor.serve(&listener)));
        // Both restrictions hold for one thread and what it starts.
        let start = move || {
            if methods.confines {
                confine(writable).context("cannot use Landlock")?;
            }
            if methods.intercepts {
                listeners
                    .send(calls::intercept(watched_reads.is_some(), *traces).context("cannot intercept writes")?)?;
            }
            let mut command = Command::new(program);
            prepare(&mut command);
            Ok(command.spawn()?)
        };
        thread::scope(|scope| scope.spawn(start).join()).map_err(|_| anyhow!("cannot start a thread"))?
    }

    /// No process of the run may be left.
    pub fn finish(&self) {
        self.interceptor.remove_shared_memory();
    }
}

fn confine(writable: &[PathBuf]) -> Result<()> {
    let writes = AccessFs::from_write(ABI::V3);
    let writable = writable.iter().map(PathBuf::as_path).chain([Path::new(SHARED_MEMORY)]);
    Ruleset::default()
        // The first version lets no file move between folders, which would fail many tests.
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(writes)?
        .create()?
        .add_rules(path_beneath_rules(writable, writes))?
        .add_rules(path_beneath_rules(["/dev", "/proc"], AccessFs::WriteFile | AccessFs::Truncate))?
        .restrict_self()?;
    Ok(())
}
