//! Converts the report to its messages and back. `build.rs` writes the copying of the fields that both have alike.

use flakesift_core::{
    outcome::Tally,
    report::{
        Bar, Basis, Cause, Cost, DeeperJob, Excuse, ExcuseCode, Experiment, JobState, Kind, NativeRuns, Orders,
        Outcomes, PolicySummary, Race, Report, Resource, ResourceKind, SCHEMA, Score, StopCode, Stopped, TestReport,
        UpperByMode, Verdict,
    },
    score::Prior,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{InvalidMessage, paired_enums, v1};

include!(concat!(env!("OUT_DIR"), "/mirrored.rs"));

paired_enums!(encode_state, decode_state, "state", JobState, v1::JobState, {
    Running => Running, Finished => Finished, Interrupted => Interrupted, Failed => Failed,
});
paired_enums!(encode_verdict, decode_verdict, "verdict", Verdict, v1::Verdict, {
    NonFlaky => NonFlaky, Od => Od, Nod => Nod, Broken => Broken, Skipped => Skipped, Undecided => Undecided,
});
paired_enums!(encode_basis, decode_basis, "basis", Basis, v1::Basis, { Confirmed => Confirmed, Observed => Observed });
paired_enums!(encode_kind, decode_kind, "kind", Kind, v1::OdKind, { Victim => Victim, Brittle => Brittle });

/// Open sets travel as their words in the JSON report. `None` is the empty word.
pub(crate) fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|word| Some(word.as_str()?.to_owned())).unwrap_or_default()
}

/// Nothing for a word that a later release added.
pub(crate) fn meaning<T: DeserializeOwned>(word: String) -> Option<T> {
    Some(word).filter(|word| !word.is_empty()).and_then(|word| serde_json::from_value(word.into()).ok())
}

pub fn encode_cause(cause: Option<Cause>) -> String {
    word(cause)
}

pub fn decode_cause(word: String) -> Option<Cause> {
    meaning(word)
}

impl From<&Report> for v1::Summary {
    fn from(Report { seed, policy, errors, notes, cost, native, suite_failures, .. }: &Report) -> Self {
        Self {
            seed: seed.as_ref().and_then(|seed| seed.parse().ok()),
            confidence: policy.confidence,
            passes_needed: policy.passes_needed,
            prior_alpha: policy.prior.alpha(),
            prior_beta: policy.prior.beta(),
            rate_width: policy.rate_width,
            max_runs: policy.max_runs,
            budget_seconds: policy.budget_seconds,
            errors: errors.clone(),
            notes: notes.clone(),
            cost: Some(cost.clone().into()),
            native: native.clone().map(Into::into),
            suite_failures: suite_failures.iter().cloned().map(Into::into).collect(),
        }
    }
}

impl v1::Summary {
    /// The report, as yet without its tests.
    pub fn into_report(self, job: String, state: JobState) -> Result<Report, InvalidMessage> {
        let Self { confidence, passes_needed, rate_width, max_runs, budget_seconds, errors, notes, .. } = self;
        let prior = Prior::new(self.prior_alpha, self.prior_beta).map_err(InvalidMessage::because)?;
        Ok(Report {
            schema: SCHEMA,
            job,
            state,
            seed: self.seed.map(|seed| seed.to_string()),
            policy: PolicySummary { confidence, passes_needed, prior, rate_width, max_runs, budget_seconds },
            errors,
            notes,
            standing_changes: None,
            cost: self.cost.unwrap_or_default().into(),
            native: self.native.map(Into::into),
            suite_failures: self.suite_failures.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            tests: Vec::new(),
        })
    }
}

/// Implements both conversions, with the fields that differ for each.
macro_rules! both_ways {
    ($name:ident, |$own:ident| { $($to_wire:tt)* }, |$wire:ident| { $($from_wire:tt)* }) => {
        impl From<$name> for v1::$name {
            fn from($own: $name) -> Self {
                mirrored!($name, $own => Self { $($to_wire)* })
            }
        }

        impl From<v1::$name> for $name {
            fn from($wire: v1::$name) -> Self {
                mirrored!($name, $wire => Self { $($from_wire)* })
            }
        }
    };
}

both_ways!(DeeperJob, |own| {}, |wire| {});
both_ways!(NativeRuns, |own| {}, |wire| {});
both_ways!(Race, |own| {}, |wire| {});
both_ways!(Bar, |own| {}, |wire| {});
both_ways!(Resource, |own| { kind: word(own.kind) }, |wire| { kind: meaning(wire.kind).unwrap_or(ResourceKind::Other) });
both_ways!(Cost, |own| {
    runs_by_mode: own.runs_by_mode.into_iter().map(|(mode, runs)| (word(mode), runs)).collect()
}, |wire| {
    runs_by_mode: wire.runs_by_mode.into_iter().filter_map(|(mode, runs)| Some((meaning(mode)?, runs))).collect()
});
both_ways!(Experiment, |own| {
    treatment: Some(own.treatment.into()), control: Some(own.control.into())
}, |wire| {
    treatment: wire.treatment.unwrap_or_default().into(), control: wire.control.unwrap_or_default().into()
});

