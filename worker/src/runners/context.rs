//! What a runner has to work with while it finds its toolchain and builds the tests.

use std::{
    ffi::OsString,
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_proto::v1::Execution;
use flakesift_snapshot::digest_of;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use crate::{
    files::remove_tree,
    sandbox::{Scratch, run_unconfined},
    toolchain::Variables,
};

/// A file among the builds, from when one starts until their size has been counted.
pub const NEWLY_BUILT: &str = "new";

/// The job's settings, the project and a scratch folder, from which a runner is opened.
pub struct BuildContext<'a> {
    pub execution: &'a Execution,
    pub project: &'a Path,
    pub variables: Variables,
    scratch: &'a Scratch,
    builds: Option<PathBuf>,
    abandoned: CancellationToken,
}

/// A command of a build tool.
#[derive(Default)]
pub struct Build<'a> {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Takes its standard output.
    pub output_file: Option<&'a Path>,
}

impl<'a> BuildContext<'a> {
    /// It must be used on a blocking thread of the runtime.
    pub fn new(
        execution: &'a Execution,
        project: &'a Path,
        scratch: &'a Scratch,
        builds: Option<PathBuf>,
        abandoned: CancellationToken,
    ) -> Self {
        Self { execution, project, variables: Variables::of(execution), scratch, builds, abandoned }
    }

    /// A folder for injected code. Runs can read it, and it lasts as long as the job.
    pub fn scratch(&self) -> PathBuf {
        self.scratch.visible()
    }

    /// The user's own folder, if the project is a checkout of another commit.
    pub fn work_tree(&self) -> Option<&Path> {
        Some(Path::new(&self.execution.work_tree)).filter(|folder| folder.is_absolute())
    }

    pub fn tool(&self, name: &str, install: &str) -> Result<PathBuf> {
        let found = self.variables.find_program(name, self.project);
        found.with_context(|| format!("`{name}` is not on PATH. Install {install}, or choose another --runner"))
    }

    /// What a tool prints, for a question that takes no time.
    pub fn ask(&self, program: &Path, arguments: &[&str]) -> Result<String> {
        let typed = format!("`{} {}`", program.display(), arguments.join(" "));
        let output = self.variables.command(program, self.project).args(arguments).output();
        let output = output.with_context(|| format!("cannot start {typed}"))?;
        let [said, complained] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        ensure!(output.status.success(), "{typed} failed:\n{}", [said, complained].concat().trim());
        Ok(if said.is_empty() { complained } else { said }.trim().to_owned())
    }

    /// Runs outside the sandbox, so that the tool keeps its work where it always does.
    pub fn build(&self, Build { program, arguments, variables, output_file }: Build) -> Result<()> {
        let redirect = |file: &Path| ["/bin/sh".into(), "-c".into(), r#"exec "$@" >"$0""#.into(), file.into()];
        let mut command: Vec<OsString> = output_file.into_iter().flat_map(redirect).collect();
        command.push(program.clone().into());
        command.extend(arguments.into_iter().map(Into::into));
        let build = run_unconfined(&command, &variables, self.execution, self.project, self.scratch);
        let ended = tokio::runtime::Handle::current().block_on(self.abandoned.run_until_cancelled(build));
        match ended.context("the job ended during its build")?? {
            None => Ok(()),
            Some(failed) => bail!(
                "the tests could not be built: `{}` {}. Check that they build without flakesift.\n{}",
                program.file_name().unwrap_or_default().display(),
                failed.how,
                failed.output
            ),
        }
    }

    /// Gives what `build` makes in a new folder. On a cluster, later jobs on the same snapshot get it unbuilt.
    pub fn build_once<T: Serialize + DeserializeOwned>(
        &self,
        runner: &str,
        build: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<T> {
        let identity = format!("{:?}", (env!("CARGO_PKG_VERSION"), &self.execution.runner_args));
        let name = format!("{runner}-{:.12}", digest_of(identity.as_bytes()).sha256);
        let builds = self.builds.clone().unwrap_or_else(|| self.scratch());
        let (folder, result) = (builds.join(&name), builds.join(name).with_extension("json"));
        fs::create_dir_all(&builds)?;
        let turn = File::create(builds.join("lock"))?;
        turn.lock()?;
        if let Some(built) = fs::read(&result).ok().and_then(|text| serde_json::from_slice(&text).ok()) {
            return Ok(built);
        }
        remove_tree(&folder);
        fs::create_dir(&folder)?;
        File::create(builds.join(NEWLY_BUILT))?;
        let built = build(&folder)?;
        fs::write(result, serde_json::to_vec(&built)?)?;
        Ok(built)
    }

    /// `path` from the project's folder, as ids have it. Empty for that folder itself.
    pub fn relative(&self, path: &Path) -> String {
        crate::files::relative(self.project, path)
    }
}
