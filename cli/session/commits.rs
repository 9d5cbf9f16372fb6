//! Repeats a project's tests at chosen commits, as jobs, for `sweep`, `bisect` and `triage --rerun`.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Result, bail, ensure};
use clap::Args;
use flakesift_client::{Client, Update};
use flakesift_core::policy::Limits;
use flakesift_proto::{millis, v1};
use tempfile::TempDir;

use super::{
    backend::{Backend, IfMissing},
    request::Request,
    runtime,
    upload::{move_to_workers, upload_files},
};
use crate::{
    exit::Exit,
    flags::{
        StoreLocation, hiding,
        provenance::ProjectFlag,
        remote::Remote,
        settings::{ClusterSettings, DEFAULT_STORE, Settings, text_of},
    },
    git::{Repository, checkout::Checkout},
    output::{self, Destination},
    signals::interruption,
};

/// Each commit that is tested at once has a checkout, and a build on each worker.
const MOST_AT_ONCE: usize = 16;
const SLOTS_PER_COMMIT: u32 = 8;

/// The flags of `run` and `submit`, apart from those about orders and causes.
#[derive(Args)]
#[command(mut_args = hiding(&Settings::SEARCH_FLAGS))]
pub struct Rerunning {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,

    #[command(flatten)]
    pub settings: Settings,

    #[command(flatten)]
    pub cluster: ClusterSettings,

    #[command(flatten)]
    pub remote: Remote,
}

/// A project whose commits can be tested.
pub struct CommitSetup {
    pub backend: Backend,
    pub destination: Destination,
    pub plan: Plan,
}

pub struct Plan {
    pub repository: Repository,
    /// Without a revision.
    pub provenance: v1::Provenance,
    pub settings: Settings,
    project: PathBuf,
    cluster: ClusterSettings,
}

impl CommitSetup {
    pub fn of(Rerunning { dir, settings: flags, cluster, remote }: Rerunning, name: &ProjectFlag) -> Result<Self> {
        let Request { project, settings } = Request::new(&dir, &flags)?;
        // The file's `json` is for the report of `run`.
        let (destination, repository) = (Destination::check(flags.json.clone())?, Repository::of(&project)?);
        let store = settings.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));
        let backend =
            Backend::find(&StoreLocation { store: flags.store, remote }, &store, &settings, IfMissing::Create)?;
        let provenance =
            name.resolve(settings.project.as_deref(), &project, Some(&repository), &backend.local_projects()?);
        let cluster = settings.cluster().overridden_by(cluster);
        Ok(Self { backend, destination, plan: Plan { repository, provenance, settings, project, cluster } })
    }
}

impl Plan {
    /// Calls `work` with a tester. An interruption cancels the jobs that are running, and keeps what they have found.
    pub fn carry_out(&self, backend: Backend, work: impl AsyncFnOnce(&CommitTester) -> Result<Exit>) -> Result<Exit> {
        let (mut spec, is_local) = (self.settings.job_spec(&self.project)?, matches!(backend, Backend::Store(_)));
        self.cluster.apply(&mut spec);
        spec.require.retain(|_, _| !is_local);
        let policy = spec.policy.get_or_insert_default();
        (policy.modes, policy.rate_width, policy.shard_time_millis) = (vec![v1::Mode::Original.into()], None, None);
        let selection = spec.selection.get_or_insert_default();
        (selection.order, selection.may_be_absent) = (Vec::new(), true);
        // It outlives the worker, which may be building in it.
        let checkouts = TempDir::with_prefix("flakesift-commits-")?;
        let folder = checkouts.path().canonicalize()?;
        runtime()?.block_on(async {
            let interrupted = interruption()?;
            backend
                .with_client(Some(self.settings.slots()?), async |client| {
                    let (idle, made, running, runs, has_warned) = Default::default();
                    let (limits, began) = (self.settings.limits(), Instant::now());
                    let tester = CommitTester {
                        client,
                        plan: self,
                        spec,
                        is_local,
                        folder,
                        idle,
                        made,
                        running,
                        limits,
                        began,
                        runs,
                        has_warned,
                    };
                    let outcome = tokio::select! {
                        outcome = work(&tester) => outcome,
                        () = interrupted => Ok(Exit::Interrupted),
                    };
                    tokio::select! {
                        () = tester.cancel() => outcome,
                        () = interruption()? => bail!("some jobs were not cancelled. `flakesift jobs` lists them"),
                    }
                })
                .await
        })
    }
}

