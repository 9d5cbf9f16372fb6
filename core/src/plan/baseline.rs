//! The first runs of a job. They measure the suite, and check that the way we run it changes no outcome.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    rc::Rc,
};

use futures::future::join;

use super::{
    Placement,
    finished::Run,
    lab::{Lab, Setting},
    ledger::Ledger,
};
use crate::{
    order::{Draw, Order},
    outcome::{Failure, Mode, Status},
    random::{Generator, Stream},
    report::counted,
    run::{Company, Isolation, Launch, Load, Purpose, RunSpec},
    suite::TestIx,
};

/// How often a difference must recur. Chance does that once in 256 for the worst flake, and costs only speed.
const REPEATS: usize = 3;
/// A test that passes half the time with a network fails all these, and the first pass, once in 128.
const NETWORK_TRIES: usize = 6;
/// Failing "widely" is at least this many tests.
const WIDE: usize = 3;

/// One pass over an order: a run, and its remainders.
#[derive(Clone)]
struct Pass {
    runs: Vec<Rc<Run>>,
}

impl Pass {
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
struct Conditions {
    isolation: Isolation,
    company: Company,
}

struct Baseline {
    lab: Lab,
    order: Order,
    mode: Mode,
    serial: Cell<u32>,
    /// A difference is checked on the worker that had the failure, or that worker could pass for the difference.
    placement: RefCell<Placement>,
    /// Those under the conditions that are chosen in the end are evidence too.
    checks: RefCell<Vec<(Conditions, Pass)>>,
}

pub(crate) async fn establish(lab: Lab) {
    let job = &lab.job;
    let given = with_pins(&lab, &job.given_order);
    // An order from CI that holds every target makes a better first run than the original order.
    let starts_from_given = job.targets.len() < job.suite.len() && job.targets.iter().all(|test| given.contains(test));
    let isolation = if starts_from_given {
        Baseline::new(&lab, Order::Listed(given.clone()), Mode::Probe).choose_isolation().await
    } else if job.has_rounds() {
        let mode = if job.policy.allows(Mode::Original) { Mode::Original } else { Mode::Probe };
        Baseline::new(&lab, Order::whole(Draw::ORIGINAL, &job.suite), mode).choose_isolation().await
    } else {
        Isolation { overlay: job.suite.abilities().overlay, private_network: false }
    };
    lab.publish(|state| {
        state.setting = Some(Setting { isolation, isolates_all: job.policy.allows(Mode::Isolated) });
        super::isolation::reconsider(&lab, state);
        state.held.clear();
    });
    if !starts_from_given && !given.is_empty() {
        let baseline = Baseline::new(&lab, Order::Listed(given), Mode::Probe);
        baseline.serial.set(u32::MAX / 2);
        let company = lab.state().company(job.targets[0]);
        baseline.count(&baseline.pass(baseline.order.clone(), Mode::Probe, Conditions { isolation, company }).await);
    }
}

/// `order`, with each pin moved whole to where its first member stood.
fn with_pins(lab: &Lab, order: &[TestIx]) -> Vec<TestIx> {
    let mut seen = HashSet::new();
    order.iter().flat_map(|test| lab.suite().unit_of(test)).copied().filter(|&test| seen.insert(test)).collect()
}

/// Without a network, a call fails at once. So a timeout is no sign of that.
fn is_cut_off(Failure { error_type, message }: &Failure) -> bool {
    const WORDS: [&str; 7] =
        ["connect", "unreachable", "name resolution", "getaddrinfo", "unknownhost", "no such host", "fetch failed"];
    let text = format!("{error_type} {message}").to_lowercase();
    WORDS.iter().any(|word| text.contains(word))
}

impl Baseline {
    fn new(lab: &Lab, order: Order, mode: Mode) -> Self {
        let last_target = order.tests(lab.suite(), lab.job.seed).iter().rposition(|&test| lab.job.is_target(test));
        let order = order.slice(0, last_target.map_or(order.len(), |last| last + 1));
        Self {
            lab: lab.clone(),
            order,
            mode,
            serial: Cell::new(0),
            placement: RefCell::default(),
            checks: RefCell::default(),
        }
    }

    async fn choose_isolation(&self) -> Isolation {
        let abilities = self.lab.suite().abilities();
        let usual = Isolation { overlay: abilities.overlay, private_network: false };
        let open = Conditions { isolation: usual, company: Company::Any };
        let private =
            Conditions { isolation: Isolation { private_network: abilities.private_network, ..usual }, ..open };
        let counted_at_once = async {
            let pass = self.pass(self.order.clone(), self.mode, open).await;
            self.count(&pass);
            pass
        };
        // An order from CI is expected to fail, so its second pass is the check in a copy too, unless that differs.
        let copy = Conditions { isolation: Isolation { overlay: false, ..private.isolation }, ..open };
        let beside = if matches!(self.order, Order::Listed(_)) { copy } else { private };
        let (first, mut second) = join(counted_at_once, self.pass(self.order.clone(), self.mode, beside)).await;
        if beside != private {
            if first.outcomes().eq(second.outcomes()) {
                return private.isolation;
            }
            second = self.pass(self.order.clone(), self.mode, private).await;
        }

        let mut chosen = private;
        let crowding = self.crowding(&first, &second, open).await;
        if let Some(example) = crowding.first() {
            chosen = Conditions { company: Company::Solo, ..open };
            self.note(format!(
                "Running one process at a time, because {} failed beside another run and passed solo, such as {}. \
                 To run in parallel, give each run its own resources by FLAKESIFT_SLOT.",
                counted(crowding.len(), "test"),
                self.lab.suite().id(*example),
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
                    self.lab.suite().id(test)
                ));
            }
        }
        self.stay_with(&first);
        if usual.overlay && self.overlay_causes_failures(&first, Conditions { company: chosen.company, ..open }).await {
            chosen.isolation.overlay = false;
        }

