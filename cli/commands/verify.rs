//! `flakesift verify`.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use flakesift_core::{
    report::SCHEMA,
    verification::{FixState, Verification},
};
use serde::Serialize;

use crate::{
    exit::Exit,
    git::Repository,
    output::{self, text::clean},
    session::{backend::project_folder, fixes, follow::make_private_folder},
    verifying::{
        Limits, Verifier, earlier,
        files::{Differences, ScratchCopy, edited_between, is_source},
        findings::{FindingFlags, Findings},
        unexamined, until_interrupted,
        version::Search,
    },
};

const USUAL_BUDGET: Duration = Duration::from_secs(600);
const ORDER_FILE: &str = "failing-order.txt";

#[derive(Args)]
pub struct Arguments {
    /// Each test's id, or a part of it
    #[arg(required = true, value_name = "TEST")]
    tests: Vec<String>,

    /// A commit that has the flake [default: the code at which it was found]
    #[arg(long, value_name = "REF")]
    before: Option<String>,

    #[command(flatten)]
    flags: FindingFlags,
}

#[derive(Serialize)]
struct Answer {
    schema: u32,
    state: FixState,
    #[serde(flatten)]
    verification: Verification,
}

pub fn verify(Arguments { tests, before, flags }: &Arguments) -> Result<Exit> {
    let (destination, project) = (flags.destination()?, project_folder()?.canonicalize()?);
    let before = before.as_ref().map(|name| Repository::of(&project)?.resolve(name)).transpose()?;
    let (mut all, mut edited) = (Verification::default(), Vec::new());
    let found = flags.find(tests)?;
    let limits = Limits::new(flags.budget(), USUAL_BUDGET, found.first().map_or(0, |first| first.setup.spec.seed));
    for findings in found {
        let earlier = match &before {
            Some(commit) => earlier::version(&project, commit, None)?,
            None => earlier::version(&project, &findings.commit, findings.kept.as_deref())?,
        };
        let Some(earlier) = earlier else {
            let reason = "The code at which it was found is not here. Give a commit that has the flake with --before.";
            all.tests
                .extend(findings.flakes.iter().map(|flake| unexamined(&flake.id, (FixState::Unknown, reason.into()))));
            continue;
        };
        let own = until_interrupted(compare(&project, &earlier, findings, &limits))?;
        all.tests.extend(own.tests);
        all.other_tests.runs += own.other_tests.runs;
        all.other_tests.only_nearby = all.other_tests.only_nearby.or(own.other_tests.only_nearby);
        all.other_tests.harmed.extend(own.other_tests.harmed);
        all.other_tests.unsettled.extend(own.other_tests.unsettled);
        edited.extend(earlier.into_keys().filter(|file| is_source(file)));
    }
    let summary =
        output::verification::summary(&all) + &other_order(&project, &all)? + &flags.record(&all, edited.iter())?;
    let answer = Answer { schema: SCHEMA, state: all.state(), verification: all };
    destination.deliver(&summary, &[], &answer)?;
    Ok(match answer.state {
        FixState::Fixed => Exit::Success,
        FixState::NotFixed => Exit::Found,
        FixState::Unknown => Exit::Undecided,
    })
}

async fn compare(project: &Path, earlier: &Differences, findings: Findings, limits: &Limits) -> Result<Verification> {
    let (Findings { mut flakes, known, setup, .. }, mut copy) = (findings, ScratchCopy::of(project)?);
    copy.switch_to(earlier)?;
    for flake in flakes.iter_mut().filter(|flake| flake.report.is_none()) {
        output::say(&format!("Looking for a way to make {} fail before the edit.", clean(&flake.id)));
        if let Some(mut found) = setup.search(&copy.folder, &flake.id, Search::Anything, limits.left() / 3).await? {
            let is_it = found.failures.iter().any(|own| flake.is_its_failure(&own.failure()));
            found.causes.retain(|_| is_it);
            found.failures.retain(|own| flake.is_its_failure(&own.failure()));
            found.failures.append(&mut flake.failures);
            *flake = found;
        }
    }
    let after = setup.open(project).await?;
    let before = setup.open(&copy.folder).await.context("cannot run the code before the edit")?;
    let edited = edited_between(project, earlier, &Differences::new());
    let verifier =
        Verifier { setup: &setup, before: &before, after: &after, after_folder: project, edited: &edited, limits };
    verifier.verify(&flakes, &known).await
}

/// A job can find the culprit in an order that was not known.
fn other_order(project: &Path, verification: &Verification) -> Result<String> {
    let Some(test) = verification.tests.iter().find(|test| !test.other_order.is_empty()) else {
        return Ok(String::new());
    };
    let path = make_private_folder(project.join(fixes::FOLDER))?.join(ORDER_FILE);
    std::fs::write(&path, test.other_order.join("\n") + "\n")?;
    let file = path.strip_prefix(project).unwrap_or(&path).to_string_lossy();
    let command = shlex::try_join(["flakesift", "run", "--target", &test.id, "--order", &file])?;
    Ok(format!("To find what else makes it fail: {}\n", clean(&command)))
}
