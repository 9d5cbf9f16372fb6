//! The helper's way into namespaces of its own, with overlays on the folders that a run must not change.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    libc,
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
    sys::{
        prctl,
        signal::Signal,
        socket::{AddressFamily, SockFlag, SockType, socket},
        wait::waitpid,
    },
    unistd::{ForkResult, fork, getegid, geteuid},
};
use walkdir::WalkDir;

use super::{
    config::{CacheCapture, Layer, Layers, Mounts, Namespaces, PROBE_FOLDER},
    passthrough,
};
use crate::files::create_like;

/// A path that still leads to the same place after something is mounted over it.
struct Handle(File);

impl Handle {
    fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).custom_flags(libc::O_PATH).open(path);
        Ok(Self(file.with_context(|| format!("cannot open {}", path.display()))?))
    }

    /// It also needs no escaping in a mount option.
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

struct Overlay {
    path: PathBuf,
    number: usize,
    lowers: Vec<Handle>,
    upper: Handle,
    work: Handle,
}

#[derive(Default)]
pub(super) struct MountedNamespace {
    overlays: Vec<Overlay>,
    capture: Option<(Handle, String)>,
    unmounted: Vec<PathBuf>,
    /// Each mount, and whether it is as the machine has it.
    pub mounts: Vec<(PathBuf, bool)>,
}

/// With a PID namespace, this returns in a child that is its first process. The parent waits for it and exits.
pub(super) fn enter(wanted: &Namespaces) -> Result<MountedNamespace> {
    let (user, group) = (geteuid(), getegid());
    let mut flags = CloneFlags::CLONE_NEWNS;
    flags.set(CloneFlags::CLONE_NEWUSER, wanted.user);
    flags.set(CloneFlags::CLONE_NEWPID, wanted.pid);
    flags.set(CloneFlags::CLONE_NEWNET, wanted.network);
    unshare(flags).context("this machine does not allow new namespaces")?;
    if wanted.user {
        let maps = [
            ("setgroups", "deny".to_owned()),
            ("uid_map", format!("{user} {user} 1")),
            ("gid_map", format!("{group} {group} 1")),
        ];
        for (file, text) in maps {
            fs::write(Path::new("/proc/self").join(file), text).context("this machine restricts user namespaces")?;
        }
    }
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .context("this machine does not allow mounts in a namespace")?;
    if wanted.network {
        raise_loopback().context("cannot make a private loopback")?;
    }
    let inside = wanted.mounts.as_ref().map(|mounts| mount_all(mounts, wanted.user)).transpose()?;
    if wanted.pid {
        become_init()?;
    }
    Ok(inside.unwrap_or_default())
}

fn mount_all(mounts: &Mounts, in_user_namespace: bool) -> Result<MountedNamespace> {
    if mounts.in_memory {
        mount_tmpfs(&mounts.uppers)?;
    }
    // Everything is opened first, since each mount can hide the paths of the next.
    let overlays =
        mounts.layers.iter().map(|layer| Overlay::prepare(layer, &mounts.uppers.join(layer.number.to_string())));
    let mut inside = MountedNamespace { overlays: overlays.collect::<Result<_>>()?, ..MountedNamespace::default() };
    let passed: Vec<_> = mounts.passed.iter().filter_map(|path| Some((path, Handle::open(path).ok()?))).collect();
    if let Some(CacheCapture { into, cache_folder }) = &mounts.capture {
        fs::create_dir(into)?;
        // A mount of its own stays writable, since it is about to be hidden.
        mount(Some(into), into, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        inside.capture = Some((Handle::open(into)?, cache_folder.clone()));
    }

    let bind = |(path, real): &(&PathBuf, Handle)| {
        // A socket can vanish at any moment, and then there is nothing to pass through.
        mount(Some(&real.path()), *path, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>).ok();
    };
    for (layer, overlay) in mounts.layers.iter().zip(&inside.overlays) {
        // A mount that holds a layer must be back in place before that layer is.
        passed.iter().filter(|(path, _)| layer.path.starts_with(path) && layer.path != **path).for_each(bind);
        match overlay.mount(in_user_namespace) {
            Err(_) if mounts.probing && layer.path != mounts.layers[0].path => {
                inside.unmounted.push(layer.path.clone())
            }
            mounted => mounted?,
        }
        if mounts.probing && layer.path == mounts.layers[0].path {
            check_whiteouts(&layer.path.join(PROBE_FOLDER)).context("overlays do not work properly on this machine")?;
        }
    }
    let holds_a_layer =
        |path: &Path| mounts.layers.iter().any(|layer| layer.path.starts_with(path) && layer.path != path);
    passed.iter().filter(|(path, _)| !holds_a_layer(path)).for_each(bind);
    mount_tmpfs(&mounts.hidden)?;
    let is_own = |path: &Path| {
        let writable = mounts.writable.iter().map(PathBuf::as_path).chain(["/proc", "/dev/pts"].map(Path::new));
        mounts.layers.iter().any(|layer| layer.path == path) || { writable }.any(|place| path.starts_with(place))
    };
    for (path, options) in passthrough::mount_table() {
        let is_left = is_own(&path) || options.split(',').any(|option| option == "ro");
        if is_left || make_read_only(&path, &options)? {
            inside.mounts.push((path, is_left));
        }
    }
    ensure!(!inside.mounts.is_empty(), "this machine does not list its mounts in /proc");
    Ok(inside)
}

/// Says whether a path leads to that mount at all.
fn make_read_only(path: &Path, options: &str) -> Result<bool> {
    // In a user namespace, these cannot be dropped.
    let kept = [("nosuid", MsFlags::MS_NOSUID), ("nodev", MsFlags::MS_NODEV), ("noexec", MsFlags::MS_NOEXEC)];
    let kept = kept.into_iter().filter(|(name, _)| options.split(',').any(|option| option == *name));
    let flags = kept.fold(MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY, |all, (_, flag)| all | flag);
    match mount(None::<&str>, path, None::<&str>, flags, None::<&str>) {
        Ok(()) => Ok(true),
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::EINVAL | Errno::ESTALE | Errno::ENOTCONN) => {
            Ok(false)
        }
        Err(error) => Err(error).with_context(|| format!("{} cannot be made read-only", path.display())),
    }
}

