//! Answers the calls that the seccomp filter holds back, and tells the worker of those that it stops.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::FileExt, net::UnixStream},
    },
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use nix::{
    errno::Errno,
    libc::{self, seccomp_notif, seccomp_notif_resp},
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use serde_json::json;

use super::{
    calls::{self, Links, Name, Use, WRITING_FLAGS},
    resolve::resolve,
    rules::{Decision, Operation, Rules},
};
use crate::{
    files::remove_tree,
    sandbox::config::{Access, Guard, WatchedReads},
};

/// Has the kernel switch straight between a call and its answer, from Linux 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub struct Interceptor {
    rules: Mutex<Rules>,
    watched_reads: Option<WatchedReads>,
    traces: bool,
    worker: Option<Mutex<UnixStream>>,
}

impl Interceptor {
    pub fn new(rules: Rules, guard: &Guard, worker: Option<UnixStream>) -> Self {
        let (watched_reads, traces) = (guard.watched_reads.clone(), guard.traces);
        Self { rules: rules.into(), watched_reads, traces, worker: worker.map(Mutex::new) }
    }

    /// Goes on until no process has the filter.
    #[expect(unsafe_code, reason = "a listener is read and answered by ioctl")]
    pub fn serve(&self, listener: &OwnedFd) {
        // SAFETY: it takes no pointer, and an older kernel only refuses it.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        loop {
            let mut polled = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
            poll(&mut polled, PollTimeout::NONE).ok();
            if polled[0].revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)) {
                return;
            }
            // SAFETY: it holds only numbers, and the kernel wants them zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the kernel fills in just that structure. It fails if the process has died meanwhile.
            if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
                continue;
            }
            let mut answer = seccomp_notif_resp { id: call.id, val: 0, error: 0, flags: 0 };
            match self.decide(&call) {
                None => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
                Some(result) => answer.error = result.map_or_else(|errno| -(errno as i32), |()| 0),
            }
            // SAFETY: the kernel only reads that structure.
            unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut answer) };
        }
    }

    /// Nothing leaves the call to the kernel, which is also what becomes of one that cannot be read.
    fn decide(&self, call: &seccomp_notif) -> Option<Result<(), Errno>> {
        let caller = Caller::of(call)?;
        calls::uses_of(call.data.nr.into()).iter().find_map(|&(name, usage)| {
            let (operation, follows_last) = caller.operation(usage)?;
            let given = caller.path(name)?;
            if matches!(operation, Operation::Ask { mode } if mode & libc::W_OK == 0) {
                self.report(&Access::Input { path: given.to_string_lossy().into_owned(), is_opened: false });
                return None;
            }
            let path = resolve(&given, follows_last, &caller.folder);
            let reads = matches!(operation, Operation::Open { flags } if flags & (libc::O_WRONLY | libc::O_TRUNC) == 0);
            if reads && self.traces {
                // A link may lead elsewhere later, so it is an input too.
                let link = path.as_ref().is_none_or(|path| *path != given && given.iter().all(|part| part != ".."));
                let inputs = path.iter().chain(link.then_some(&given));
                inputs.for_each(|input| {
                    self.report(&Access::Input { path: input.to_string_lossy().into_owned(), is_opened: true })
                });
            }
            let path = path?;
            if reads && self.watched_reads.as_ref().is_some_and(|watched| watched.covers(&path)) {
                self.report(&Access::Read(path.to_string_lossy().into_owned()));
            }
            if matches!(operation, Operation::Open { flags } if flags & WRITING_FLAGS == 0) {
                return None;
            }
            let decision = self.rules.lock().unwrap_or_else(PoisonError::into_inner).rule(operation, &path);
            match decision {
                Decision::Allow => None,
                _ if !caller.sees_our_files() => None,
                Decision::Answer(Err(Errno::EEXIST)) if matches!(name, Name::Address) => Some(Err(Errno::EADDRINUSE)),
                Decision::Answer(result) => Some(result),
                Decision::Stop => {
                    self.report(&Access::StoppedWrite(path.to_string_lossy().into_owned()));
                    Some(Err(Errno::EROFS))
                }
            }
        })
    }

    /// Waits for the worker, which then knows which test it was, and may end the run before that test sees an error.
    fn report(&self, access: &Access) {
        if let Some(mut worker) = self.worker.as_ref().and_then(|worker| worker.lock().ok()) {
            worker.write_all(format!("{}\n", json!(access)).as_bytes()).and_then(|()| worker.read_exact(&mut [0])).ok();
        }
    }

    pub fn remove_shared_memory(&self) {
        self.rules
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .shared_memory
            .drain()
            .for_each(|entry| remove_tree(&entry));
    }
}