        let only_open_fails = second.better_than(&first, first.tests(Status::is_failure));
        let outside_interferes = chosen.isolation.private_network
            && chosen.isolation.overlay == usual.overlay
            && !self.recurring(only_open_fails, private, open).await.is_empty();
        if chosen.isolation.overlay != usual.overlay || chosen.company == Company::Solo || outside_interferes {
            self.start_over(chosen.company);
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

    fn stay_with(&self, pass: &Pass) {
        self.placement.replace(Placement::On(pass.runs.iter().map(|run| run.origin.worker.clone()).collect()));
    }

    /// The tests that fail in parallel and pass solo, if there are many.
    async fn crowding(&self, first: &Pass, second: &Pass, open: Conditions) -> Vec<TestIx> {
        // A test that fails in both may be broken, but most collisions have a winner.
        let mut failed = first.better_than(second, second.tests(Status::is_failure));
        self.stay_with(if failed.is_empty() { first } else { second });
        failed.extend(second.better_than(first, first.tests(Status::is_failure)));
        if failed.len() < WIDE || !first.runs.iter().any(|run| run.crowded()) {
            return Vec::new();
        }
        let solo = Conditions { company: Company::Solo, ..open };
        let crowded = self.recurring(failed, solo, Conditions { company: Company::Crowd(2), ..open }).await;
        if crowded.len() >= WIDE { crowded } else { Vec::new() }
    }

    /// A test that needs the network need not pass every time that it has one.
    async fn flaky_user_of_network(
        &self,
        first: &Pass,
        second: &Pass,
        open: Conditions,
        private: Conditions,
    ) -> Option<TestIx> {
        let cut_off = |run: &Rc<Run>| -> Vec<TestIx> {
            let state = self.lab.state();
            let held = state.held.get(&run.number).into_iter().flatten();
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

    async fn overlay_causes_failures(&self, first: &Pass, overlay: Conditions) -> bool {
        let copy = Conditions { isolation: Isolation { overlay: false, ..overlay.isolation }, ..overlay };
        let failed = first.tests(Status::is_failure);
        let Some(order) = self.through(&failed) else { return false };
        let cured = self.check(order, copy).await.better_than(first, failed);
        let Some(&test) = self.recurring(cured, copy, overlay).await.first() else { return false };
        self.note(format!(
            "Runs use a plain copy of the project, because {} fails in an overlay and passes in a copy.",
            self.lab.suite().id(test)
        ));
        true
    }

    /// Those of `tests` that keep passing under `good` conditions and never pass under `bad` ones.
    async fn recurring(&self, mut tests: Vec<TestIx>, good: Conditions, bad: Conditions) -> Vec<TestIx> {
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
        let last =
            self.order.tests(self.lab.suite(), self.lab.job.seed).iter().rposition(|test| tests.contains(test))?;
        Some(self.order.slice(0, last + 1))
    }

    async fn check(&self, order: Order, conditions: Conditions) -> Pass {
        let pass = self.pass(order, Mode::Probe, conditions).await;
        // A job that only repeats is judged by just those repeats.
        if self.lab.job.policy.repeats.is_none() {
            self.checks.borrow_mut().push((conditions, pass.clone()));
        }
        pass
    }

    async fn pass(&self, order: Order, mode: Mode, conditions: Conditions) -> Pass {
        let serial = self.serial.replace(self.serial.get() + 1);
        let mut next = Some(RunSpec {
            mode,
            purpose: Purpose::Baseline { serial },
            twist: None,
            order,
            load: Load::Suite,
            seeds: Generator::new(self.lab.job.seed, Stream::BaselineSeeds, 0, serial.into()).seeds(),
            launch: Launch::Fresh,
            company: conditions.company,
            isolation: conditions.isolation,
        });
        let mut runs = Vec::new();
        while let Some(spec) = next {
            let placement = self.placement.borrow().clone();
            let run = self.lab.run_placed(spec, placement).await;
            next = run.remainder(self.lab.suite());
            runs.push(run);
        }
        Pass { runs }
    }

    fn count(&self, pass: &Pass) {
        self.lab.publish(|state| {
            for run in &pass.runs {
                let exceptions = state.held.remove(&run.number).unwrap_or_default();
                state.enter(run, &exceptions, self.lab.suite());
            }
        });
    }

    /// Forgets every outcome so far, since the conditions that gave them are not to be trusted.
    fn start_over(&self, company: Company) {
        let mut state = self.lab.state_mut();
        state.ledger = Ledger::new(self.lab.suite().len());
        state.notable.clear();
        state.disputes.clear();
        if company == Company::Solo {
            self.lab.suite().indices().for_each(|test| state.ledger.keep_apart(test));
        }
    }

    fn note(&self, note: String) {
        self.lab.state_mut().note(note);
    }
}
