//! `flakesift triage`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use flakesift_client::Client;
use flakesift_core::{
    history::quarantine::{Entry, expiry_note},
    report::{SCHEMA, counted},
};
use flakesift_proto::v1::{self, Judgement};
use serde_json::json;
use tokio_stream::StreamExt;

use crate::{
    exit::Exit,
    flags::{
        QuarantineFlag, StoreLocation, hiding,
        provenance::{HEADING, ProvenanceFlags},
        settings::Settings,
    },
    git::Repository,
    input::reports::Reports,
    output::{self, Destination, WithTests, history::triage, text::failure},
    quarantine::today,
    session::{
        backend::{IfMissing, project_folder},
        commits::{CommitJob, CommitSetup, CommitTester, Rerunning},
        history::{CurrentProject, errors_of},
        runtime,
    },
};

/// Runs at the head and at the base, for the failures that are not yet settled. One pass settles a known flake.
const STAGES: [[u32; 2]; 4] = [[4, 0], [4, 8], [22, 22], [30, 30]];

#[derive(Args)]
#[command(mut_args = hiding(&Settings::VERDICT_FLAGS))]
#[command(mut_arg("dir", |flag| flag.requires("rerun")))]
pub struct Arguments {
    /// The JUnit XML reports of one CI run: files, folders or globs; - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Settle the failures by running their tests at this commit and at the base. The flags of `run` say how
    #[arg(long)]
    rerun: bool,

    /// The reports are meant to have only some of the suite, so do not look for tests that are missing
    #[arg(long)]
    partial: bool,

    #[command(flatten)]
    quarantine_flag: QuarantineFlag,

    #[command(flatten)]
    provenance_flags: ProvenanceFlags,

    /// Compare with where the commit left this branch or commit [default: the target of CI's pull request, or the
    /// commit before]
    #[arg(long, value_name = "REF", help_heading = HEADING)]
    base: Option<String>,

    #[command(flatten)]
    rerunning: Rerunning,
}

struct Triage {
    reports: Reports,
    /// Without chunks.
    request: v1::TriageRequest,
    notes: Vec<String>,
}

struct Rerun {
    ids: Vec<String>,
    /// Every module could be collected.
    is_whole: bool,
}

pub fn triage(
    Arguments { files, rerun, partial, quarantine_flag, provenance_flags, base, rerunning }: Arguments,
) -> Result<Exit> {
    let reports = Reports::named(&files)?;
    output::files::spare(rerunning.settings.json.as_deref().map(|json| ("JSON", json)), &files)?;
    let quarantine = quarantine_flag.entries(&if rerunning.dir == Path::new(".") {
        project_folder()?
    } else {
        rerunning.dir.clone()
    })?;
    if !rerun {
        let destination = Destination::check(rerunning.settings.json)?;
        let location = StoreLocation { store: rerunning.settings.store, remote: rerunning.remote };
        let CurrentProject { backend, repository, provenance, .. } =
            CurrentProject::find(&location, &provenance_flags.project, IfMissing::Create)?;
        let head = provenance_flags.revision(repository.as_ref())?;
        let triage = Triage::new(
            reports,
            provenance,
            Repository::base_of(repository.as_ref(), &head, base)?,
            head,
            &quarantine,
            partial,
        );
        let answer = runtime()?.block_on(backend.with_client(None, async |client| triage.ask(client).await))?;
        return triage.deliver(answer, &destination, false);
    }
    let CommitSetup { backend, destination, plan } = CommitSetup::of(rerunning, &provenance_flags.project)?;
    let (repository, head) = (&plan.repository, provenance_flags.revision(Some(&plan.repository))?);
    repository.resolve(&head.commit).context("--rerun needs the commit that the tests ran on")?;
    let before = if head.uncommitted.is_empty() { format!("{}^", head.commit) } else { head.commit.clone() };
    let base = Repository::base_of(Some(repository), &head, base)?.or_else(|| repository.revision(&before).ok());
    let present = repository.present()?;
    let in_work_tree = (&present.commit, &present.uncommitted) == (&head.commit, &head.uncommitted);
    let mut triage = Triage::new(reports, plan.provenance.clone(), base, head, &quarantine, partial);
    plan.carry_out(backend, async |tester| {
        let answer = triage.settle(tester, in_work_tree).await?;
        triage.deliver(answer, &destination, true)
    })
}

impl Triage {
    fn new(
        reports: Reports,
        provenance: v1::Provenance,
        base: Option<v1::Revision>,
        head: v1::Revision,
        quarantine: &[Entry],
        partial: bool,
    ) -> Self {
        let quarantined =
            quarantine.iter().filter(|entry| entry.holds(today())).map(|entry| entry.id.clone()).collect();
        let provenance = Some(v1::Provenance { revision: Some(head), ..provenance });
        Self {
            reports,
            request: v1::TriageRequest { provenance, base, quarantined, partial, ..v1::TriageRequest::default() },
            notes: expiry_note(quarantine, today()).into_iter().collect(),
        }
    }

    fn head(&self) -> v1::Revision {
        self.request.provenance.clone().and_then(|provenance| provenance.revision).unwrap_or_default()
    }