/// The thread that made a call.
struct Caller {
    /// In /proc.
    folder: PathBuf,
    memory: File,
    arguments: [u64; 6],
}

impl Caller {
    fn of(call: &seccomp_notif) -> Option<Self> {
        let folder = PathBuf::from(format!("/proc/{}", call.pid));
        Some(Self { memory: File::open(folder.join("mem")).ok()?, folder, arguments: call.data.args })
    }

    /// A test may make a sandbox of its own, in which paths mean something else.
    fn sees_our_files(&self) -> bool {
        let is_same = |link: &&str| {
            fs::read_link(self.folder.join(link)).ok() == fs::read_link(Path::new("/proc/self").join(link)).ok()
        };
        ["ns/mnt", "root"].iter().all(is_same)
    }

    /// Also says whether a link at the end of the path is followed.
    fn operation(&self, usage: Use) -> Option<(Operation, bool)> {
        let number = |argument: usize| self.arguments[argument] as i32;
        let open = |flags: i32| {
            let is_exclusive = flags & (libc::O_CREAT | libc::O_EXCL) == libc::O_CREAT | libc::O_EXCL;
            (Operation::Open { flags }, flags & libc::O_NOFOLLOW == 0 && !is_exclusive)
        };
        Some(match usage {
            Use::Open { flags } => open(number(flags)),
            Use::OpenHow => open(i32::from_le_bytes(*self.bytes(2, 4)?.first_chunk()?)),
            Use::Rewrite => open(libc::O_WRONLY | libc::O_CREAT),
            Use::Execute => open(libc::O_RDONLY),
            Use::Look => (Operation::Ask { mode: libc::F_OK }, true),
            Use::Create => (Operation::Create, false),
            Use::Remove => (Operation::Remove, false),
            Use::Replace => (Operation::Replace, false),
            Use::Link => (Operation::Link, false),
            Use::Ask { mode } => (Operation::Ask { mode: number(mode) }, true),
            Use::Change(Links::Follow) => (Operation::Change, true),
            Use::Change(Links::Keep) => (Operation::Change, false),
            Use::Change(Links::ByFlags(flags)) => (Operation::Change, number(flags) & libc::AT_SYMLINK_NOFOLLOW == 0),
        })
    }

    /// It is absolute, and may have links in it.
    fn path(&self, name: Name) -> Option<PathBuf> {
        let longest = libc::PATH_MAX as usize;
        let (descriptor, bytes) = match name {
            Name::Path(at) => (libc::AT_FDCWD, self.bytes(at, longest)?),
            Name::At(at) => (self.arguments[at] as i32, self.bytes(at + 1, longest).unwrap_or_default()),
            Name::Descriptor => (self.arguments[0] as i32, Vec::new()),
            Name::Address => {
                let address = self.bytes(1, (self.arguments[2] as usize).min(longest))?;
                let path = address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes())?;
                // An abstract address is no file.
                (libc::AT_FDCWD, path.first().filter(|&&first| first != 0).map(|_| path.to_owned())?)
            }
        };
        let path = Path::new(OsStr::from_bytes(bytes.split(|&byte| byte == 0).next()?));
        if path.is_absolute() {
            return Some(path.to_owned());
        }
        let start = match descriptor {
            libc::AT_FDCWD if path.as_os_str().is_empty() => return None,
            libc::AT_FDCWD => "cwd".to_owned(),
            descriptor => format!("fd/{descriptor}"),
        };
        Some(fs::read_link(self.folder.join(start)).ok().filter(|start| start.is_absolute())?.join(path))
    }

    /// As many as there are of `most` bytes at the address in an argument.
    fn bytes(&self, argument: usize, most: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most];
        let length = self.memory.read_at(&mut bytes, self.arguments[argument]).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }
}
