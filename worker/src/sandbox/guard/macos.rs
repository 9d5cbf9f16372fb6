//! Starts a process under macOS's own sandbox.

use std::{
    ffi::{OsStr, OsString},
    os::unix::net::UnixStream,
    path::PathBuf,
    process::{Child, Command},
};

use anyhow::Result;

use crate::sandbox::config::Guard;

pub struct Guarded(Guard);

impl Guarded {
    pub fn new(guard: Guard, _mounts: Vec<(PathBuf, bool)>, _worker: Option<UnixStream>) -> Self {
        Self(guard)
    }

    pub fn spawn(&self, program: &OsStr, prepare: impl FnOnce(&mut Command) + Send) -> Result<Child> {
        let mut command =
            Command::new(if self.0.methods.confines { "/usr/bin/sandbox-exec".as_ref() } else { program });
        if self.0.methods.confines {
            let mut profile =
                String::from(r#"(version 1)(allow default)(deny file-write*)(allow file-write* (subpath "/dev")"#);
            // As parameters, the paths need no escaping.
            for (number, path) in self.0.writable.iter().enumerate() {
                profile += &format!(r#" (subpath (param "P{number}"))"#);
                let mut parameter = OsString::from(format!("P{number}="));
                parameter.push(path);
                command.arg("-D").arg(parameter);
            }
            command.arg("-p").arg(profile + ")").arg(program);
        }
        prepare(&mut command);
        Ok(command.spawn()?)
    }

    pub fn finish(&self) {}
}