    async fn ask(&self, client: &Client) -> Result<v1::TriageResponse> {
        let rest = self.reports.chunks().map(|chunks| v1::TriageRequest { chunks, ..v1::TriageRequest::default() });
        let answer = client.triage(tokio_stream::once(self.request.clone()).chain(rest)).await?;
        Ok(v1::TriageResponse { files: self.reports.account(answer.files)?, ..answer })
    }

    async fn settle(&mut self, tester: &CommitTester<'_>, in_work_tree: bool) -> Result<v1::TriageResponse> {
        let (mut answer, mut base) = (self.ask(tester.client).await?, self.request.base.clone());
        self.notes.extend(
            base.is_none().then(|| "There is no base to rerun at. Fetch more of the history, or give --base.".into()),
        );
        for [at_head, at_base] in STAGES {
            let open =
                triage::counting(&answer.failures).filter(|failure| !failure.settled && failure.part_of.is_empty());
            let targets: Vec<String> = open.map(|failure| failure.id.clone()).collect();
            // Without a base, more runs cannot show a flake to be new.
            let are_flakes = triage::counting(&answer.failures).all(|failure| {
                failure.judgement() == Judgement::KnownFlake && failure.head.is_some_and(|head| head.passed > 0)
            });
            if targets.is_empty() || (base.is_none() && are_flakes) {
                break;
            }
            let Some(Rerun { ids: found, .. }) = self
                .rerun(
                    tester,
                    CommitJob { revision: self.head(), in_work_tree, repeats: Some(at_head), targets: &targets },
                )
                .await?
            else {
                break;
            };
            if found.is_empty() {
                self.notes.push("The runner has no test of the names that failed, so they were not rerun.".into());
                break;
            }
            if let Some(revision) = base.clone().filter(|_| at_base > 0) {
                match self
                    .rerun(tester, CommitJob { revision, in_work_tree: false, repeats: Some(at_base), targets: &found })
                    .await?
                {
                    Some(Rerun { ids, is_whole: true }) => {
                        self.request.new_tests.extend(found.into_iter().filter(|id| !ids.contains(id)))
                    }
                    // A test that is missing may be in the part that could not be collected.
                    Some(_) => {}
                    None => base = None,
                }
            }
            answer = self.ask(tester.client).await?;
        }
        Ok(answer)
    }

    /// Nothing if there is no telling which tests the commit has.
    async fn rerun(&mut self, tester: &CommitTester<'_>, job: CommitJob<'_>) -> Result<Option<Rerun>> {
        let (name, times) = (job.revision.name(), counted(job.repeats.unwrap_or(0), "time"));
        output::say(&format!("Running {} {times} at {name}", counted(job.targets.len(), "test")));
        let Some(tested) = tester.test_commit(job).await? else {
            self.notes.push("A limit ended the reruns.".into());
            return Ok(None);
        };
        let Some(job) = tested.job.clone().filter(|_| !tested.does_not_build()) else {
            self.notes.push(format!("{name} does not build: {}", failure("", &tested.errors.join("\n"), 8)));
            return Ok(None);
        };
        let ids = tester.client.report(&job).await?.tests.into_iter().map(|test| test.id).collect();
        self.request.rerun_jobs.push(job);
        Ok(Some(Rerun { ids, is_whole: tested.errors.is_empty() }))
    }

    fn deliver(&self, answer: v1::TriageResponse, destination: &Destination, has_rerun: bool) -> Result<Exit> {
        let v1::TriageResponse { files, failures, missing_tests, usual_tests } = answer;
        let mut errors = errors_of(&files, "read");
        errors.extend(
            files.iter().flat_map(|file| file.problems.iter().map(|problem| format!("{}: {problem}", file.name))),
        );
        let tests: u32 = files.iter().map(|file| file.tests).sum();
        errors.extend(
            (tests == 0 && errors.is_empty()).then(|| "the reports have no test. Check that the tests ran".into()),
        );
        let has = |judgement| triage::counting(&failures).any(|failure| failure.judgement() == judgement);
        let exit = match () {
            () if !errors.is_empty() => Exit::CouldNotRun,
            () if has(Judgement::Regression) => Exit::Found,
            () if missing_tests > 0 => Exit::Undecided,
            () if triage::counting(&failures).all(|failure| failure.judgement() == Judgement::KnownFlake) => {
                Exit::Success
            }
            () => Exit::Undecided,
        };
        let mut notes = self.notes.clone();
        notes.extend((missing_tests > 0).then(|| {
            format!(
                "{missing_tests} of the {usual_tests} usual tests did not run, so the run may have stopped at a failure. \
                 Run the rest, or give --partial if it was meant to have only these."
            )
        }));
        let text = triage::summary(&self.head(), tests, &failures, &notes, has_rerun);
        let project = self.request.provenance.as_ref().map(|provenance| &provenance.project);
        let head = json!({
            "schema": SCHEMA, "project": project, "revision": self.head(), "base": self.request.base, "errors": errors, "notes": notes,
            "missing_tests": missing_tests,
        });
        destination.deliver(&text, &errors, &WithTests { head, tests: failures })?;
        Ok(exit)
    }
}