fn mount_tmpfs(path: &Path) -> Result<()> {
    mount(Some("flakesift"), path, Some("tmpfs"), MsFlags::empty(), Some("mode=700")).context("cannot mount a tmpfs")
}

/// An upper layer without extended attributes mounts, and then cannot replace a folder.
fn check_whiteouts(folder: &Path) -> Result<()> {
    fs::remove_dir_all(folder)?;
    fs::create_dir(folder)?;
    ensure!(fs::read_dir(folder)?.next().is_none(), "a removed file came back");
    Ok(())
}

impl Overlay {
    fn prepare(layer: &Layer, scratch: &Path) -> Result<Self> {
        let (upper, work) = (scratch.join("upper"), scratch.join("work"));
        fs::create_dir_all(&work)?;
        create_like(&layer.path, &upper)?;
        let lowers =
            layer.covers.iter().chain([&layer.path]).map(|lower| Handle::open(lower)).collect::<Result<_>>()?;
        Ok(Self {
            path: layer.path.clone(),
            number: layer.number,
            lowers,
            upper: Handle::open(&upper)?,
            work: Handle::open(&work)?,
        })
    }

    fn mount(&self, in_user_namespace: bool) -> Result<()> {
        let target = &self.path;
        let text = |handle: &Handle| handle.path().display().to_string();
        let lowers = self.lowers.iter().map(text).collect::<Vec<_>>().join(":");
        // Redirects let a test rename an existing folder, but only the privileged may have them.
        let attributes = if in_user_namespace { "userxattr" } else { "redirect_dir=on,index=off" };
        let options = format!(
            "lowerdir={lowers},upperdir={},workdir={},volatile,{attributes}",
            text(&self.upper),
            text(&self.work)
        );
        mount(Some("flakesift"), target, Some("overlay"), MsFlags::empty(), Some(&*options))
            .with_context(|| format!("an overlay cannot be mounted on {}", target.display()))
    }

    /// Copies the run's compiled forms of files that it did not change.
    fn capture(&self, into: &Path, cache_folder: &str) -> Result<()> {
        let (upper, Some(real)) = (self.upper.path(), self.lowers.last().map(Handle::path)) else { return Ok(()) };
        let folders =
            WalkDir::new(&upper).min_depth(1).into_iter().flatten().filter(|entry| entry.file_type().is_dir());
        for cache in folders.filter(|entry| entry.file_name() == cache_folder) {
            let relative = cache.path().strip_prefix(&upper)?;
            let parent = relative.parent().unwrap_or(relative);
            let is_compiled = |file: &fs::DirEntry| {
                let name = file.file_name();
                let has_stem =
                    |entry: fs::DirEntry| Path::new(&entry.file_name()).file_prefix() == Path::new(&name).file_prefix();
                let rewritten = fs::read_dir(upper.join(parent)).into_iter().flatten().flatten().any(has_stem);
                file.file_type().is_ok_and(|kind| kind.is_file()) && !rewritten
            };
            if !real.join(parent).is_dir() {
                continue;
            }
            // A folder's mode comes from the highest layer that has it.
            for folder in parent.ancestors().collect::<Vec<_>>().into_iter().rev() {
                create_like(&real.join(folder), &into.join(folder))?;
            }
            create_like(cache.path(), &into.join(relative))?;
            for file in fs::read_dir(cache.path())?.flatten().filter(is_compiled) {
                fs::copy(file.path(), into.join(relative).join(file.file_name()))?;
            }
        }
        Ok(())
    }
}

impl MountedNamespace {
    /// The paths in these work for as long as this lives.
    pub fn layers(&self) -> Vec<Layers> {
        let layers = |overlay: &Overlay| Layers {
            merged: overlay.path.clone(),
            upper: overlay.upper.path(),
            lowers: overlay.lowers.iter().map(Handle::path).collect(),
        };
        self.overlays.iter().map(layers).collect()
    }

    /// Gives the layers that did not mount.
    pub fn leave(self) -> Vec<PathBuf> {
        if let Some((into, cache_folder)) = &self.capture {
            for overlay in &self.overlays {
                let into = into.path().join(overlay.number.to_string());
                // Later runs are only slower without it.
                if overlay.capture(&into, cache_folder).is_err() {
                    fs::remove_dir_all(into).ok();
                }
            }
        }
        self.unmounted
    }
}

#[expect(unsafe_code, reason = "only a forked child keeps the capabilities that mounting /proc needs")]
fn become_init() -> Result<()> {
    let outer_pid = std::process::id();
    // SAFETY: the helper has started no thread yet.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        while waitpid(child, None) == Err(Errno::EINTR) {}
        std::process::exit(0);
    }
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>).context("cannot mount /proc")?;
    // Otherwise every test process would have the same id, and names made from it would collide across runs.
    fs::write("/proc/sys/kernel/ns_last_pid", outer_pid.to_string()).ok();
    Ok(())
}

#[expect(unsafe_code, reason = "bringing an interface up takes an ioctl")]
fn raise_loopback() -> Result<()> {
    let control = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    let ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags } };
    // SAFETY: the request is a whole `ifreq` that outlives the call, and the kernel reads only its name and flags.
    Errno::result(unsafe { libc::ioctl(control.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    Ok(())
}
