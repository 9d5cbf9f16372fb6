//! What does a culprit leave behind, and which tests clean that up?
//!
//! Each OD test's culprit is run again, with parts of what it changed restored before the victim. A leak is confirmed
//! only if restoring just those changes undoes the effect on new runs.

mod cleaners;

use std::{
    cell::Cell,
    collections::{HashSet, VecDeque},
    rc::Rc,
};

use flakesift_core::{
    outcome::Side,
    report::{Change, Kind, Leak, StateKind},
    run::{RunSpec, Variation},
    signature::Signature,
    suite::TestIx,
};
use futures::future::join_all;

use crate::{
    evidence::{job::JobDefinition, run::Run},
    experiments::toolkit::{
        conclusion::Conclusion,
        context::Step,
        findings::{Observation, TestFindings},
        handle::Handle,
        minimise::{Oracle, minimise},
        subject::Subject,
        view::View,
    },
};

/// For each test.
const MOST_RUNS: u32 = 48;
/// New runs that must agree with the search. With fewer, a culprit that works only most times gets a leak by luck.
const CONFIRMATIONS: u32 = 3;
/// Of changes that are not shown to matter.
const MOST_SHOWN: usize = 5;

/// Waits for the rounds and the investigations, which matter more and show where cleaners are.
pub(super) async fn examine_culprits(handle: Handle) {
    let JobDefinition { policy, suite, targets, .. } = &*handle.job;
    if policy.no_leaks || !suite.abilities().inspects_files {
        return;
    }
    let mut examined = HashSet::new();
    loop {
        let unexamined = |view: &View| {
            let is_od = |found: &TestFindings| matches!(found.conclusion, Some(Conclusion::OrderDependent(_)));
            let all = view.findings.by_test.iter().filter(|(test, found)| is_od(found) && !examined.contains(*test));
            let tests: Vec<TestIx> = all.map(|(&test, _)| test).collect();
            let is_time = !tests.is_empty()
                && !targets.iter().any(|&test| view.needs_rounds(test))
                && !view.findings.by_test.values().any(TestFindings::is_open);
            is_time.then_some(tests)
        };
        let mut tests = handle.until(unexamined).await;
        tests.sort_unstable();
        examined.extend(tests.iter().copied());
        let mut groups: Vec<Vec<LeakSearch>> = Vec::new();
        for one in tests.into_iter().filter_map(|test| LeakSearch::of(&handle, test)) {
            match groups.iter_mut().find(|group| group[0].steps == one.steps) {
                Some(group) => group.push(one),
                None => groups.push(vec![one]),
            }
        }
        // What the first victim of a polluter finds is nearly always the others' too.
        let examine = async |group: &Vec<LeakSearch>| {
            let (leak, cleaners) = group[0].conclude(&[], &[]).await;
            join_all(group[1..].iter().map(|other| other.conclude(&leak, &cleaners))).await;
        };
        join_all(groups.iter().map(examine)).await;
    }
}

/// What has become of the culprit's effect in a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Stays,
    Gone,
    /// The test failed in a new way, so something that it needs was restored too.
    Spoilt,
}

struct LeakSearch {
    subject: Subject,
    steps: Vec<Step>,
    kind: Kind,
    is_reliable: bool,
    failures: Vec<Signature>,
    runs: Cell<u32>,
    /// A new process is free of the state, so it is in no file.
    is_in_process: Cell<bool>,
}

fn unconfirmed(seen: &[Change]) -> Option<Leak> {
    let changes = Vec::from_iter(seen.iter().filter(|own| own.kind != StateKind::Mocks).take(MOST_SHOWN).cloned());
    (!changes.is_empty()).then_some(Leak { changes, confirmed: false })
}

impl LeakSearch {
    /// Nothing unless tests are its culprit.
    fn of(handle: &Handle, test: TestIx) -> Option<Self> {
        let (mut subject, view) = (Subject::new(handle, test), handle.view());
        let Some(Conclusion::OrderDependent(od)) = &view.findings.of(test).conclusion else { return None };
        subject.base.clone_from(&od.base);
        let failures = view.ledger[test].failures().most_common_first().iter().map(Signature::of_counted).collect();
        let steps = Some(od.steps.clone()).filter(|steps| !steps.is_empty() && od.imports.is_empty())?;
        Some(Self {
            subject,
            steps,
            kind: od.kind,
            is_reliable: od.is_reliable,
            failures,
            runs: Cell::new(0),
            is_in_process: Cell::new(false),
        })
    }

    /// Takes and gives the changes that matter, and the cleaners.
    async fn conclude(&self, known: &[Change], known_cleaners: &[TestIx]) -> (Vec<Change>, Vec<TestIx>) {
        let leak = self.leak(known).await;
        let cleaners = match self.kind == Kind::Victim && self.is_reliable {
            true => cleaners::find(&self.subject, &self.steps, known_cleaners).await,
            false => Vec::new(),
        };
        let confirmed = leak.iter().filter(|leak| leak.confirmed).flat_map(|leak| leak.changes.clone()).collect();
        self.subject.report(Observation::Leak(leak));
        self.subject.report(Observation::Cleaners(cleaners.clone()));
        (confirmed, cleaners)
    }

    async fn leak(&self, known: &[Change]) -> Option<Leak> {
        let (run, abilities) = (self.inspect(&[]).await, self.subject.suite().abilities());
        let effect = self.effect_in(&run);
        if effect == Effect::Gone && self.is_reliable && !abilities.inspects_memory && self.undoes(&[], 1).await {
            self.is_in_process.set(true);
            let leak = if abilities.inspects_in_process { self.leak_in_process(known).await } else { None };
            if !leak.as_ref().is_some_and(|leak| leak.confirmed) {
                self.subject.note("The state is in the process, not in a file: a new process is free of it.".into());
            }
            return leak;
        }
        if effect == Effect::Stays && self.is_reliable {
            if let Some(leak) = self.confirmed(known, &run.changes).await {
                return Some(leak);
            }
            let note = match run.changes.is_empty() {
                true => "Its culprit was seen to change nothing. The state may be in a database or another server.",
                false => "Restoring what its culprit was seen to change did not undo the effect.",
            };
            self.subject.note(note.into());
        }
        unconfirmed(&run.changes)
    }