/// Takes a [`CommitJob`], checks its commit out and runs it. The user's limits hold for all of its jobs together.
pub struct CommitTester<'a> {
    pub client: &'a Client,
    plan: &'a Plan,
    spec: v1::JobSpec,
    is_local: bool,
    folder: PathBuf,
    idle: RefCell<Vec<Checkout>>,
    made: Cell<u32>,
    running: RefCell<HashSet<String>>,
    /// For the whole command.
    limits: Limits,
    began: Instant,
    runs: Cell<u64>,
    has_warned: Cell<bool>,
}

/// The tests to run at one commit, and how often.
pub struct CommitJob<'a> {
    pub revision: v1::Revision,
    /// Test the user's own folder, which is at that revision.
    pub in_work_tree: bool,
    /// Without, the job stops when its tests are settled.
    pub repeats: Option<u32>,
    /// Empty for those of the settings.
    pub targets: &'a [String],
}

#[derive(Default)]
pub struct TestedCommit {
    /// None if the project has no folder at the commit.
    pub job: Option<String>,
    pub counts: v1::Counts,
    pub errors: Vec<String>,
}

impl TestedCommit {
    pub fn does_not_build(&self) -> bool {
        self.counts.tests == 0 && !self.errors.is_empty()
    }
}

impl CommitTester<'_> {
    /// A commit's rounds keep several slots busy, and two jobs on one machine cannot keep their runs apart.
    pub async fn commits_at_once(&self) -> Result<usize> {
        // Each would get all the runs that are left.
        if self.limits.max_runs.is_some() {
            return Ok(1);
        }
        let workers = self.client.workers().await?;
        Ok(workers
            .iter()
            .map(|worker| (worker.slots / SLOTS_PER_COMMIT).max(1) as usize)
            .sum::<usize>()
            .clamp(1, MOST_AT_ONCE))
    }

    pub fn targets(&self) -> Vec<String> {
        self.spec.selection.clone().unwrap_or_default().targets
    }

    pub fn runs(&self) -> u64 {
        self.runs.get()
    }

    /// What is left of `--max-runs` and `--budget`. Nothing once either is spent.
    fn budget(&self) -> Option<Limits> {
        let max_runs = self.limits.max_runs.map(|most| most.saturating_sub(self.runs.get()));
        let budget = self.limits.budget.map(|budget| budget.saturating_sub(self.began.elapsed()));
        (max_runs != Some(0) && !budget.is_some_and(|budget| budget.is_zero())).then_some(Limits { max_runs, budget })
    }

    pub fn is_spent(&self) -> bool {
        self.budget().is_none()
    }

    /// Nothing if a limit has been reached.
    pub async fn test_commit(
        &self,
        CommitJob { revision, in_work_tree, repeats, targets }: CommitJob<'_>,
    ) -> Result<Option<TestedCommit>> {
        let Some(Limits { max_runs, budget }) = self.budget() else { return Ok(None) };
        let (mut spec, commit) = (self.spec.clone(), revision.commit.clone());
        // Each job gets a new seed, or another at the same commit would repeat the first one's runs.
        spec.seed = spec.seed.wrapping_add(self.made.replace(self.made.get() + 1).into());
        spec.provenance = Some(v1::Provenance { revision: Some(revision), ..self.plan.provenance.clone() });
        let policy = spec.policy.get_or_insert_default();
        (policy.repeats, policy.max_runs, policy.budget_millis) = (repeats, max_runs, budget.map(millis));
        if !targets.is_empty() {
            spec.selection.get_or_insert_default().targets = targets.to_vec();
        }
        if in_work_tree {
            match self.is_local {
                true => spec.execution.get_or_insert_default().setup.clear(),
                false => {
                    let Plan { project, cluster, .. } = self.plan;
                    move_to_workers(&mut spec, project, upload_files(self.client, project, cluster).await?);
                }
            }
            return self.run(spec).await.map(Some);
        }
        let new = || Checkout::new(&self.plan.repository, self.folder.join(self.made.get().to_string()));
        let checkout = self.idle.borrow_mut().pop().unwrap_or_else(new);
        let borrows = self.is_local && spec.execution.as_ref().is_some_and(|execution| execution.setup.is_empty());
        let switch = move || {
            checkout
                .switch_to(&commit)
                .and_then(|()| if borrows { checkout.borrow_packages() } else { Ok(()) })
                .map(|()| checkout)
        };
        let checkout = tokio::task::spawn_blocking(switch).await??;
        let tested = match self.aim(&mut spec, &checkout).await? {
            Some(error) => TestedCommit { errors: vec![error], ..TestedCommit::default() },
            None => self.run(spec).await?,
        };
        self.idle.borrow_mut().push(checkout);
        Ok(Some(tested))
    }

    /// Makes the job one on the checkout's files, or says why those cannot be tested.
    async fn aim(&self, spec: &mut v1::JobSpec, checkout: &Checkout) -> Result<Option<String>> {
        let (folder, project) = (checkout.project(), &self.plan.project);
        if !folder.is_dir() {
            return Ok(Some(format!("it has no folder {}", self.plan.repository.prefix)));
        }
        if !self.is_local {
            match self.client.upload_checkout(&folder).await {
                Ok(uploaded) => move_to_workers(spec, project, uploaded),
                Err(flakesift_client::Error::Snapshot(why)) => return Ok(Some(why)),
                Err(error) => return Err(error.into()),
            }
            return Ok(None);
        }
        spec.execution.get_or_insert_default().move_to_checkout(&text_of(&folder)?);
        Ok(None)
    }

    async fn run(&self, spec: v1::JobSpec) -> Result<TestedCommit> {
        let id = self.client.submit(spec, self.is_local.then(String::new)).await?.id;
        self.running.borrow_mut().insert(id.clone());
        let job = self.client.watch(&id, |update| self.hear(&update)).await?;
        self.running.borrow_mut().remove(&id);
        ensure!(job.state() != v1::JobState::Interrupted, "job {id} was cancelled");
        let counts = job.counts.unwrap_or_default();
        self.runs.set(self.runs.get() + counts.runs);
        Ok(TestedCommit { errors: self.client.summary(&id).await?.errors, job: Some(id), counts })
    }

    fn hear(&self, update: &Update) {
        let is_stalled = |progress: &v1::Progress| progress.slots == 0 && progress.runs_going == 0;
        let reason = match update {
            Update::Disconnected(_) => "Lost the coordinator, and trying again.",
            Update::News(job, _)
                if !self.is_local
                    && job.state() == v1::JobState::Running
                    && job.progress.as_ref().is_some_and(is_stalled) =>
            {
                "A job waits for a worker. `flakesift workers` lists them."
            }
            _ => return,
        };
        if !self.has_warned.replace(true) {
            output::remark(reason);
        }
    }

    async fn cancel(&self) {
        for job in self.running.take() {
            if let Err(error) = self.client.cancel(&job).await {
                output::remark(&format!("Job {job} goes on: {error}."));
            }
        }
    }

    /// For questions about what these jobs found, or with `None` about the whole history.
    pub fn scope(&self, jobs: Option<Vec<String>>) -> Option<v1::Scope> {
        Some(v1::Scope {
            project: self.plan.provenance.project.clone(),
            branch: String::new(),
            jobs: jobs.unwrap_or_default(),
        })
    }

    pub fn revision(&self, commit: &str, branch: &str) -> Result<v1::Revision> {
        Ok(v1::Revision { branch: branch.to_owned(), ..self.plan.repository.revision(commit)? })
    }
}
