//! Does the way that we run the suite change any outcome?
//!
//! The first runs of a job compare the overlay with a copy, a private network with the machine's, and parallel runs with
//! solo ones. They end in the job's [`Setup`], and only the runs that were made in that way count.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
};

use flakesift_core::{
    order::{Draw, Order},
    outcome::{Failure, Mode, Status},
    random::{Generator, Stream},
    report::counted,
    run::{Isolation, Launch, Load, Parallelism, Purpose, RunSpec},
    suite::TestIx,
};
use futures::future::join;

use crate::{
    evidence::{Amendment, Setup, run::Run},
    experiments::toolkit::{findings::JobEvent, handle::Handle},
    runtime::Placement,
};

/// How often a difference must recur. Chance does that once in 256 for the worst flake, and costs only speed.
const REPEATS: usize = 3;
/// A test that passes half the time with a network fails all these, and the first pass, once in 128.
const NETWORK_TRIES: usize = 6;
/// Failing "widely" is at least this many tests.
const WIDE: usize = 3;

/// One pass over an order: a run, and its remainders.
#[derive(Clone)]
struct BaselineRound {
    runs: Vec<Rc<Run>>,
}

impl BaselineRound {
    fn status(&self, test: TestIx) -> Status {
        let seen = self.runs.iter().rev().filter_map(|run| Some(run.status_at(run.position_of(test)?)));
        seen.into_iter().find(|&status| status != Status::NotRun).unwrap_or(Status::NotRun)
    }

    fn outcomes(&self) -> impl Iterator<Item = (TestIx, Status)> {
        self.runs.iter().flat_map(|run| run.outcomes())
    }

    fn tests(&self, chosen: impl Fn(Status) -> bool) -> Vec<TestIx> {
        self.outcomes().filter(|(_, status)| chosen(*status)).map(|(test, _)| test).collect()
    }

    /// Those of `tests` that passed here and ran without passing in `other`.
    fn better_than(&self, other: &Self, mut tests: Vec<TestIx>) -> Vec<TestIx> {
        tests.retain(|&test| {
            self.status(test) == Status::Passed && !matches!(other.status(test), Status::Passed | Status::NotRun)
        });
        tests
    }
}

#[derive(Clone, Copy, PartialEq)]
struct RunSettings {
    isolation: Isolation,
    parallelism: Parallelism,
}

struct Baseline {
    handle: Handle,
    order: Order,
    mode: Mode,
    serial: Cell<u32>,
    /// A difference is checked on the worker that had the failure, or that worker could pass for the difference.
    placement: RefCell<Placement>,
    /// Those under the conditions that are chosen in the end are evidence too.
    checks: RefCell<Vec<(RunSettings, BaselineRound)>>,
}

pub(crate) async fn establish(handle: Handle) {
    let job = &handle.job;
    if job.policy.only_measures {
        return;
    }
    let given = with_pins(&handle, &job.given_order);
    // An order from CI that holds every target makes a better first run than the original order.
    let starts_from_given = job.targets.len() < job.suite.len() && job.targets.iter().all(|test| given.contains(test));
    let isolation = if starts_from_given {
        Baseline::new(&handle, Order::Listed(given.clone()), Mode::Probe).choose_isolation().await
    } else if job.has_rounds() {
        let mode = if job.policy.allows(Mode::Original) { Mode::Original } else { Mode::Probe };
        Baseline::new(&handle, Order::whole(Draw::ORIGINAL, &job.suite), mode).choose_isolation().await
    } else {
        Isolation { overlay: job.suite.abilities().overlay, private_network: false }
    };
    handle.amend(Amendment::SetUp(Setup { isolation, isolates_all: job.policy.allows(Mode::Isolated) }));
    if !starts_from_given && !given.is_empty() {
        let baseline = Baseline::new(&handle, Order::Listed(given), Mode::Probe);
        baseline.serial.set(u32::MAX / 2);
        let parallelism = handle.view().parallelism(job.targets[0]);
        baseline
            .count(&baseline.pass(baseline.order.clone(), Mode::Probe, RunSettings { isolation, parallelism }).await);
    }
}

/// `order`, with each pin moved whole to where its first member stood.
fn with_pins(handle: &Handle, order: &[TestIx]) -> Vec<TestIx> {
    let mut seen = HashSet::new();
    order.iter().flat_map(|test| handle.suite().unit_of(test)).copied().filter(|&test| seen.insert(test)).collect()
}

/// Without a network, a call fails at once. So a timeout is no sign of that.
fn is_cut_off(Failure { error_type, message }: &Failure) -> bool {
    const WORDS: [&str; 7] =
        ["connect", "unreachable", "name resolution", "getaddrinfo", "unknownhost", "no such host", "fetch failed"];
    let text = format!("{error_type} {message}").to_lowercase();
    WORDS.iter().any(|word| text.contains(word))
}

