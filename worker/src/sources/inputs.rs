//! Names what a job's tests depend on, and takes its digests, so that a later job can tell what has changed.
//!
//! A name must be the same in every job and checkout, so flakesift's own files and the frameworks' caches have none.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock, PoisonError},
};

use flakesift_core::{
    history::inputs::{ABSENT, BUILT, IF_READ, MENTIONED, PRESENCE, SETTING, VARIABLE, is_prose},
    secrets::Secrets,
};
use flakesift_proto::{v1::Execution, worker::PresentInputs};

use super::{
    Sources,
    digests::{Digests, digest, digest_of_size_and_time, digest_of_text},
    kinds::is_incidental,
    mentions::Mentions,
    name, source_of,
};
use crate::toolchain::ToolchainInfo;

const LARGEST_HASHED: u64 = 512 << 20;
/// These tell of the machine and the moment, and differ between two runners of one CI.
const OF_THE_MACHINE: [&str; 9] = [
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/machine-id",
    "/etc/resolv.conf",
];
/// Shells, terminals and CI services set these anew for each session or build.
const VOLATILE_NAMES: [&str; 17] = [
    "_",
    "COLUMNS",
    "EXECUTOR_NUMBER",
    "GIT_BRANCH",
    "GIT_COMMIT",
    "GIT_PREVIOUS_COMMIT",
    "GPG_TTY",
    "HOSTNAME",
    "ImageVersion",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "LINES",
    "NODE_NAME",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "WINDOWID",
];
const VOLATILE_STARTS: [&str; 21] = [
    "ACTIONS_",
    "AGENT_",
    "BUILD_",
    "BUILDKITE",
    "CI_",
    "CIRCLE_",
    "FLAKESIFT_",
    "GITHUB_",
    "GITLAB_",
    "GNOME_TERMINAL",
    "HUDSON_",
    "JENKINS_",
    "KITTY_",
    "RUNNER_",
    "SSH_",
    "SYSTEMD_",
    "TERM_",
    "TMUX",
    "TRAVIS_",
    "VSCODE_",
    "XDG_SESSION",
];

/// The paths that a run has used, as they are outside its sandbox, and whether it has opened each.
pub(crate) type Reads = BTreeMap<PathBuf, bool>;

/// It takes each digest once for a job.
pub(crate) struct InputDigests {
    project: PathBuf,
    toolchain: ToolchainInfo,
    /// The variables, and the job's settings.
    settings: Digests,
    left_out: Vec<PathBuf>,
    files: OnceLock<Digests>,
    mentions: OnceLock<Option<Mentions>>,
    others: Mutex<HashMap<String, u64>>,
}

fn is_volatile(name: &str) -> bool {
    VOLATILE_NAMES.contains(&name) || VOLATILE_STARTS.iter().any(|start| name.starts_with(start))
}

fn is_inside(name: &&str) -> bool {
    !name.starts_with(IF_READ) && !name.starts_with('/')
}

impl InputDigests {
    /// `runner` describes it with its versions. `scratch` is flakesift's own folder.
    pub fn new(
        execution: &Execution,
        project: &Path,
        scratch: &Path,
        runner: &str,
        toolchain: ToolchainInfo,
        secrets: &Secrets,
    ) -> Self {
        let inherited =
            std::env::vars_os().map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        let variables: BTreeMap<_, _> =
            inherited.filter(|(name, _)| !is_volatile(name)).chain(execution.env.clone()).collect();
        let Execution { runner_args, before_run, after_run, setup, .. } = execution;
        // The interpreter is known by what is read of it, wherever the checkout is.
        let options: Vec<_> = execution.runner_options.iter().filter(|(name, _)| *name != "python").collect();
        let settings = [
            ("version of flakesift", env!("CARGO_PKG_VERSION").to_owned()),
            ("toolchain", runner.to_owned()),
            ("command", format!("{:?}", (runner_args, options, before_run, after_run, setup))),
            ("sandbox", format!("{:?}", (execution.sandbox, &execution.shared_paths))),
        ];
        let settings = settings.map(|(name, value)| (format!("{SETTING}{name}"), value));
        let all = variables.into_iter().map(|(name, value)| (format!("{VARIABLE}{name}"), value)).chain(settings);
        let without_secrets = |(name, mut value)| {
            secrets.conceal(&mut value);
            (name, digest_of_text(&value.replace(&*project.to_string_lossy(), ".")))
        };
        let outputs =
            execution.outputs.iter().map(|output| project.join(output)).filter(|own| !project.starts_with(own));
        let own = outputs.chain([scratch.to_owned()]).chain(std::env::current_exe()).chain(toolchain.caches.clone());
        let left_out = own
            .chain(OF_THE_MACHINE.map(PathBuf::from).into_iter().filter(|path| !project.starts_with(path)))
            .collect();
        let (files, mentions, others) = Default::default();
        Self {
            project: project.to_owned(),
            toolchain,
            settings: all.map(without_secrets).collect(),
            left_out,
            files,
            mentions,
            others,
        }
    }

    fn files(&self, sources: &Sources) -> &Digests {
        self.files.get_or_init(|| sources.versions(&self.toolchain))
    }

    fn path_of(&self, name: &str) -> Option<PathBuf> {
        match name.strip_prefix(BUILT) {
            Some(module) => self.toolchain.built.iter().find(|(own, _)| own == module).map(|(_, file)| file.clone()),
            None => Some(self.project.join(name)),
        }
    }

