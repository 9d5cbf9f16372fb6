//! Jobs that follow one another on a model suite, each with what the earlier ones leave.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use flakesift_core::{
    carried::{Carried, CarriedTest, Coverage, meetings_with},
    history::carrying::TELLING_FAILURES,
    outcome::Mode,
    policy::{Limits, Policy},
    report::{TestReport, Verdict},
    suite::TestIx,
};

use crate::{
    job::{Ended, Job},
    marking::{Marks, Share},
    model::{Model, Rule, When},
};

impl Ended {
    /// What the next job carries, if the tests `new` are written in between. `before` is what this one carried.
    pub fn leaves(&self, model: &Model, before: &Carried, new: &[TestIx]) -> Carried {
        let test = |(at, report): (u32, &TestReport)| {
            let mut test = before.of(TestIx(at)).cloned().unwrap_or_default();
            Mode::SCORED.into_iter().for_each(|mode| test.passes[mode] += report.outcomes.of(mode).passed);
            match new.contains(&TestIx(at)) || report.has_failed() {
                true if report.verdict == Verdict::Nod
                    && report.outcomes.total().failed >= TELLING_FAILURES
                    && new.is_empty() =>
                {
                    CarriedTest { is_nod: true, ..CarriedTest::default() }
                }
                true => CarriedTest { is_new: true, ..CarriedTest::default() },
                false => CarriedTest { is_new: false, ..test },
            }
        };
        let mut tests: Vec<_> = (0..).zip(&self.report.tests).map(test).collect();
        let (new, owed) = (tests.iter().filter(|test| test.is_new).count(), self.coverage.meetings);
        tests.iter_mut().for_each(|test| test.is_new |= owed > 0);
        let meetings = owed.max(meetings_with(new, model.abilities.hosting));
        Carried { tests, coverage: Coverage { meetings, ..self.coverage }, untraced: Vec::new() }
    }
}

/// The part of a model's order dependence that a commit brings.
#[derive(Clone, Copy)]
pub enum Addition {
    /// The polluters. A brittle test is new itself.
    Culprits,
    Victims,
}

fn added(model: &Model, addition: Addition) -> Vec<TestIx> {
    let of_test = |(&test, rules): (&TestIx, &Vec<Rule>)| match (addition, rules.first().map(|rule| &rule.when)) {
        (Addition::Culprits, Some(When::After(chains))) => {
            chains.iter().flat_map(|chain| chain.polluters.clone()).collect()
        }
        _ => vec![test],
    };
    model.rules.iter().flat_map(of_test).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Of a fresh job, one that carries, and the gate, after a commit. Their executions are against the fresh job's.
pub fn after_commit(model: &Model, addition: Addition, seed: u64) -> Result<[Marks; 3]> {
    let (healthy, new) = (Model { rules: Default::default(), ..model.clone() }, added(model, addition));
    let carried = Job::with_seed(!seed).run(&healthy)?.leaves(model, &Carried::default(), &new);
    let job = Job::with_seed(seed);
    let jobs = [job.clone(), Job { carried, ..job.clone() }, Job { changed: Some(new), ..job }];
    let mut marks = [Marks::default(); 3];
    for (at, job) in jobs.iter().enumerate() {
        marks[at] = Marks::of(model, &job.run(model)?.report);
        // The gate does not report the victims that it misses.
        (marks[at].od_explained.of, marks[at].executions.of) = (model.rules.len() as u64, marks[0].executions.count);
    }
    Ok(marks)
}

/// The model's flakes that have failed by the first night and by the last. Each has the time of a healthy suite's job.
pub fn flakes_seen(model: &Model, nights: u64, seed: u64) -> Result<[Share; 2]> {
    let usual =
        Job::with_seed(seed).run(&Model { rules: Default::default(), ..model.clone() })?.report.cost.wall_seconds;
    let limits = Limits { max_runs: None, budget: Some(Duration::from_secs_f64(usual)) };
    let (policy, mut carried, mut seen) =
        (Policy { deepen: true, limits, ..Policy::default() }, Carried::default(), BTreeSet::new());
    let mut counts = Vec::new();
    for night in 0..nights {
        let ended =
            Job { policy: policy.clone(), carried: carried.clone(), ..Job::with_seed(seed.wrapping_add(night)) }
                .run(model)?;
        seen.extend(ended.report.tests.iter().filter(|test| test.has_failed()).map(|test| test.id.clone()));
        counts.push(seen.len() as u64);
        carried = ended.leaves(model, &carried, &[]);
    }
    Ok([counts.first(), counts.last()]
        .map(|count| Share { count: count.copied().unwrap_or(0), of: model.rules.len() as u64 }))
}