impl Baseline {
    fn new(handle: &Handle, order: Order, mode: Mode) -> Self {
        let last_target =
            order.tests(handle.suite(), handle.job.seed).iter().rposition(|&test| handle.job.is_target(test));
        let order = order.slice(0, last_target.map_or(order.len(), |last| last + 1));
        Self {
            handle: handle.clone(),
            order,
            mode,
            serial: Cell::new(0),
            placement: RefCell::default(),
            checks: RefCell::default(),
        }
    }

    async fn choose_isolation(&self) -> Isolation {
        let abilities = self.handle.suite().abilities();
        let usual = Isolation { overlay: abilities.overlay, private_network: false };
        let open = RunSettings { isolation: usual, parallelism: Parallelism::Any };
        let private =
            RunSettings { isolation: Isolation { private_network: abilities.private_network, ..usual }, ..open };
        let counted_at_once = async {
            let pass = self.pass(self.order.clone(), self.mode, open).await;
            self.count(&pass);
            pass
        };
        // An order from CI is expected to fail, so its second pass is the check in a copy too, unless that differs.
        let copy = RunSettings { isolation: Isolation { overlay: false, ..private.isolation }, ..open };
        let beside = if matches!(self.order, Order::Listed(_)) { copy } else { private };
        let (first, mut second) = join(counted_at_once, self.pass(self.order.clone(), self.mode, beside)).await;
        if beside != private {
            if first.outcomes().eq(second.outcomes()) {
                return private.isolation;
            }
            second = self.pass(self.order.clone(), self.mode, private).await;
        }

        let mut chosen = private;
        let failing_in_parallel = self.failing_in_parallel(&first, &second, open).await;
        if let Some(example) = failing_in_parallel.first() {
            chosen = RunSettings { parallelism: Parallelism::Solo, ..open };
            self.note(format!(
                "Running one process at a time, because {} failed beside another run and passed solo, such as {}. \
                 To run in parallel, give each run its own resources by FLAKESIFT_SLOT.",
                counted(failing_in_parallel.len(), "test"),
                self.handle.suite().id(*example),
            ));
        } else if private != open {
            self.stay_with(&second);
            let worse = first.better_than(&second, second.tests(|status| status != Status::Passed));
            let mut needing = self.recurring(worse, open, private).await.first().copied();
            if needing.is_none() {
                needing = self.flaky_user_of_network(&first, &second, open, private).await;
            }
            if let Some(test) = needing {
                chosen = open;
                self.note(format!(
                    "Runs share this machine's network, because {} needs more than a loopback of its own.",
                    self.handle.suite().id(test)
                ));
            }
        }
        self.stay_with(&first);
        if usual.overlay
            && self.overlay_causes_failures(&first, RunSettings { parallelism: chosen.parallelism, ..open }).await
        {
            chosen.isolation.overlay = false;
        }

        let only_open_fails = second.better_than(&first, first.tests(Status::is_failure));
        let outside_interferes = chosen.isolation.private_network
            && chosen.isolation.overlay == usual.overlay
            && !self.recurring(only_open_fails, private, open).await.is_empty();
        if chosen.isolation.overlay != usual.overlay || chosen.parallelism == Parallelism::Solo || outside_interferes {
            self.handle.amend(Amendment::StartOver { runs_solo: chosen.parallelism == Parallelism::Solo });
            self.count(&self.pass(self.order.clone(), self.mode, chosen).await);
        } else if chosen == private {
            self.count(&second);
        }
        self.checks
            .take()
            .iter()
            .filter(|(conditions, _)| *conditions == chosen)
            .for_each(|(_, pass)| self.count(pass));
        chosen.isolation
    }

    fn stay_with(&self, pass: &BaselineRound) {
        self.placement.replace(Placement::On(pass.runs.iter().map(|run| run.origin.worker.clone()).collect()));
    }

    /// The tests that fail in parallel and pass solo, if there are many.
    async fn failing_in_parallel(
        &self,
        first: &BaselineRound,
        second: &BaselineRound,
        open: RunSettings,
    ) -> Vec<TestIx> {
        // A test that fails in both may be broken, but most collisions have a winner.
        let mut failed = first.better_than(second, second.tests(Status::is_failure));
        self.stay_with(if failed.is_empty() { first } else { second });
        failed.extend(second.better_than(first, first.tests(Status::is_failure)));
        if failed.len() < WIDE || !first.runs.iter().any(|run| run.had_other_runs()) {
            return Vec::new();
        }
        let solo = RunSettings { parallelism: Parallelism::Solo, ..open };
        let had_other_runs =
            self.recurring(failed, solo, RunSettings { parallelism: Parallelism::Copies(2), ..open }).await;
        if had_other_runs.len() >= WIDE { had_other_runs } else { Vec::new() }
    }

