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
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::Exit;

/// One thread is plenty: the tests need the cores.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Ends at Ctrl-C, or when the terminal closes or the system asks the process to stop.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    let [mut interrupt, mut terminate, mut hang_up] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            // Under nohup the terminal is not ours, and its closing is no reason to stop.
            _ = hang_up.recv(), if console::user_attended_stderr() => {}
        }
    })
}

/// An [`interruption`] takes its signals for good. For a step that awaits none, this has them end the process again.
pub fn exit_at_interruption() -> Result<()> {
    let runtime = runtime()?;
    let interrupted = runtime.block_on(async { interruption() })?;
    std::thread::spawn(move || {
        runtime.block_on(interrupted);
        std::process::exit(Exit::Interrupted as i32)
    });
    Ok(())
}

/// The usual 1,024 open files are fewer than a coordinator's connections.
fn raise_file_limit() {
    const PLENTY: u64 = 1 << 16;
    if let Ok((soft @ ..PLENTY, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // It then only reaches its limit sooner.
        setrlimit(Resource::RLIMIT_NOFILE, hard.clamp(soft, PLENTY), hard).ok();
    }
}
