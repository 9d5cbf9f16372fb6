//! Ctrl-C, a closed terminal, and the system's request to stop.
//!
//! A process cannot give a signal back once it has a handler for it. So one thread receives them all, passes each on to
//! the code that awaits an [`interruption`], and ends the process if no code takes it.

use std::{
    sync::{LazyLock, Once},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{Notify, watch},
};

use crate::exit::Exit;

/// A command that has not taken a signal by then is blocked, as on a report that nothing reads.
const TIME_TO_TAKE: Duration = Duration::from_secs(3);
/// `timeout` signals both a process and its group, which is one request and not two.
const ECHO: Duration = Duration::from_millis(50);

static RECEIVED: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);
static TAKEN: Notify = Notify::const_new();

/// Ends at the next signal. Signals that come while no such future exists end the process.
pub fn interruption() -> Result<impl Future<Output = ()>> {
    static LISTENING: Once = Once::new();
    let (mut received, mut started) = (RECEIVED.subscribe(), Ok(()));
    LISTENING.call_once(|| started = listen());
    started?;
    Ok(async move {
        // The sender is never dropped.
        received.changed().await.ok();
        TAKEN.notify_waiters();
    })
}

/// As under nohup. Asking makes it so, until a handler is set.
#[expect(unsafe_code, reason = "there is no safe way to ask")]
fn ignores_hang_up() -> bool {
    use nix::sys::signal::{SigHandler, Signal, signal};
    // SAFETY: It sets no handler, and the earlier one is only compared.
    matches!(unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }, Ok(SigHandler::SigIgn))
}

fn listen() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut interrupt, mut terminate, mut hang_up) = {
        let _inside = runtime.enter();
        // With a handler for it, the programs that we start would no longer ignore it.
        let hang_up = if ignores_hang_up() { None } else { Some(signal(SignalKind::hangup())?) };
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, hang_up)
    };
    let pass_on = async move {
        let mut latest: Option<Instant> = None;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                // A terminal that we do not write to may close without harm.
                Some(()) = async { hang_up.as_mut()?.recv().await }, if console::user_attended_stderr() => {}
            }
            if latest.is_some_and(|latest| latest.elapsed() < ECHO) {
                continue;
            }
            let taken = TAKEN.notified();
            if RECEIVED.send(()).is_err() || tokio::time::timeout(TIME_TO_TAKE, taken).await.is_err() {
                std::process::exit(Exit::Interrupted.status().into());
            }
            latest = Some(Instant::now());
        }
    };
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(pass_on))?;
    Ok(())
}
