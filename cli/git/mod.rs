//! What git knows of a project. Nothing here writes to the repository or to its work tree.

pub mod checkout;
mod edits;
mod remote;

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use flakesift_proto::v1::{CodeChange, Revision};
use sha2::{Digest, Sha256};

/// Of untracked files, only source counts as a change. Reports and logs come and go.
pub const SOURCE_ENDINGS: [&str; 22] = [
    "c", "cc", "cjs", "cpp", "cs", "ex", "exs", "go", "h", "java", "js", "jsx", "kt", "mjs", "mts", "php", "py", "rb",
    "rs", "scala", "ts", "tsx",
];
const LONGEST_BRANCH: usize = 253;
/// A finding on one of these, up to the base of a change, is known.
const BASE_COMMITS: &str = "--max-count=2000";

/// The git repository that a project is in, which is read by running `git`.
#[derive(Clone)]
pub struct Repository {
    pub top: PathBuf,
    /// The project's folder, from the top. Empty, or with a slash at its end.
    pub prefix: String,
}

pub struct Commit {
    pub hash: String,
    pub subject: String,
}

fn git(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env("GIT_OPTIONAL_LOCKS", "0").stdin(Stdio::null());
    git
}

fn untracked(folder: &Path) -> Command {
    let mut list = git(folder);
    list.args([
        "ls-files",
        "-z",
        "--others",
        "--exclude-standard",
        "--exclude=node_modules",
        "--exclude=site-packages",
        "--",
    ]);
    list
}

fn output_of(git: &mut Command) -> Result<String> {
    let output = git.output().context("cannot start git. Install it")?;
    ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}

impl Repository {
    pub fn of(project: &Path) -> Result<Self> {
        let found = output_of(git(project).args(["rev-parse", "--show-toplevel", "--show-prefix"]));
        let found = found.with_context(|| format!("{} must be in a git repository", project.display()))?;
        let (top, prefix) = found.split_once('\n').unwrap_or((&found, ""));
        Ok(Self { top: top.into(), prefix: prefix.to_owned() })
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        output_of(git(&self.top).args(arguments))
    }

    /// The web address of `origin`, and its path, such as `acme/shop`.
    pub fn origin(&self) -> Option<(String, String)> {
        remote::address(&self.ask(&["config", "--get", "remote.origin.url"]).ok()?)
    }

    /// Whether the latest commit has the project's folder at all.
    pub fn tracks_project(&self) -> bool {
        self.ask(&["cat-file", "-e", &format!("HEAD:{}", self.prefix)]).is_ok()
    }

    pub fn resolve(&self, name: &str) -> Result<String> {
        let hash = self.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")]);
        hash.ok()
            .with_context(|| format!("git has no commit {name:?} here. In a shallow clone, fetch more of the history"))
    }

    /// Of a commit as it is, without a branch.
    pub fn revision(&self, name: &str) -> Result<Revision> {
        let commit = self.resolve(name)?;
        let stamped = self.ask(&["rev-list", "--timestamp", "--max-count=1", &commit, "--"])?;
        let seconds: u64 = stamped.split(' ').next().unwrap_or_default().parse()?;
        let depth = self.ask(&["rev-list", "--count", &format!("--max-age={seconds}"), &commit, "--"])?.parse()?;
        Ok(Revision { commit, commit_unix_millis: Some(seconds.saturating_mul(1000)), depth, ..Revision::default() })
    }

    /// Of the work tree, with its changes.
    pub fn present(&self) -> Result<Revision> {
        Ok(Revision { uncommitted: self.changes()?, branch: self.branch("HEAD"), ..self.revision("HEAD")? })
    }

