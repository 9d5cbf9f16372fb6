//! The recent edits to a project's Python files.

use std::{io::BufReader, process::Stdio};

use anyhow::{Context, Result, ensure};
use flakesift_predict::edits::{COMMITS, Edits};

use super::{Repository, git};

/// The user's settings must not change what a patch looks like.
const PLAIN_PATCHES: [&str; 10] = [
    "--patch",
    "--unified=0",
    "--inter-hunk-context=0",
    "--diff-algorithm=myers",
    "--find-renames",
    "--relative",
    "--no-prefix",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
];

impl Repository {
    /// Over the latest commits along first parents, by the lines of the work tree.
    pub fn edits(&self) -> Result<Edits> {
        ensure!(self.tracks_project(), "git has no commit with the project");
        let listed =
            self.ask(&["rev-list", "--first-parent", &format!("--max-count={}", COMMITS + 1), "HEAD", "--"])?;
        let commits: Vec<&str> = listed.lines().collect();
        let is_cut_short = commits.len() <= COMMITS && self.ask(&["rev-parse", "--is-shallow-repository"])? == "true";
        ensure!(!is_cut_short, "the clone is shallow. `git fetch --deepen={COMMITS}` gets enough of the history");
        let range = commits.get(COMMITS).map_or("HEAD".into(), |before| format!("{before}..HEAD"));
        let log = ["log", "--first-parent", "-m", "--root", "--reverse", "--format=", "--no-show-signature", &range];
        let mut edits = Edits::default();
        for (asked, weight) in [(&log[..], 1), (&["diff", "HEAD"], 0)] {
            let mut git = git(&self.top.join(&self.prefix));
            git.args(["-c", "core.quotePath=false", "-c", "log.follow=false"])
                .args(asked)
                .args(PLAIN_PATCHES)
                .args(["--", "*.py"]);
            let mut child = git.env_remove("GIT_DIFF_OPTS").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let applied = edits.apply(BufReader::new(child.stdout.take().context("git has no output")?), weight);
            ensure!(child.wait()?.success(), "`git {}` failed", asked[0]);
            applied?;
        }
        Ok(edits)
    }
}
