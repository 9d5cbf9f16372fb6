//! A read-only view of all that is known in a job, for experiments, rounds and verdicts.

use std::{cell::Ref, ops::Deref};

use flakesift_core::{
    order::Order,
    outcome::Mode,
    random::{Generator, Stream},
    report::FailureCount,
    run::{Launch, Load, Parallelism, Purpose, RunSpec},
    suite::TestIx,
};

use super::findings::Findings;
use crate::evidence::{Evidence, job::JobDefinition, ledger::TestLedger};

/// It borrows the evidence and the findings, so it must be dropped before an `await` or a report.
pub(crate) struct View<'a> {
    pub job: &'a JobDefinition,
    pub findings: Ref<'a, Findings>,
    pub(super) evidence: Ref<'a, Evidence>,
    pub(super) rule: StoppingRule,
}

/// The two questions that experiments may ask of the rounds, which they otherwise know nothing of.
#[derive(Clone, Copy)]
pub(crate) struct StoppingRule {
    pub needs_outcomes: fn(&View, TestIx) -> bool,
    pub needs_rounds: fn(&View, TestIx) -> bool,
}

impl Deref for View<'_> {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        &self.evidence
    }
}

impl View<'_> {
    /// Whether the test is yet to get scored outcomes of any mode.
    pub fn needs_outcomes(&self, test: TestIx) -> bool {
        (self.rule.needs_outcomes)(self, test)
    }

    /// Whether it is yet to get more than its one run alone. A healthy test's pass in that wakes no experiment, so none
    /// may wait for it.
    pub fn needs_rounds(&self, test: TestIx) -> bool {
        (self.rule.needs_rounds)(self, test)
    }

    pub fn is_concluded(&self, test: TestIx) -> bool {
        self.findings.of(test).conclusion.is_some()
    }

    /// A watched test is judged only once it has failed.
    pub fn only_watches(&self, test: TestIx) -> bool {
        self.job.watched.binary_search(&test).is_ok() && !self.has_failed(test)
    }

    /// A flake from before the change is not examined, once it has shown that it can still pass.
    pub fn is_known_and_passing(&self, test: TestIx) -> bool {
        let passes = || self.ledger[test].counts().everywhere().passed + self.native.of(test).tally.passed;
        self.job.is_known_flake(test) && self.has_failed(test) && passes() > 0
    }

    /// In our runs, or in those of the project's own command.
    pub fn has_failed(&self, test: TestIx) -> bool {
        self.ledger[test].has_failed() || self.native.of(test).tally.failed > 0
    }

    /// Its distinct failures in all of those.
    pub fn failures(&self, test: TestIx) -> Vec<FailureCount> {
        [self.ledger[test].failures().most_common_first(), self.native.of(test).failures.most_common_first()].concat()
    }

    pub fn can_fork(&self) -> bool {
        self.job.suite.abilities().forks && self.isolation().overlay
    }

    /// An isolated run of `test`: with its pin, and with the tests declared before it if it has shown a need for them.
    pub fn alone_spec(&self, test: TestIx, later: u32) -> RunSpec {
        let unit = self.job.suite.unit_of(&test);
        let (test, needs_declared) = (unit[0], unit.iter().any(|&member| self.ledger[member].needs_declared));
        let serial = self.ledger[test].alone_serial + later;
        let mut tests = if needs_declared { self.job.suite.declared_before(test) } else { Vec::new() };
        tests.extend(unit);
        let any = |holds: fn(&TestLedger) -> bool| unit.iter().any(|&member| holds(&self.ledger[member]));
        let is_apart = any(|entry| entry.solo_only);
        let is_first_and_healthy = serial == 0 && !is_apart && !any(TestLedger::has_failed);
        let forks = is_first_and_healthy && self.job.policy.allows(Mode::Isolated) && self.can_fork();
        // The fresh process that checks a fork's failure gets the same seeds, so that it is the same sample.
        let repeats_fork = serial == 1 && any(|entry| entry.failed_in_fork);
        let seeds =
            |serial: u32| Generator::new(self.job.seed, Stream::IsolatedSeeds, test.0.into(), serial.into()).seeds();
        RunSpec {
            mode: if self.job.policy.allows(Mode::Isolated) { Mode::Isolated } else { Mode::Probe },
            purpose: Purpose::Alone { test, serial },
            order: Order::Listed(tests),
            load: Load::OWN,
            seeds: if forks || repeats_fork { self.job.fork_seeds(seeds(0)) } else { seeds(serial) },
            launch: if forks { Launch::Forked } else { Launch::Fresh },
            parallelism: if is_apart { Parallelism::Solo } else { Parallelism::Any },
            isolation: self.isolation(),
            variation: None,
        }
    }
}
