//! The process between the worker and a test process. It builds the sandbox, and outlives everything in it.
//!
//! It is this same executable, started again, because only a process with one thread can enter a user namespace.
//! It ends the run when its standard input closes, so not even `kill -9` of the worker leaves a test running, or skips
//! the `--after-run` command.

use std::{
    ffi::OsString,
    io::{Read, Write},
    os::{
        fd::{AsFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::Stdio,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicI32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sys::{
        signal::{Signal, kill, killpg},
        wait::{WaitStatus, waitpid},
    },
    unistd::{Pid, geteuid},
};
use serde_json::json;

use super::{
    changes::Inspector,
    config::{Answer, CHECKPOINT, EASE, Guard, HELPER_FLAG, HelperConfig, STRESS, Undo},
    guard::Guarded,
    process::{ACCESSES_FD, LEASE_FD, PRESENCE_FD},
    stress::{self, Switch},
    undo::Marks,
};
use crate::exit::Exit;

/// Time for a hung process to print its stack.
const LAST_WORDS: Duration = Duration::from_millis(150);
const LONGEST_CLEAN_UP: Duration = Duration::from_secs(600);

/// The command that is running, which also leads a process group.
static RUNNING: AtomicI32 = AtomicI32::new(0);
/// The worker's timeouts are for the tests, so the `--after-run` command has its own.
static IS_CLEANING_UP: AtomicBool = AtomicBool::new(false);
/// The worker wants nothing more of the run. It is locked while a command starts.
static IS_ABANDONED: Mutex<bool> = Mutex::new(false);
/// A guarded process cannot gain privileges, so a hook that names one of these goes unguarded.
const PRIVILEGED: [&str; 4] = ["doas", "pkexec", "su", "sudo"];

/// If this process was started as a helper, does that job and exits.
pub fn run_if_asked() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_none_or(|flag| flag != HELPER_FLAG) {
        return;
    }
    let config = arguments.next().unwrap_or_default();
    let answer = serde_json::from_slice(config.as_encoded_bytes())
        .map_err(Into::into)
        .and_then(|config| help(&config, arguments.collect()));
    let answer =
        answer.unwrap_or_else(|error| Answer { exit: Exit::Failed(format!("{error:#}")), unmounted: Vec::new() });
    // The worker may be gone.
    writeln!(std::io::stdout(), "{}", json!(answer)).ok();
    std::process::exit(0);
}

fn help(config: &HelperConfig, command: Vec<OsString>) -> Result<Answer> {
    let [_lease, accesses, _presence] = [LEASE_FD, ACCESSES_FD, PRESENCE_FD]
        .map(|descriptor| (!config.is_probe).then(|| inherited(descriptor)).flatten());
    #[cfg(target_os = "linux")]
    let mut inside = {
        nix::sys::prctl::set_child_subreaper(true)?;
        config.namespaces.as_ref().map(super::namespaces::enter).transpose()?.unwrap_or_default()
    };
    let stack_signal = config.stack_signal.and_then(|signal| Signal::try_from(signal).ok());
    #[cfg(target_os = "linux")]
    let (layers, mounts) = (inside.layers(), std::mem::take(&mut inside.mounts));
    #[cfg(not(target_os = "linux"))]
    let (layers, mounts) = (Vec::new(), Vec::new());
    let guarded = Guarded::new(config.guard.clone(), mounts, accesses.map(Into::into));
    let inspector = config.inspection.clone().map(|inspection| Inspector::new(inspection, layers.clone()));
    let (is_driver, switch) = (config.is_driver, Switch::default());
    let supervisor =
        Supervisor { stack_signal, is_driver, marks: Marks::of(layers), inspector, switch: switch.clone() };
    std::thread::spawn(move || supervisor.obey_worker());
    if let Some(stress) = config.stress {
        stress::prepare(stress, config.slot, &switch, signal_group).context("cannot slow the run down")?;
    }
    let exit = if command.is_empty() { Ok(Exit::Code(0)) } else { run_with_hooks(config, &guarded, &command) };
    end_descendants();
    guarded.finish();
    #[cfg(target_os = "linux")]
    let unmounted = inside.leave();
    #[cfg(not(target_os = "linux"))]
    let unmounted = Vec::new();
    Ok(Answer { exit: exit?, unmounted })
}

/// Children do not get it.
#[expect(unsafe_code, reason = "the descriptor is inherited, so nothing owns it")]
fn inherited(descriptor: i32) -> Option<OwnedFd> {
    // SAFETY: this only sets a flag, and fails harmlessly if the descriptor is not open.
    let is_open = unsafe { nix::libc::fcntl(descriptor, nix::libc::F_SETFD, nix::libc::FD_CLOEXEC) } == 0;
    // SAFETY: it is open, and this process has not opened any itself yet.
    is_open.then(|| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn run_with_hooks(config: &HelperConfig, guarded: &Guarded, command: &[OsString]) -> Result<Exit> {
    let output = || std::io::stderr().as_fd().try_clone_to_owned();
    let exit = run_hook("--before-run", &config.before, &config.folder, guarded, output()?)
        .and_then(|()| run(command, &config.folder, guarded, output()?));
    signal_group(Signal::SIGKILL);
    let cleaned = if config.after.is_empty() { Ok(()) } else { clean_up(config, guarded) };
    exit.and_then(|exit| cleaned.map(|()| exit))
}

fn clean_up(config: &HelperConfig, guarded: &Guarded) -> Result<()> {
    IS_CLEANING_UP.store(true, Ordering::SeqCst);
    std::thread::spawn(|| {
        std::thread::sleep(LONGEST_CLEAN_UP);
        signal_group(Signal::SIGKILL);
    });
    // The worker may stop reading at any time, which must not kill the command.
    let (mut printed, output) = std::io::pipe()?;
    let relay = std::thread::spawn(move || {
        std::io::copy(&mut printed, &mut std::io::stderr())
            .or_else(|_| std::io::copy(&mut printed, &mut std::io::sink()))
    });
    let began = Instant::now();
    let cleaned = run_hook("--after-run", &config.after, &config.folder, guarded, output.into());
    ensure!(began.elapsed() < LONGEST_CLEAN_UP, "the --after-run command did not end within ten minutes");
    if cleaned.is_err() && cfg!(target_os = "linux") {
        end_descendants();
        relay.join().ok();
    }
    cleaned
}

fn run_hook(flag: &str, script: &str, folder: &Path, guarded: &Guarded, output: OwnedFd) -> Result<()> {
    if !script.is_empty() {
        let is_privileged = script
            .split(|letter: char| !(letter.is_alphanumeric() || "-_.".contains(letter)))
            .any(|word| PRIVILEGED.contains(&word));
        let unguarded =
            (is_privileged && !geteuid().is_root()).then(|| Guarded::new(Guard::default(), Vec::new(), None));
        let command = ["/bin/sh", "-c", script].map(OsString::from);
        let exit = run(&command, folder, unguarded.as_ref().unwrap_or(guarded), output)?;
        ensure!(exit == Exit::Code(0), "the {flag} command {exit}");
    }
    Ok(())
}

fn run(command: &[OsString], folder: &Path, guarded: &Guarded, output: OwnedFd) -> Result<Exit> {
    let is_abandoned = IS_ABANDONED.lock().unwrap_or_else(PoisonError::into_inner);
    ensure!(!*is_abandoned || IS_CLEANING_UP.load(Ordering::SeqCst), "the run was given up");
    let errors = output.try_clone()?;
    let started = guarded.spawn(&command[0], |process| {
        process
            .args(&command[1..])
            .current_dir(folder)
            .stdin(Stdio::null())
            .stdout(output)
            .stderr(errors)
            .process_group(0);
    });
    let pid = started.with_context(|| format!("cannot start {}", command[0].display()))?.id() as i32;
    RUNNING.store(pid, Ordering::SeqCst);
    drop(is_abandoned);
    // Orphans come to this process, and are reaped on the way.
    loop {
        match waitpid(None, None) {
            Ok(WaitStatus::Exited(ended, code)) if ended.as_raw() == pid => return Ok(Exit::Code(code)),
            Ok(WaitStatus::Signaled(ended, signal, _)) if ended.as_raw() == pid => {
                return Ok(Exit::Signal(signal.as_str().into()));
            }
            // A real-time signal, which nix has no name for.
            Err(Errno::EINVAL) if kill(Pid::from_raw(pid), None).is_err() => {
                return Ok(Exit::Signal("a signal".into()));
            }
            Ok(_) | Err(Errno::EINTR | Errno::EINVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

struct Supervisor {
    stack_signal: Option<Signal>,
    is_driver: bool,
    marks: Marks,
    inspector: Option<Inspector>,
    switch: Switch,
}

impl Supervisor {
    fn obey_worker(mut self) {
        let answer = |answer: serde_json::Value| drop(writeln!(std::io::stdout(), "{answer}"));
        for order in std::io::stdin().lock().bytes().map_while(Result::ok) {
            match [Undo::Mark, Undo::ToMark, Undo::ToEarlierMark].into_iter().find(|&undo| undo as u8 == order) {
                Some(undo) => answer(json!(self.marks.obey(undo).err().map(|error| format!("{error:#}")))),
                None if order == CHECKPOINT => {
                    answer(json!(self.inspector.as_mut().map(Inspector::checkpoint).unwrap_or_default()))
                }
                None if order == STRESS || order == EASE => self.switch.set(order == STRESS),
                None => self.stop_command(),
            }
        }
        let mut is_abandoned = IS_ABANDONED.lock().unwrap_or_else(PoisonError::into_inner);
        *is_abandoned = true;
        self.switch.set(false);
        if !IS_CLEANING_UP.load(Ordering::SeqCst) {
            signal_group(Signal::SIGKILL);
            // It may have left its group.
            Some(RUNNING.load(Ordering::SeqCst))
                .filter(|&pid| pid > 0)
                .map(|pid| kill(Pid::from_raw(pid), Signal::SIGKILL));
        }
    }

    fn stop_command(&self) {
        self.switch.set(false);
        let running = RUNNING.load(Ordering::SeqCst);
        if IS_CLEANING_UP.load(Ordering::SeqCst) {
            return;
        }
        let hung = if self.is_driver { children_of(running) } else { vec![Pid::from_raw(running)] };
        if running > 0 && self.stack_signal.is_some_and(|signal| hung.iter().any(|&pid| kill(pid, signal).is_ok())) {
            std::thread::sleep(LAST_WORDS);
        }
        // By now the --after-run command may be running instead.
        if RUNNING.load(Ordering::SeqCst) == running {
            signal_group(Signal::SIGKILL);
        }
    }
}

fn signal_group(signal: Signal) {
    let leader = RUNNING.load(Ordering::SeqCst);
    if leader > 0 {
        // The group may be empty.
        killpg(Pid::from_raw(leader), signal).ok();
    }
}

/// Each child that dies hands its own children to this process, whatever session they are in.
fn end_descendants() {
    signal_group(Signal::SIGKILL);
    RUNNING.store(0, Ordering::SeqCst);
    while waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD) {
        let children = children_of(std::process::id() as i32);
        if children.is_empty() {
            return;
        }
        for child in children {
            kill(child, Signal::SIGKILL).ok();
            waitpid(child, None).ok();
        }
    }
}

fn children_of(parent: i32) -> Vec<Pid> {
    let parent = parent.to_string();
    let is_child = |pid: &i32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The state and the parent follow the name, which may itself hold spaces and brackets.
        status.rsplit_once(')').and_then(|(_, rest)| rest.split_whitespace().nth(1)) == Some(&parent)
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).map(Pid::from_raw).collect()
}
