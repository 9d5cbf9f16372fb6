pub mod classify;
pub mod cluster;
pub mod completions;
pub mod coordinator;
pub mod follow;
pub mod heal;
pub mod replay;
pub mod run;
pub mod stored;
pub mod submit;
pub mod ui;
pub mod worker;

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// One thread is plenty: the tests need the cores.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// The usual 1,024 open files are fewer than a coordinator's connections.
fn raise_file_limit() {
    const PLENTY: u64 = 1 << 16;
    if let Ok((soft @ ..PLENTY, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // It then only reaches its limit sooner.
        setrlimit(Resource::RLIMIT_NOFILE, hard.clamp(soft, PLENTY), hard).ok();
    }
}
