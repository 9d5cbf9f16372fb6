//! Starts a framework's process, and reads what it says line by line.

use std::{
    cell::OnceCell,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::OpenOptionsExt, process::ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{signal::Signal, stat::Mode},
};
use tempfile::TempDir;

use crate::{event::MAX_LINE_BYTES, exit::Exit, tail::Tail};

/// More than a pipe holds, so one read takes all that a process has left in it.
const CHUNK_BYTES: usize = 1 << 20;
/// Waking for every line would cost more than a quick test does. A process that writes a lot is not kept waiting.
pub(super) const PAUSE_MILLIS: u8 = 10;
const A_LOT_BYTES: usize = 32 << 10;

pub struct Ended {
    pub exit: Exit,
    /// The end of what it printed.
    pub output: String,
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    /// For a process that failed outside any test.
    pub fn explanation(&self) -> String {
        format!("its process {}.\n{}", self.exit, self.output).trim_end().to_owned()
    }
}

pub enum Line<'a> {
    /// From its standard output or error.
    Printed(&'a str),
    /// From the named pipe.
    Sent(&'a str),
}

/// Where a driver keeps the files that it gives to its children.
pub struct DriverFiles {
    scratch: PathBuf,
    folder: OnceCell<TempDir>,
}

impl DriverFiles {
    pub(super) fn new(scratch: PathBuf) -> Self {
        Self { scratch, folder: OnceCell::new() }
    }

    /// The folder that the variable names, if the sandbox has put it in the place of the user's own.
    pub fn stand_in(&self, variable: &str) -> Option<PathBuf> {
        let folder = PathBuf::from(std::env::var_os(variable)?);
        folder.starts_with(self.scratch.parent()?).then_some(folder)
    }

    /// Whether the path is of a file of the driver's own.
    pub(super) fn is_ours(&self, path: &Path) -> bool {
        self.folder.get().is_some_and(|folder| path.starts_with(folder))
    }

    /// A path at which there is nothing.
    pub fn path(&self, name: &str) -> Result<PathBuf> {
        let folder = match self.folder.get() {
            Some(folder) => folder,
            None => {
                let made = TempDir::new_in(&self.scratch)?;
                self.folder.get_or_init(|| made)
            }
        };
        let path = folder.path().join(name);
        crate::files::remove_tree(&path);
        Ok(path)
    }

    /// A file with these lines.
    pub fn file<'a>(&self, name: &str, lines: impl IntoIterator<Item = &'a str>) -> Result<PathBuf> {
        let path = self.path(name)?;
        fs::write(&path, lines.into_iter().flat_map(|line| [line, "\n"]).collect::<String>())?;
        Ok(path)
    }

    /// Runs `command`, and gives each line that it prints to `hear`.
    pub fn watch(&self, mut command: Command, mut hear: impl FnMut(&str)) -> Result<Ended> {
        command.stdin(Stdio::null());
        watch(command, None, PAUSE_MILLIS, io::stderr(), |(Line::Printed(line) | Line::Sent(line))| hear(line))
    }
}

/// What the process prints also goes to `echo`. It may write further lines to `named_pipe`, which this makes.
pub(super) fn watch(
    mut command: Command,
    named_pipe: Option<&Path>,
    pause_millis: u8,
    mut echo: impl Write,
    mut hear: impl FnMut(Line),
) -> Result<Ended> {
    let (printed, output) = io::pipe()?;
    let mut sources = vec![Source::new(printed.into())?];
    let mut _keeps_it_open = None;
    if let Some(path) = named_pipe {
        nix::unistd::mkfifo(path, Mode::S_IRWXU).context("cannot make a named pipe in the temporary folder")?;
        sources.push(Source::new(File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path)?.into())?);
        _keeps_it_open = Some(File::options().write(true).open(path)?);
    }
    let child = command.stdout(output.try_clone()?).stderr(output).spawn();
    let mut child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    // The pipes may outlive the process, if its own children keep them.
    let (gone, alive) = io::pipe()?;
    let waiter = std::thread::spawn(move || (child.wait(), drop(alive)).0);

    let (mut tail, mut chunk, mut is_gone) = (Tail::default(), Vec::new(), false);
    while !is_gone {
        let descriptors = sources.iter().map(|source| source.pipe.as_fd()).chain([gone.as_fd()]);
        let mut polled: Vec<PollFd> = descriptors.map(|pipe| PollFd::new(pipe, PollFlags::POLLIN)).collect();
        match poll(&mut polled, PollTimeout::NONE) {
            Ok(_) | Err(Errno::EINTR) => is_gone = polled.last().and_then(PollFd::any) == Some(true),
            Err(error) => return Err(error.into()),
        }
        let mut longest = 0;
        for (number, source) in sources.iter_mut().enumerate() {
            chunk.clear();
            // This ends with an error once the pipe is empty.
            (&source.pipe).take(CHUNK_BYTES as u64).read_to_end(&mut chunk).ok();
            longest = longest.max(chunk.len());
            if number == 0 {
                tail.add(&chunk);
                echo.write_all(&chunk).and_then(|()| echo.flush()).ok();
            }
            source.split(&chunk, |line| hear(if number == 0 { Line::Printed(line) } else { Line::Sent(line) }));
        }
        if longest < A_LOT_BYTES {
            poll(&mut [PollFd::new(gone.as_fd(), PollFlags::POLLIN)], pause_millis).ok();
        }
    }
    if !sources[0].partial.is_empty() {
        sources[0].split(b"\n", |line| hear(Line::Printed(line)));
    }
    let status = waiter.join().map_err(|_| anyhow!("cannot wait for a test process"))??;
    let signal = || status.signal().and_then(|number| Signal::try_from(number).ok()).map_or("a signal", Signal::as_str);
    Ok(Ended {
        exit: status.code().map_or_else(|| Exit::Signal(signal().into()), Exit::Code),
        output: tail.last_lines(),
    })
}

struct Source {
    pipe: File,
    partial: Vec<u8>,
}

impl Source {
    fn new(pipe: OwnedFd) -> Result<Self> {
        fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { pipe: pipe.into(), partial: Vec::new() })
    }

    /// A line that is too long loses its middle.
    fn split(&mut self, bytes: &[u8], mut hear: impl FnMut(&str)) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.partial.len() > MAX_LINE_BYTES {
                self.partial.drain(CHUNK_BYTES..self.partial.len() - CHUNK_BYTES);
            }
            self.partial.extend(part);
            if let Some(line) = self.partial.strip_suffix(b"\n") {
                hear(&String::from_utf8_lossy(line));
                self.partial.clear();
            }
        }
    }
}