impl From<TestReport> for v1::TestResult {
    fn from(test: TestReport) -> Self {
        let Score { failure_rate, variance, lower, upper, confidence, consecutive_failures, upper_by_mode } =
            test.score;
        let mode = |Tally { passed, failed }, upper| Some(v1::ModeOutcomes { passed, failed, upper });
        let (failing_order, passing_order) = test.orders.map(|both| (both.failing.into(), both.passing.into())).unzip();
        let (excuse_code, excuse_message) = test.excuse.map(|own| (word(own.code), own.message)).unwrap_or_default();
        mirrored!(TestResult, test => Self {
            failing_order,
            passing_order,
            excuse_code,
            excuse_message,
            conditions: test.conditions.into_iter().map(Into::into).collect(),
            ruled_out: test.ruled_out.into_iter().map(word).collect(),
            locators: test.locators.map(|found| (*found).into()),
            verdict: encode_verdict(test.verdict),
            basis: encode_basis(test.basis),
            kind: test.kind.map(encode_kind).unwrap_or_default(),
            order_effect: word(test.order_effect),
            cause: word(test.cause),
            culprits: test.culprits.into_iter().map(|tests| v1::Culprit { tests }).collect(),
            original: mode(test.outcomes.original, upper_by_mode.original),
            shuffled: mode(test.outcomes.shuffled, upper_by_mode.shuffled),
            isolated: mode(test.outcomes.isolated, upper_by_mode.isolated),
            native: mode(test.outcomes.native, upper_by_mode.native),
            score: Some(v1::Score { failure_rate, variance, lower, upper, confidence, consecutive_failures }),
            stop_code: word(test.stopped.code),
            stop_message: test.stopped.message,
        })
    }
}

impl TryFrom<v1::TestResult> for TestReport {
    type Error = InvalidMessage;

    fn try_from(wire: v1::TestResult) -> Result<Self, InvalidMessage> {
        let modes = [wire.original, wire.shuffled, wire.isolated, wire.native].map(Option::unwrap_or_default);
        let [original, shuffled, isolated, native] = modes.map(|mode| mode.upper);
        let upper_by_mode = UpperByMode { original, shuffled, isolated, native };
        let [original, shuffled, isolated, native] =
            modes.map(|mode| Tally { passed: mode.passed, failed: mode.failed });
        let v1::Score { failure_rate, variance, lower, upper, confidence, consecutive_failures } =
            wire.score.unwrap_or_default();
        let orders = wire.failing_order.zip(wire.passing_order).and_then(|(failing, passing)| {
            Some(Box::new(Orders { failing: failing.try_into().ok()?, passing: passing.try_into().ok()? }))
        });
        // An excuse of a later release is still one.
        let code = Some(wire.excuse_code)
            .filter(|code| !code.is_empty())
            .map(|code| meaning(code).unwrap_or(ExcuseCode::Known));
        Ok(mirrored!(TestResult, wire => Self {
            orders,
            conditions: wire.conditions.into_iter().filter_map(v1::Sensitivity::if_known).collect(),
            ruled_out: wire.ruled_out.into_iter().filter_map(meaning).collect(),
            locators: wire.locators.map(|found| Box::new(found.into())),
            excuse: code.map(|code| Excuse { code, message: wire.excuse_message }),
            verdict: decode_verdict(wire.verdict)?,
            basis: decode_basis(wire.basis)?,
            kind: decode_kind(wire.kind).ok(),
            order_effect: meaning(wire.order_effect),
            cause: meaning(wire.cause),
            culprits: wire.culprits.into_iter().map(|culprit| culprit.tests).collect(),
            outcomes: Outcomes { original, shuffled, isolated, native },
            score: Score { failure_rate, variance, lower, upper, confidence, consecutive_failures, upper_by_mode },
            stopped: Stopped { code: meaning(wire.stop_code).unwrap_or(StopCode::Other), message: wire.stop_message },
        }))
    }
}

impl From<&Report> for v1::Counts {
    fn from(report: &Report) -> Self {
        Self {
            tests: report.tests.len() as u64,
            flaky: report.entries().filter(|test| test.flaky).count() as u64,
            broken: report.entries().filter(|test| test.verdict == Verdict::Broken).count() as u64,
            undecided: report.with_verdict(Verdict::Undecided).count() as u64,
            runs: report.cost.runs,
            wall_seconds: report.cost.wall_seconds,
        }
    }
}
