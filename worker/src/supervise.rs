//! Watches one test process from outside: reads its events, keeps the end of its output, and stops it if it hangs.

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result, bail};
use flakesift_core::policy::FIRST_TIMEOUT;
use futures::StreamExt;
use tokio::{
    io::AsyncWriteExt,
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::{
    bytes::BytesMut,
    codec::{Decoder, FramedRead, LinesCodec, LinesCodecError},
};

use crate::{
    event::{Event, MAX_LINE_BYTES, Parked},
    exit::Exit,
    runner::Runner,
    sandbox::{Process, RunSandbox},
    tail::Tail,
    transcript::{Phase, Termination, Transcript},
};

/// For hooks that run after the last test, such as stopping containers.
const SHORTEST_WIND_DOWN: Duration = Duration::from_secs(60);
const EXIT_GRACE: Duration = Duration::from_secs(10);
/// For a process that has said that something will keep it alive.
const LINGERING_GRACE: Duration = Duration::from_millis(500);
/// How long to go on reading once the process is gone. Only a child that escaped can keep a pipe open then.
const DRAIN: Duration = Duration::from_secs(2);

/// Lets several processes start their first test at the same moment.
#[derive(Clone)]
pub struct StartBarrier {
    all_ready: watch::Sender<()>,
    /// Dropped when this process is ready, or gone.
    not_ready: Option<watch::Receiver<()>>,
}

impl StartBarrier {
    pub fn for_processes(count: usize) -> Vec<Self> {
        let (all_ready, not_ready) = watch::channel(());
        vec![Self { all_ready, not_ready: Some(not_ready) }; count]
    }
}

/// It says when the helper's stress is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StressWhen {
    Never,
    InTests,
    /// Also while a driver's processes start.
    OnceReady,
}

pub struct Watch<'a> {
    pub runner: &'a dyn Runner,
    pub run_sandbox: &'a RunSandbox,
    /// One line, without its newline.
    pub instructions: String,
    pub test_timeout: Duration,
    /// Unset, it is generous.
    pub loading_timeout: Option<Duration>,
    pub gate: Option<StartBarrier>,
    pub stress_when: StressWhen,
    pub is_fork: bool,
}

pub enum Supervised {
    Ended(Termination),
    /// Only a fork server does this.
    Parked(Parked),
}