    /// Looking at the process can itself undo the effect, and restoring anything would then seem to.
    async fn leak_in_process(&self, known: &[Change]) -> Option<Leak> {
        let run = Some(self.inspect(&[]).await).filter(|run| self.effect_in(run) == Effect::Stays)?;
        self.confirmed(known, &run.changes).await.or_else(|| unconfirmed(&run.changes))
    }

    async fn confirmed(&self, known: &[Change], seen: &[Change]) -> Option<Leak> {
        let is_known = !known.is_empty() && self.undoes(known, CONFIRMATIONS - 1).await;
        let changes = if is_known { known.to_vec() } else { self.narrow(seen).await? };
        Some(Leak { changes, confirmed: true })
    }

    async fn inspect(&self, restore: &[Change]) -> Rc<Run> {
        self.runs.set(self.runs.get() + 1);
        let Subject { handle, test, .. } = &self.subject;
        let spec = self.subject.spec(&self.steps, self.subject.fresh_seeds());
        let own = handle.suite().unit_of(test).partition_point(|member| member <= test);
        let (tests, is_in_process) = (spec.order.len().saturating_sub(own) as u32, self.is_in_process.get());
        let variation = Variation::Inspected { tests, restore: restore.to_vec(), is_in_process };
        handle.run(RunSpec { variation: Some(variation), ..spec }).await
    }

    fn effect_in(&self, run: &Run) -> Effect {
        let is_usual = |failure| self.failures.iter().any(|usual| usual.resembles(&Signature::of(failure)));
        let side = self.subject.side_in(run).filter(|_| run.failure_of(self.subject.test).is_none_or(is_usual));
        match (side, self.kind) {
            (Some(Side::Fail), Kind::Victim) | (Some(Side::Pass), Kind::Brittle) => Effect::Stays,
            (Some(_), _) => Effect::Gone,
            (None, _) => Effect::Spoilt,
        }
    }

    async fn restoring(&self, changes: &[Change]) -> Effect {
        if self.runs.get() >= MOST_RUNS { Effect::Stays } else { self.effect_in(&*self.inspect(changes).await) }
    }

    async fn undoes(&self, restore: &[Change], times: u32) -> bool {
        let runs = join_all((0..times).map(|_| self.inspect(restore))).await;
        runs.iter().all(|run| self.effect_in(run) == Effect::Gone)
    }

    /// A set of `changes` that is enough, and from which none can be left out.
    async fn narrow(&self, changes: &[Change]) -> Option<Vec<Change>> {
        let enough = self.any_that_is_enough(changes).await?;
        // The likeliest come first.
        let weights = (1..=enough.len()).map(|place| 1.0 / place as f64).collect();
        let enough = minimise(enough, weights, self).await?;
        let is_minimal = self.runs.get() < MOST_RUNS;
        (is_minimal && self.undoes(&enough, CONFIRMATIONS).await).then_some(enough)
    }

    /// The likeliest alone, then all, and the halves of any part that spoils the test. Then a few more alone, since
    /// restoring too much can bring about the very failure that is to go.
    async fn any_that_is_enough<'a>(&self, changes: &'a [Change]) -> Option<&'a [Change]> {
        let mut parts = VecDeque::from([changes.get(..1)?]);
        parts.extend((changes.len() > 1).then_some(changes));
        let mut singles = changes.chunks(1).take(MOST_SHOWN).skip(1);
        while let Some(part) = parts.pop_front().or_else(|| singles.next()) {
            match self.restoring(part).await {
                Effect::Gone => return Some(part),
                Effect::Spoilt if part.len() > 1 => parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2))),
                Effect::Spoilt | Effect::Stays => {}
            }
        }
        None
    }
}

impl Oracle<Change> for LeakSearch {
    async fn shows(&self, changes: &[Change]) -> bool {
        self.restoring(changes).await == Effect::Gone
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::FakeSuite;
    use flakesift_core::{outcome::Failure, report::StateChangeKind};

    fn change(name: &str) -> Change {
        Change::new(StateKind::File, name, StateChangeKind::Created)
    }

    #[test]
    fn the_leak_is_what_must_be_restored_and_the_cleaner_is_the_test_that_does_that() {
        let mut suite = FakeSuite::new(5, |turn| {
            let is_restored = |name| matches!(&turn.spec.variation, Some(Variation::Inspected { restore, .. }) if restore.contains(&change(name)));
            turn.test == 0
                && turn.before.contains(&1)
                && !turn.before.contains(&3)
                && !(is_restored("b") && is_restored("e"))
        });
        suite.adjust = |_, result| result.changes = ["a", "b", "c", "d", "e", "f"].map(change).into();
        suite.round("a", &[1, 0]);
        suite.round("a", &[1, 2, 3, 4, 0]);
        let found = suite.run(0, async |subject| {
            let (steps, failures) = (vec![Step::Test(TestIx(1))], vec![Signature::of(&Failure::default())]);
            LeakSearch {
                subject,
                steps,
                kind: Kind::Victim,
                is_reliable: true,
                failures,
                runs: Cell::new(0),
                is_in_process: Cell::new(false),
            }
            .conclude(&[], &[])
            .await
        });
        assert_eq!(found, (vec![change("b"), change("e")], vec![TestIx(3)]));
    }
}
