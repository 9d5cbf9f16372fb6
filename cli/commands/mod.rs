pub mod classify;
pub mod replay;
pub mod run;
pub mod stored;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// One thread is plenty: the tests need the cores.
fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Ends at Ctrl-C, or when the terminal closes or the system asks the process to stop.
fn interruption() -> Result<impl Future<Output = ()>> {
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