/// Watches until the process ends or parks. An error is a fault of ours, never a test's failure.
pub async fn supervise(
    process: &mut Process,
    mut watch: Watch<'_>,
    transcript: &mut Transcript,
) -> Result<(Supervised, Duration)> {
    let began = Instant::now();
    // What becomes of a fork is checked in a fresh process anyway.
    let kills_before = if watch.is_fork { None } else { oom_kills() };
    let (events, mut to_process) = process.channel.split();
    // The socket reports a reset if the process dies with its instructions unread. That is the end, as is a last line
    // that death cut short.
    let mut events = FramedRead::new(events, WholeLines(LinesCodec::new_with_max_length(MAX_LINE_BYTES)))
        .take_while(|line| std::future::ready(!matches!(line, Err(LinesCodecError::Io(_)))))
        .fuse();
    let mut output = Tail::default();
    let mut unsent = VecDeque::from((std::mem::take(&mut watch.instructions) + "\n").into_bytes());
    let mut since = began;
    let mut stopped_after = None;
    let limit = |transcript: &Transcript| match transcript.phase() {
        Phase::Loading => watch
            .loading_timeout
            .unwrap_or(watch.test_timeout.max(FIRST_TIMEOUT))
            .saturating_add(transcript.extra_loading),
        Phase::Testing => watch.test_timeout,
        Phase::Finishing => watch.test_timeout.max(SHORTEST_WIND_DOWN),
        Phase::Done { lingering: false } => EXIT_GRACE,
        Phase::Done { lingering: true } => LINGERING_GRACE,
    };
    let mut is_stressed = false;
    let exit = loop {
        let wants_stress = match transcript.phase() {
            Phase::Testing => watch.stress_when != StressWhen::Never,
            Phase::Loading => watch.stress_when == StressWhen::OnceReady && transcript.was_ready(),
            Phase::Finishing | Phase::Done { .. } => false,
        };
        if std::mem::replace(&mut is_stressed, wants_stress) != wants_stress {
            process.orders.stress(wants_stress).await;
        }
        let at_gate = watch.gate.as_mut().filter(|_| transcript.phase() != Phase::Loading).map(|gate| {
            gate.not_ready = None;
            gate.all_ready.clone()
        });
        let allowed = limit(transcript);
        let deadline = since.checked_add(allowed).filter(|_| stopped_after.is_none() && at_gate.is_none());
        tokio::select! {
            biased;
            Some(line) = events.next() => {
                // What a process says while it is being stopped does not undo its timeout.
                if stopped_after.is_none() {
                    match parse(line)? {
                        Event::Parked(parked) => return Ok((Supervised::Parked(parked), began.elapsed())),
                        Event::Checkpoint { changes } => {
                            let changes = [process.helper.checkpoint(&mut process.orders).await?, changes].concat();
                            transcript.hear(Event::Checkpoint { changes }, began.elapsed());
                            since = Instant::now();
                            unsent.push_back(b'\n');
                        }
                        event => since = if transcript.hear(event, began.elapsed()) { Instant::now() } else { since },
                    }
                }
            }
            access = process.accesses.next() => {
                let heard = Instant::now();
                watch.run_sandbox.hear(access).await?.into_iter().for_each(|path| transcript.stopped(None, path));
                since += heard.elapsed();
                process.accesses.go_on().await;
            }
            exit = process.helper.exit() => break exit?,
            () = async { sleep_until(deadline.unwrap_or(since)).await }, if deadline.is_some() => {
                stopped_after = Some(allowed);
                process.orders.stop().await;
            }
            written = to_process.write(unsent.make_contiguous()), if !unsent.is_empty() => {
                // A process that dies before it has read its instructions reports that by its exit.
                unsent.drain(..written.unwrap_or(unsent.len()));
            }
            Some(()) = async { at_gate?.closed().await; Some(()) } => {
                (watch.gate, since) = (None, Instant::now());
                unsent.push_back(b'\n');
            }
            () = output.read_from(&mut process.output), if !output.closed => {}
        }
    };
    let wall = began.elapsed();
    let drain = async {
        while let Some(line) = events.next().await {
            if let (Ok(event), None) = (parse(line), stopped_after) {
                transcript.hear(event, wall);
            }
        }
        output.read_to_end(&mut process.output).await;
    };
    timeout(DRAIN, drain).await.ok();

    let exit = match exit {
        Exit::Code(_) => transcript.died.take().unwrap_or(exit),
        Exit::Signal(_) | Exit::Failed(_) => exit,
    };
    let succeeded = stopped_after.is_none() && exit == Exit::Code(0);
    let (name, description) = match (stopped_after, exit) {
        (_, Exit::Failed(error)) => bail!("{error}\n{}{}", output.last_lines(), transcript.advice()),
        (None, Exit::Signal(name)) if name == "SIGKILL" && kills_before.is_some() && oom_kills() != kills_before => {
            bail!("the machine ran out of memory and killed a test process. Try fewer at once, with -j or --slots")
        }
        (Some(allowed), _) => ("Timeout".to_owned(), format!("did not end within {}", seconds(allowed))),
        (None, Exit::Signal(name)) => (name.clone(), format!("was killed by {name}")),
        (None, Exit::Code(code)) => ("Exit".to_owned(), format!("ended its process with status {code}")),
    };
    let detail = watch.runner.last_words(&output.text());
    let termination = Termination {
        timed_out: stopped_after.is_some(),
        succeeded,
        name,
        description,
        detail,
        output: output.last_lines(),
    };
    Ok((Supervised::Ended(termination), wall))
}

fn parse(line: Result<String, LinesCodecError>) -> Result<Event> {
    let event = line.map_err(anyhow::Error::from).and_then(|line| Ok(serde_json::from_str(&line)?));
    event.context("the test process sent an event that cannot be read")
}

struct WholeLines(LinesCodec);

impl Decoder for WholeLines {
    type Item = String;
    type Error = LinesCodecError;

    fn decode(&mut self, bytes: &mut BytesMut) -> Result<Option<String>, LinesCodecError> {
        self.0.decode(bytes)
    }
}

fn seconds(duration: Duration) -> String {
    format!("{} s", (duration.as_secs_f64() * 10.0).round() / 10.0)
}

/// How many processes the kernel has killed for lack of memory, where it says.
fn oom_kills() -> Option<u64> {
    let statistics = std::fs::read_to_string("/proc/vmstat").ok()?;
    statistics.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
