//! Puts a confirmed race into a test's report.

use flakesift_core::{
    overlap::{Interval, TICK_MICROS},
    report::{Bar, Cause, FailureCount, Race, Resource, ResourceKind, Sensitivity, TestReport, Verdict},
    run::RunSpec,
    suite::{Suite, TestIx},
};

use crate::{
    evidence::{job::JobDefinition, native::Seen},
    experiments::toolkit::conclusion::ConfirmedRace,
};

const MOST_BARS: usize = 60;

pub(super) fn describe(
    report: &mut TestReport,
    (test, race): (TestIx, &ConfirmedRace),
    job: &JobDefinition,
    native: &Seen,
    replay: &mut dyn FnMut(&RunSpec) -> (String, String),
) {
    if matches!(report.verdict, Verdict::Od | Verdict::Broken) {
        return;
    }
    let (suite, reproduce) = (&job.suite, race.failing.describe(replay));
    report.partners = race.partners.iter().map(|&partner| suite.id(partner).to_owned()).collect();
    if !report.has_failed() {
        let (with, without) = (race.comparison.treatment, race.comparison.control);
        let failure = race.failure.clone().map(|failure| FailureCount::new(failure, with.failed));
        let (cause, condition, description) = (Cause::Concurrency, "overlap".into(), "when they overlap".into());
        let reproduce = reproduce.clone();
        let (delay_millis, line, in_history, earlier_job) = Default::default();
        let own = Sensitivity {
            cause,
            condition,
            description,
            with,
            without,
            failure,
            reproduce,
            delay_millis,
            line,
            in_history,
            earlier_job,
        };
        report.conditions.insert(0, own);
        report.sensitive = true;
    }
    let has_port = race.shared.iter().any(|resource| resource.kind == ResourceKind::Port);
    let port = race.failure.as_ref().and_then(|failure| port_in_use(&failure.message)).filter(|_| !has_port);
    let shared = port.into_iter().chain(race.shared.iter().cloned()).collect();
    let (command, runs) = (native.command.clone(), native.tally.total() - native.retried);
    report.set_race(Race { command, runs, shared, lanes: bars(test, race, suite) }, job.policy.prior);
    (report.cause, report.reproduce, report.ruled_out) = (Some(Cause::Concurrency), Some(reproduce), Vec::new());
    report.reproduced = report.reproduced.map(|_| true);
    report.advice = report.fitting_advice().map(|advice| format!("{advice} {}", race.advice).trim_end().to_owned());
}

/// Go's sockets cannot be traced, but its error names the port: "listen tcp :8080: bind: address already in use".
fn port_in_use(message: &str) -> Option<Resource> {
    let port: u16 = message.split_once(": bind: address already in use")?.0.rsplit(':').next()?.parse().ok()?;
    Some(Resource { kind: ResourceKind::Port, name: port.to_string() })
}

/// The test, its partners, and the tests that ran nearest to it.
fn bars(test: TestIx, race: &ConfirmedRace, suite: &Suite) -> Vec<Bar> {
    let Some(own) = race.example.interval_of(test) else { return Vec::new() };
    let distance = |other: Interval| other.start.saturating_sub(own.end).max(own.start.saturating_sub(other.end));
    let mut timed: Vec<_> = race.example.timed().collect();
    timed.sort_by_key(|&(other, interval)| (other != test && other != race.partners[0], distance(interval)));
    timed.truncate(MOST_BARS);
    timed.sort_by_key(|(_, interval)| (interval.lane, interval.start));
    let micros = |ticks: u32| u64::from(ticks) * u64::from(TICK_MICROS);
    let bar = |(other, Interval { start, end, lane }): (TestIx, Interval)| Bar {
        id: suite.id(other).to_owned(),
        lane,
        start_micros: micros(start),
        end_micros: micros(end),
    };
    timed.into_iter().map(bar).collect()
}