    fn mentions(&self, sources: &Sources) -> Option<&Mentions> {
        let compiled = self.toolchain.compiled_endings;
        let can_be_read = |name: &&str| !is_prose(name) && !compiled.iter().any(|ending| name.ends_with(ending));
        let files = self.files(sources).keys().map(String::as_str);
        self.mentions.get_or_init(|| Mentions::among(files.filter(is_inside).filter(can_be_read))).as_ref()
    }

    /// The project's files that its own code among `read` names.
    fn mentioned(&self, sources: &Sources, read: &BTreeSet<String>) -> Vec<String> {
        let (files, compiled) = (self.files(sources), self.toolchain.compiled_endings);
        let is_own = |name: &&str| {
            name.starts_with(BUILT) || (is_inside(name) && (files.contains_key(*name) || !compiled.is_empty()))
        };
        let is_small = |path: &PathBuf| path.metadata().is_ok_and(|own| own.is_file() && own.len() <= LARGEST_HASHED);
        let bytes_of = |name: &str| self.path_of(name).filter(is_small).and_then(|path| std::fs::read(path).ok());
        let own = read.iter().map(String::as_str).filter(is_own).collect();
        let mentions = self.mentions(sources).into_iter();
        let found = mentions.flat_map(|mentions| mentions.by(&own, |name| bytes_of(name).unwrap_or_default()));
        found.map(|name| format!("{MENTIONED}{name}")).collect()
    }

    fn digest(&self, sources: &Sources, name: &str) -> u64 {
        if let Some(name) = name.strip_prefix(PRESENCE) {
            return self.project.join(name).exists().into();
        }
        let (files, name) = (self.files(sources), name.strip_prefix(MENTIONED).unwrap_or(name));
        let others = || self.others.lock().unwrap_or_else(PoisonError::into_inner);
        let known = files.get(name).or(files.get(&format!("{IF_READ}{name}"))).copied().or(others().get(name).copied());
        known.unwrap_or_else(|| {
            let of_pattern = |all: &[String]| {
                digest_of_text(&format!("{:?}", Vec::from_iter(all.iter().map(|own| files.get_key_value(own)))))
            };
            let of_path = |path: PathBuf| match path.metadata().ok()? {
                found if found.is_dir() || (found.is_file() && found.len() <= LARGEST_HASHED) => digest(&path),
                found if found.is_file() => digest_of_size_and_time(&path),
                _ => None,
            };
            // A job that has no pattern to check and no module to trace need not index the project's names.
            let matching = name.contains('*').then(|| self.mentions(sources)?.matching(name)).flatten();
            let taken = matching.map(of_pattern).or_else(|| self.path_of(name).and_then(of_path)).unwrap_or(ABSENT);
            others().insert(name.to_owned(), taken);
            taken
        })
    }

    /// `wanted` are names that earlier jobs have given.
    pub fn present(&self, sources: &Sources, wanted: Vec<String>, can_trace: bool) -> PresentInputs {
        PresentInputs {
            own: self.settings.clone().into_iter().chain(self.files(sources).clone()).collect(),
            wanted: wanted
                .into_iter()
                .map(|name| (self.digest(sources, &name), name))
                .map(|(digest, name)| (name, digest))
                .collect(),
            compiled_endings: self.toolchain.compiled_endings.iter().map(|&ending| ending.into()).collect(),
            can_trace,
        }
    }

    pub fn of_reads(&self, sources: &Sources, paths: &Reads) -> Vec<(String, u64)> {
        let general = self.files(sources).keys().map(String::as_str).filter(is_inside);
        // What is added to these is seen without a trace, and a new test there is no change to the others.
        let own_folders: BTreeSet<&Path> = general.flat_map(|name| Path::new(name).ancestors().skip(1)).collect();
        let temporary = std::env::temp_dir();
        let name_of = |(path, &is_opened): (&PathBuf, &bool)| {
            if let Some((module, _)) = self.toolchain.built.iter().find(|(_, file)| file == path) {
                return Some(format!("{BUILT}{module}"));
            }
            let (path, inside) = (source_of(path), path.strip_prefix(&self.project).ok());
            let is_litter = |part: &std::ffi::OsStr| {
                let starts = self.toolchain.litter.iter().chain(&self.toolchain.cache_folder);
                starts.into_iter().any(|start| part.as_encoded_bytes().starts_with(start.as_bytes()))
            };
            let is_left_out = self.left_out.iter().any(|out| path.starts_with(out))
                || path.strip_prefix(&self.project).unwrap_or(&path).iter().any(is_litter)
                || self.project.starts_with(&path)
                || temporary.starts_with(&path)
                || inside
                    .map_or_else(|| path.starts_with(&temporary) && !path.exists(), |own| own_folders.contains(own));
            let name = Some(name(&self.project, &path)).filter(|_| !is_left_out)?;
            // A framework looks at all that lies in the project, with the reports that come and go there.
            let is_beside_tests = inside
                .is_some_and(|own| self.files(sources).contains_key(&name) || (path.exists() && is_incidental(own)));
            if is_opened { Some(name) } else { (!is_beside_tests).then(|| format!("{PRESENCE}{name}")) }
        };
        let mut names: BTreeSet<String> = paths.iter().filter_map(name_of).collect();
        names.extend(self.mentioned(sources, &names));
        names.into_iter().map(|name| (self.digest(sources, &name), name)).map(|(digest, name)| (name, digest)).collect()
    }
}
