//! Finds what a culprit leaves behind, by restoring parts of what it changed and running its victim.

use std::{cell::Cell, collections::VecDeque, rc::Rc};

use futures::future::join_all;

use super::{Conclusion, cleaners, context::Step, subject::Subject};
use crate::{
    history::signature::Signature,
    outcome::Side,
    plan::{
        finished::Run,
        lab::{Lab, State},
        needs::needs_rounds,
    },
    report::{Change, Kind, Leak},
    run::{RunSpec, Twist},
    suite::TestIx,
};

/// For each test.
const MOST_RUNS: u32 = 48;
/// New runs that must agree with the search. With fewer, a culprit that works only most times gets a leak by luck.
const CONFIRMATIONS: u32 = 3;
/// Of changes that are not shown to matter.
const MOST_SHOWN: usize = 5;

/// Waits for the rounds and the investigations, which matter more and show where cleaners are.
pub(super) async fn examine_culprits(lab: Lab) {
    let is_time = |state: &State| {
        !state.board.unexamined.is_empty()
            && !lab.job.targets.iter().any(|&test| needs_rounds(&lab.job, state, test))
            && !state.cases.values().any(|case| case.is_open())
    };
    loop {
        lab.until(|state| is_time(state).then_some(())).await;
        let mut tests = std::mem::take(&mut lab.state_mut().board.unexamined);
        tests.sort_unstable();
        let mut groups: Vec<Vec<Examination>> = Vec::new();
        for one in tests.into_iter().filter_map(|test| Examination::of(&lab, test)) {
            match groups.iter_mut().find(|group| group[0].steps == one.steps) {
                Some(group) => group.push(one),
                None => groups.push(vec![one]),
            }
        }
        // What the first victim of a polluter finds is nearly always the others' too.
        let examine = async |group: &Vec<Examination>| {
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

struct Examination {
    subject: Subject,
    steps: Vec<Step>,
    kind: Kind,
    is_reliable: bool,
    failures: Vec<Signature>,
    runs: Cell<u32>,
}

impl Examination {
    /// Nothing unless tests are its culprit.
    fn of(lab: &Lab, test: TestIx) -> Option<Self> {
        let (mut subject, state) = (Subject::new(lab, test), lab.state());
        let Some(Conclusion::OrderDependent(od)) = &state.cases.get(&test)?.conclusion else { return None };
        subject.base.clone_from(&od.base);
        let failures = state.ledger[test].failures().most_common_first().iter().map(Signature::of_counted).collect();
        let steps = Some(od.steps.clone()).filter(|steps| !steps.is_empty() && od.imports.is_empty())?;
        Some(Self { subject, steps, kind: od.kind, is_reliable: od.is_reliable, failures, runs: Cell::new(0) })
    }

    /// Takes and gives the changes that matter, and the cleaners.
    async fn conclude(&self, known: &[Change], known_cleaners: &[TestIx]) -> (Vec<Change>, Vec<TestIx>) {
        let leak = self.leak(known).await;
        let cleaners = match self.kind == Kind::Victim && self.is_reliable {
            true => cleaners::find(&self.subject, &self.steps, known_cleaners).await,
            false => Vec::new(),
        };
        let confirmed = leak.iter().filter(|leak| leak.confirmed).flat_map(|leak| leak.changes.clone()).collect();
        let mut state = self.subject.lab.state_mut();
        let case = state.case(self.subject.test);
        (case.leak, case.cleaners) = (leak, cleaners.clone());
        (confirmed, cleaners)
    }

    async fn leak(&self, known: &[Change]) -> Option<Leak> {
        let run = self.inspect(&[]).await;
        let (effect, sees_memory) = (self.effect_in(&run), self.subject.suite().abilities().inspects_memory);
        if effect == Effect::Gone && self.is_reliable && !sees_memory && self.undoes(&[], 1).await {
            self.subject.note("The state is in the process, not in a file: a new process is free of it.".into());
            return None;
        }
        if effect == Effect::Stays && self.is_reliable {
            if !known.is_empty() && self.undoes(known, CONFIRMATIONS - 1).await {
                return Some(Leak { changes: known.to_vec(), confirmed: true });
            }
            if let Some(changes) = self.narrow(&run.changes).await {
                return Some(Leak { changes, confirmed: true });
            }
            let note = match run.changes.is_empty() {
                true => "Its culprit was seen to change nothing. The state may be in a database or another server.",
                false => "Restoring what its culprit was seen to change did not undo the effect.",
            };
            self.subject.note(note.into());
        }
        let changes: Vec<Change> = run.changes.iter().take(MOST_SHOWN).cloned().collect();
        (!changes.is_empty()).then_some(Leak { changes, confirmed: false })
    }

    async fn inspect(&self, restore: &[Change]) -> Rc<Run> {
        self.runs.set(self.runs.get() + 1);
        let Subject { lab, test, .. } = &self.subject;
        let spec = self.subject.spec(&self.steps, self.subject.fresh_seeds());
        let own = lab.suite().unit_of(test).partition_point(|member| member <= test);
        let twist = Twist::Inspected { tests: spec.order.len().saturating_sub(own) as u32, restore: restore.to_vec() };
        lab.run(RunSpec { twist: Some(twist), ..spec }).await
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
        let mut enough = self.any_that_is_enough(changes).await?.to_vec();
        let mut step = enough.len().div_ceil(2);
        while enough.len() > 1 {
            // From the end, since the likeliest come first.
            let mut end = enough.len();
            while end > 0 {
                let start = end.saturating_sub(step);
                let rest = [&enough[..start], &enough[end..]].concat();
                if !rest.is_empty() && self.restoring(&rest).await == Effect::Gone {
                    enough = rest;
                }
                end = start;
            }
            if step == 1 {
                break;
            }
            step = step.min(enough.len()).div_ceil(2);
        }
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