    /// A test that needs the network need not pass every time that it has one.
    async fn flaky_user_of_network(
        &self,
        first: &BaselineRound,
        second: &BaselineRound,
        open: RunSettings,
        private: RunSettings,
    ) -> Option<TestIx> {
        let cut_off = |run: &Rc<Run>| -> Vec<TestIx> {
            let view = self.handle.view();
            let held = view.held.get(&run.number).into_iter().flatten();
            let found = held.filter(|found| found.status.is_failure() && is_cut_off(&found.failure));
            found.map(|found| run.order[found.position as usize]).collect()
        };
        let mut tests: Vec<_> = second.runs.iter().flat_map(cut_off).collect();
        let mut passed_with_it: HashSet<_> = first.tests(|status| status == Status::Passed).into_iter().collect();
        for tries in 1..=NETWORK_TRIES {
            let order = self.through(&tests)?;
            let (with, without) = join(self.check(order.clone(), open), self.check(order, private)).await;
            tests.retain(|&test| without.status(test) != Status::Passed);
            passed_with_it.extend(with.tests(|status| status == Status::Passed));
            if let Some(&test) = tests.iter().find(|test| tries >= REPEATS && passed_with_it.contains(test)) {
                return Some(test);
            }
        }
        None
    }

    async fn overlay_causes_failures(&self, first: &BaselineRound, overlay: RunSettings) -> bool {
        let copy = RunSettings { isolation: Isolation { overlay: false, ..overlay.isolation }, ..overlay };
        let failed = first.tests(Status::is_failure);
        let Some(order) = self.through(&failed) else { return false };
        let cured = self.check(order, copy).await.better_than(first, failed);
        let Some(&test) = self.recurring(cured, copy, overlay).await.first() else { return false };
        self.note(format!(
            "Runs use a plain copy of the project, because {} fails in an overlay and passes in a copy.",
            self.handle.suite().id(test)
        ));
        true
    }

    /// Those of `tests` that keep passing under `good` conditions and never pass under `bad` ones.
    async fn recurring(&self, mut tests: Vec<TestIx>, good: RunSettings, bad: RunSettings) -> Vec<TestIx> {
        for _ in 0..REPEATS {
            let Some(order) = self.through(&tests) else { break };
            let (good, bad) = join(self.check(order.clone(), good), self.check(order, bad)).await;
            tests = good.better_than(&bad, tests);
        }
        tests
    }

    /// The baseline's order as far as the last of `tests`.
    fn through(&self, tests: &[TestIx]) -> Option<Order> {
        let tests: HashSet<_> = tests.iter().collect();
        let last = self
            .order
            .tests(self.handle.suite(), self.handle.job.seed)
            .iter()
            .rposition(|test| tests.contains(test))?;
        Some(self.order.slice(0, last + 1))
    }

    async fn check(&self, order: Order, conditions: RunSettings) -> BaselineRound {
        let pass = self.pass(order, Mode::Probe, conditions).await;
        // A job that only repeats is judged by just those repeats.
        if self.handle.job.policy.repeats.is_none() {
            self.checks.borrow_mut().push((conditions, pass.clone()));
        }
        pass
    }

    async fn pass(&self, order: Order, mode: Mode, conditions: RunSettings) -> BaselineRound {
        let serial = self.serial.replace(self.serial.get() + 1);
        let mut next = Some(RunSpec {
            mode,
            purpose: Purpose::Baseline { serial },
            variation: None,
            order,
            load: Load::Suite,
            seeds: Generator::new(self.handle.job.seed, Stream::BaselineSeeds, 0, serial.into()).seeds(),
            launch: Launch::Fresh,
            parallelism: conditions.parallelism,
            isolation: conditions.isolation,
        });
        let mut runs = Vec::new();
        while let Some(spec) = next {
            let placement = self.placement.borrow().clone();
            let run = self.handle.run_placed(spec, placement).await;
            next = run.remainder(self.handle.suite());
            runs.push(run);
        }
        BaselineRound { runs }
    }

    fn count(&self, pass: &BaselineRound) {
        pass.runs.iter().for_each(|run| self.handle.amend(Amendment::Admit(run.clone())));
    }

    fn note(&self, note: String) {
        self.handle.tell(JobEvent::Note(note));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiments::toolkit::fake::FakeSuite;
    use flakesift_core::{policy::Policy, suite::Abilities};

    #[test]
    fn a_test_that_needs_the_network_gets_it_and_its_failures_without_do_not_count() {
        let abilities = Abilities { private_network: true, ..Abilities::default() };
        let mut suite = FakeSuite::with(3, abilities, Policy::default(), |turn| {
            turn.test == 1 && turn.spec.isolation.private_network
        });
        suite.run(0, async |subject| establish(subject.handle).await);
        let view = suite.handle.view();
        assert!(!view.isolation().private_network && !view.ledger[TestIx(1)].has_failed());
        assert!(view.findings.notes[0].contains("because 1 needs more than a loopback"));
    }
}
