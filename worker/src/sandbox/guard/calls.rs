//! The system calls that can change or read a file, and the seccomp filter that hands them to the interceptor.

use std::{
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
};

use nix::{
    errno::Errno,
    libc::{self, c_long, seccomp_data, sock_filter},
};

use super::calls::{Links::*, Name::*, Use::*};

/// Where a call has the name of a file. Each number is that of an argument.
#[derive(Clone, Copy)]
pub enum Name {
    Path(usize),
    /// A folder's descriptor, and then a path.
    At(usize),
    Descriptor,
    /// The address of a Unix socket.
    Address,
}

/// What the call does with that file.
#[derive(Clone, Copy)]
pub enum Use {
    Open {
        flags: usize,
    },
    /// The flags are the start of a structure.
    OpenHow,
    /// As opening it to be created or emptied.
    Rewrite,
    Create,
    Remove,
    Replace,
    /// Its size, mode, owner, times or attributes.
    Change(Links),
    Execute,
    /// Asks whether it is there.
    Look,
    /// Gives it a second name.
    Link,
    /// Asks whether it may be written.
    Ask {
        mode: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Links {
    Follow,
    Keep,
    ByFlags(usize),
}

/// These are newer than libc's lists, and have the same numbers on every processor.
const FCHMODAT2: c_long = 452;
const SETXATTRAT: c_long = 463;
const REMOVEXATTRAT: c_long = 466;

type Call = (c_long, &'static [(Name, Use)]);

const CALLS: &[Call] = &[
    (libc::SYS_openat, &[(At(0), Open { flags: 2 })]),
    (libc::SYS_openat2, &[(At(0), OpenHow)]),
    (libc::SYS_execve, &[(Path(0), Execute)]),
    (libc::SYS_execveat, &[(At(0), Execute)]),
    (libc::SYS_newfstatat, &[(At(0), Look)]),
    (libc::SYS_statx, &[(At(0), Look)]),
    (libc::SYS_mkdirat, &[(At(0), Create)]),
    (libc::SYS_mknodat, &[(At(0), Create)]),
    (libc::SYS_symlinkat, &[(At(1), Create)]),
    (libc::SYS_linkat, &[(At(2), Create), (At(0), Link)]),
    (libc::SYS_bind, &[(Address, Create)]),
    (libc::SYS_unlinkat, &[(At(0), Remove)]),
    (RENAMEAT, &[(At(0), Remove), (At(2), Replace)]),
    (libc::SYS_renameat2, &[(At(0), Remove), (At(2), Replace)]),
    (libc::SYS_truncate, &[(Path(0), Change(Follow))]),
    (libc::SYS_fchmod, &[(Descriptor, Change(Follow))]),
    (libc::SYS_fchmodat, &[(At(0), Change(Follow))]),
    (FCHMODAT2, &[(At(0), Change(ByFlags(3)))]),
    (libc::SYS_fchown, &[(Descriptor, Change(Follow))]),
    (libc::SYS_fchownat, &[(At(0), Change(ByFlags(4)))]),
    (libc::SYS_utimensat, &[(At(0), Change(ByFlags(3)))]),
    (libc::SYS_setxattr, &[(Path(0), Change(Follow))]),
    (libc::SYS_lsetxattr, &[(Path(0), Change(Keep))]),
    (libc::SYS_fsetxattr, &[(Descriptor, Change(Follow))]),
    (SETXATTRAT, &[(At(0), Change(ByFlags(2)))]),
    (libc::SYS_removexattr, &[(Path(0), Change(Follow))]),
    (libc::SYS_lremovexattr, &[(Path(0), Change(Keep))]),
    (libc::SYS_fremovexattr, &[(Descriptor, Change(Follow))]),
    (REMOVEXATTRAT, &[(At(0), Change(ByFlags(2)))]),
    (libc::SYS_faccessat, &[(At(0), Ask { mode: 2 })]),
    (libc::SYS_faccessat2, &[(At(0), Ask { mode: 2 })]),
];

#[cfg(target_arch = "x86_64")]
const OLDER_CALLS: &[Call] = &[
    (libc::SYS_open, &[(Path(0), Open { flags: 1 })]),
    (libc::SYS_stat, &[(Path(0), Look)]),
    (libc::SYS_lstat, &[(Path(0), Look)]),
    (libc::SYS_creat, &[(Path(0), Rewrite)]),
    (libc::SYS_mkdir, &[(Path(0), Create)]),
    (libc::SYS_mknod, &[(Path(0), Create)]),
    (libc::SYS_symlink, &[(Path(1), Create)]),
    (libc::SYS_link, &[(Path(1), Create), (Path(0), Link)]),
    (libc::SYS_unlink, &[(Path(0), Remove)]),
    (libc::SYS_rmdir, &[(Path(0), Remove)]),
    (libc::SYS_rename, &[(Path(0), Remove), (Path(1), Replace)]),
    (libc::SYS_chmod, &[(Path(0), Change(Follow))]),
    (libc::SYS_chown, &[(Path(0), Change(Follow))]),
    (libc::SYS_lchown, &[(Path(0), Change(Keep))]),
    (libc::SYS_utime, &[(Path(0), Change(Follow))]),
    (libc::SYS_utimes, &[(Path(0), Change(Follow))]),
    (libc::SYS_futimesat, &[(At(0), Change(Follow))]),
    (libc::SYS_access, &[(Path(0), Ask { mode: 1 })]),
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_CALLS: &[Call] = &[];

const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
/// The kernel's name for this processor. On others, the filter hands over nothing.
const ARCHITECTURE: u32 = match (cfg!(target_arch = "x86_64"), cfg!(target_arch = "aarch64")) {
    (true, _) => 0xC000_003E,
    (_, true) => 0xC000_00B7,
    _ => 0,
};

pub const WRITING_FLAGS: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// The files that the call with this number uses.
pub fn uses_of(number: c_long) -> &'static [(Name, Use)] {
    CALLS.iter().chain(OLDER_CALLS).find(|call| call.0 == number).map_or(&[], |call| call.1)
}

fn filter(with_reads: bool, traces: bool) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jf: usize| sock_filter { code: code as u16, jt: 0, jf: jf as u8, k };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
    let allow = step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0);
    let only_if =
        |test: u32, value: u32, then: &[sock_filter]| [&[step(libc::BPF_JMP | test, value, then.len())], then].concat();
    let hand_over = [step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0)];
    let if_any_flag = |argument: usize, flags: i32| {
        let test = only_if(libc::BPF_JSET, flags as u32, &hand_over);
        [&[load(offset_of!(seccomp_data, args) + 8 * argument)], &test[..], &[allow]].concat()
    };
    let of_call = |&(number, uses): &Call| {
        let then = match uses[0].1 {
            Execute | Look if !traces => vec![allow],
            Open { flags } if !with_reads && !traces => if_any_flag(flags, WRITING_FLAGS),
            Ask { mode } if !traces => if_any_flag(mode, libc::W_OK),
            _ => hand_over.into(),
        };
        only_if(libc::BPF_JEQ, number as u32, &then)
    };
    let calls = CALLS.iter().chain(OLDER_CALLS).flat_map(of_call);
    let calls: Vec<_> = [load(offset_of!(seccomp_data, nr))].into_iter().chain(calls).collect();
    [&[load(offset_of!(seccomp_data, arch))], &only_if(libc::BPF_JEQ, ARCHITECTURE, &calls)[..], &[allow]].concat()
}

/// From now on, such calls of this thread and its children wait for an answer on the descriptor that this gives.
#[expect(unsafe_code, reason = "no library call installs a filter that has a listener")]
pub fn intercept(with_reads: bool, traces: bool) -> nix::Result<OwnedFd> {
    let mut steps = filter(with_reads, traces);
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let install = |more: libc::c_ulong| {
        // Without the second flag, some kernels slow the processor's speculation down for the tests.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW | more;
        // SAFETY: the program and its steps outlive the call, which only reads them.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
        })
    };
    // From Linux 5.19, a signal does not interrupt a call that is being looked at.
    let install_best = || install(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(0));
    let listener = install_best().or_else(|_| nix::sys::prctl::set_no_new_privs().and_then(|()| install_best()))?;
    // SAFETY: the kernel has just opened it for this call.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
}