    /// Empty if `name` is not a branch.
    pub fn branch(&self, name: &str) -> String {
        let full =
            self.ask(&["rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name]).unwrap_or_default();
        let own = full.strip_prefix("refs/heads/").or(full.strip_prefix("refs/remotes/origin/")).map(str::to_owned);
        own.or_else(|| crate::ci::branch().filter(|_| name == "HEAD"))
            .filter(|own| own.len() <= LONGEST_BRANCH)
            .unwrap_or_default()
    }

    /// A hash of what is not committed, or empty.
    fn changes(&self) -> Result<String> {
        let mut diff = git(&self.top)
            .args(["diff-index", "--patch", "--full-index", "HEAD", "--"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut hash, mut buffer, mut is_changed) = (Sha256::new(), vec![0; 1 << 16], false);
        while let Some(length @ 1..) = diff.stdout.as_mut().map(|patch| patch.read(&mut buffer)).transpose()? {
            hash.update(&buffer[..length]);
            is_changed = true;
        }
        diff.wait()?;
        let untracked = output_of(untracked(&self.top).args(SOURCE_ENDINGS.map(|ending| format!("*.{ending}"))))?;
        for file in untracked.split_terminator('\0') {
            let provenance_flags = self.top.join(file).metadata().map(|found| (found.len(), found.modified().ok()));
            hash.update(format!("{file} {:?}", provenance_flags.ok()));
            is_changed = true;
        }
        Ok(if is_changed { hex::encode(&hash.finalize()[..6]) } else { String::new() })
    }

    /// Along first parents, oldest first. As in git, `A..B` leaves out A.
    pub fn commits(&self, range: &str, most: usize) -> Result<Vec<Commit>> {
        for end in range.split("..").filter(|end| !end.is_empty()) {
            self.resolve(end)?;
        }
        let limit = format!("--max-count={}", most + 1);
        let listed =
            self.ask(&["rev-list", "--first-parent", "--pretty=oneline", &limit, "--end-of-options", range, "--"])?;
        let commit = |line: &str| {
            let (hash, subject) = line.split_once(' ').unwrap_or((line, ""));
            Commit { hash: hash.to_owned(), subject: subject.to_owned() }
        };
        let commits: Vec<Commit> = listed.lines().rev().map(commit).collect();
        match commits.len() {
            0 => bail!("the range {range} has no commit. Give the older one first, as in main~10..main"),
            found if found > most => bail!("the range {range} has more than {most} commits. Give a shorter one"),
            _ => Ok(commits),
        }
    }

    /// What the work tree has changed since it left the history of `other`.
    pub fn change_since(&self, other: &str) -> Result<CodeChange> {
        ensure!(!other.trim().is_empty(), "it is empty. Check the variable that it comes from");
        let base = self.merge_base(other, "HEAD")?;
        Ok(CodeChange {
            files: self.files_changed_since(&base)?,
            base_commits: self
                .ask(&["rev-list", "--date-order", BASE_COMMITS, &base, "--"])?
                .lines()
                .map(str::to_owned)
                .collect(),
        })
    }

    /// In the work tree, with the untracked ones, from the project's folder.
    pub fn files_changed_since(&self, commit: &str) -> Result<Vec<String>> {
        let project = self.top.join(&self.prefix);
        let edited = ["diff", "-z", "--name-only", "--relative", "--no-renames", commit, "--"];
        let files = output_of(git(&project).args(edited))? + &output_of(&mut untracked(&project))?;
        Ok(files.split_terminator('\0').map(str::to_owned).collect())
    }

    /// As a checkout would write it. Nothing if the commit lacks it.
    pub fn file_at(&self, commit: &str, file: &str) -> Option<Vec<u8>> {
        let shown = git(&self.top).args(["cat-file", "--filters", &format!("{commit}:{}{file}", self.prefix)]).output();
        shown.ok().filter(|shown| shown.status.success()).map(|shown| shown.stdout)
    }

    /// Those of the work tree and that are not tracked, from the project's folder.
    pub fn untracked_files(&self) -> Result<Vec<String>> {
        let files = output_of(&mut untracked(&self.top.join(&self.prefix)))?;
        Ok(files.split_terminator('\0').map(str::to_owned).collect())
    }

    /// The same, with the tracked ones.
    pub fn all_files(&self) -> Result<Vec<String>> {
        let tracked = output_of(git(&self.top.join(&self.prefix)).args(["ls-files", "-z"]))?;
        Ok(tracked.split_terminator('\0').map(str::to_owned).chain(self.untracked_files()?).collect())
    }

    /// What `head` is compared with: where it left `given`, or the target of CI's pull request. Nothing if that is itself.
    pub fn base_of(repository: Option<&Self>, head: &Revision, given: Option<String>) -> Result<Option<Revision>> {
        let known = repository.filter(|_| head.commit_unix_millis.is_some());
        let left_at = |repository: &Self, name: &str| repository.revision(&repository.merge_base(name, &head.commit)?);
        let base = match (given, known) {
            (Some(name), Some(repository)) => Some(left_at(repository, &name)?),
            (Some(commit), None) => Some(Revision { commit, ..Revision::default() }),
            (None, _) => known.zip(crate::ci::base()).and_then(|(repository, name)| left_at(repository, &name).ok()),
        };
        // On the base's own branch, the commit before is the base.
        Ok(base.filter(|base| base.commit != head.commit || !head.uncommitted.is_empty()))
    }

    /// The branch that `origin` starts a clone on.
    pub fn main_branch(&self) -> Option<String> {
        ["origin/HEAD", "main", "master"].into_iter().map(|name| self.branch(name)).find(|own| !own.is_empty())
    }

    /// What git would call the content of a file of the work tree. Nothing if there is none.
    pub fn present_blob(&self, file: &str) -> Option<String> {
        self.ask(&["hash-object", "--", &format!("{}{file}", self.prefix)]).ok()
    }

    pub fn blob_at(&self, commit: &str, file: &str) -> Option<String> {
        self.ask(&["rev-parse", "--verify", "--quiet", &format!("{commit}:{}{file}", self.prefix)]).ok()
    }

    /// Where `commit` left the history of `other`.
    pub fn merge_base(&self, other: &str, commit: &str) -> Result<String> {
        let base = self.ask(&["merge-base", &self.resolve(other)?, commit]);
        base.ok().with_context(|| {
            format!("{other} has no history in common with {commit}. In a shallow clone, fetch more of it")
        })
    }
}
