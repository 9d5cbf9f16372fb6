use flakesift_core::{
    outcome::Tally,
    report::{
        Arm, Basis, Cause, Cost, DeeperJob, Excuse, ExcuseCode, Experiment, JobState, Kind, Orders, Outcomes,
        PolicySummary, Report, SCHEMA, Score, StopCode, Stopped, TestReport, UpperByMode, Verdict,
    },
    score::Prior,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{InvalidMessage, paired_enums, v1};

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
    fn from(Report { seed, policy, errors, notes, cost, .. }: &Report) -> Self {
        let deeper = |&DeeperJob { confidence, passes_needed, wall_seconds }| v1::DeeperJob {
            confidence,
            passes_needed,
            wall_seconds,
        };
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
            cost: Some(v1::Cost {
                runs: cost.runs,
                test_executions: cost.test_executions,
                wall_seconds: cost.wall_seconds,
                rounds: cost.rounds,
                runs_by_mode: cost.runs_by_mode.iter().map(|(mode, &runs)| (word(mode), runs)).collect(),
                forked_runs: cost.forked_runs,
                provoked_runs: cost.provoked_runs,
                pair_coverage: cost.pair_coverage,
                deeper: cost.deeper.as_ref().map(deeper),
            }),
        }
    }
}

impl v1::Summary {
    /// The report, as yet without its tests.
    pub fn into_report(self, job: String, state: JobState) -> Result<Report, InvalidMessage> {
        let Self { confidence, passes_needed, rate_width, max_runs, budget_seconds, errors, notes, .. } = self;
        let prior = Prior::new(self.prior_alpha, self.prior_beta).map_err(InvalidMessage::because)?;
        let v1::Cost {
            runs,
            test_executions,
            wall_seconds,
            rounds,
            runs_by_mode,
            forked_runs,
            provoked_runs,
            pair_coverage,
            deeper,
        } = self.cost.unwrap_or_default();
        let runs_by_mode = runs_by_mode.into_iter().filter_map(|(mode, runs)| Some((meaning(mode)?, runs))).collect();
        let deeper = deeper.map(|v1::DeeperJob { confidence, passes_needed, wall_seconds }| DeeperJob {
            confidence,
            passes_needed,
            wall_seconds,
        });
        Ok(Report {
            schema: SCHEMA,
            job,
            state,
            seed: self.seed.map(|seed| seed.to_string()),
            policy: PolicySummary { confidence, passes_needed, prior, rate_width, max_runs, budget_seconds },
            errors,
            notes,
            cost: Cost {
                runs,
                test_executions,
                wall_seconds,
                rounds,
                runs_by_mode,
                forked_runs,
                provoked_runs,
                pair_coverage,
                deeper,
            },
            tests: Vec::new(),
        })
    }
}

impl From<TestReport> for v1::TestResult {
    fn from(test: TestReport) -> Self {
        let TestReport { id, flaky, deterministic, reproduced, imports, suspects, workers, environment, notes, .. } =
            test;
        let Score { failure_rate, variance, lower, upper, confidence, consecutive_failures, upper_by_mode } =
            test.score;
        let mode = |Tally { passed, failed }, upper| Some(v1::ModeOutcomes { passed, failed, upper });
        let arm = |arm: Arm| Some(arm.into());
        let experiment = |Experiment { treatment, control, odds, odds_needed, shown }| v1::Experiment {
            treatment: arm(treatment),
            control: arm(control),
            odds,
            odds_needed,
            shown,
        };
        let (failing_order, passing_order) = test.orders.map(|both| (both.failing.into(), both.passing.into())).unzip();
        let (excuse_code, excuse_message) = test.excuse.map(|own| (word(own.code), own.message)).unwrap_or_default();
        Self {
            id,
            failing_order,
            passing_order,
            excuse_code,
            excuse_message,
            sensitive: test.sensitive,
            nio: test.nio,
            conditions: test.conditions.into_iter().map(Into::into).collect(),
            ruled_out: test.ruled_out.into_iter().map(word).collect(),
            leak: test.leak.map(Into::into),
            cleaners: test.cleaners,
            advice: test.advice,
            locators: test.locators.map(|found| (*found).into()),
            trace: test.trace,
            verdict: encode_verdict(test.verdict),
            flaky,
            basis: encode_basis(test.basis),
            kind: test.kind.map(encode_kind).unwrap_or_default(),
            deterministic,
            order_effect: word(test.order_effect),
            reproduced,
            cause: word(test.cause),
            culprits: test.culprits.into_iter().map(|tests| v1::Culprit { tests }).collect(),
            imports,
            suspects,
            workers,
            environment,
            reproduce: test.reproduce.map(Into::into),
            original: mode(test.outcomes.original, upper_by_mode.original),
            shuffled: mode(test.outcomes.shuffled, upper_by_mode.shuffled),
            isolated: mode(test.outcomes.isolated, upper_by_mode.isolated),
            score: Some(v1::Score { failure_rate, variance, lower, upper, confidence, consecutive_failures }),
            failures: test.failures.into_iter().map(Into::into).collect(),
            experiments: test.experiments.into_iter().map(experiment).collect(),
            stop_code: word(test.stopped.code),
            stop_message: test.stopped.message,
            notes,
        }
    }
}

impl TryFrom<v1::TestResult> for TestReport {
    type Error = InvalidMessage;

    fn try_from(wire: v1::TestResult) -> Result<Self, InvalidMessage> {
        let v1::TestResult {
            id, flaky, deterministic, reproduced, imports, suspects, workers, environment, notes, ..
        } = wire;
        let modes = [wire.original, wire.shuffled, wire.isolated].map(Option::unwrap_or_default);
        let [original, shuffled, isolated] = modes.map(|mode| mode.upper);
        let upper_by_mode = UpperByMode { original, shuffled, isolated };
        let [original, shuffled, isolated] = modes.map(|mode| Tally { passed: mode.passed, failed: mode.failed });
        let v1::Score { failure_rate, variance, lower, upper, confidence, consecutive_failures } =
            wire.score.unwrap_or_default();
        let arm = |arm: Option<v1::Arm>| arm.unwrap_or_default().into();
        let experiment = |v1::Experiment { treatment, control, odds, odds_needed, shown }| Experiment {
            treatment: arm(treatment),
            control: arm(control),
            odds,
            odds_needed,
            shown,
        };
        let orders = wire.failing_order.zip(wire.passing_order).and_then(|(failing, passing)| {
            Some(Box::new(Orders { failing: failing.try_into().ok()?, passing: passing.try_into().ok()? }))
        });
        // An excuse of a later release is still one.
        let code = Some(wire.excuse_code)
            .filter(|code| !code.is_empty())
            .map(|code| meaning(code).unwrap_or(ExcuseCode::Known));
        Ok(Self {
            id,
            orders,
            sensitive: wire.sensitive,
            nio: wire.nio,
            conditions: wire.conditions.into_iter().filter_map(v1::Sensitivity::if_known).collect(),
            ruled_out: wire.ruled_out.into_iter().filter_map(meaning).collect(),
            leak: wire.leak.map(Into::into),
            cleaners: wire.cleaners,
            advice: wire.advice,
            locators: wire.locators.map(|found| Box::new(found.into())),
            trace: wire.trace,
            excuse: code.map(|code| Excuse { code, message: wire.excuse_message }),
            verdict: decode_verdict(wire.verdict)?,
            flaky,
            basis: decode_basis(wire.basis)?,
            kind: decode_kind(wire.kind).ok(),
            deterministic,
            order_effect: meaning(wire.order_effect),
            reproduced,
            cause: meaning(wire.cause),
            culprits: wire.culprits.into_iter().map(|culprit| culprit.tests).collect(),
            imports,
            suspects,
            workers,
            environment,
            reproduce: wire.reproduce.map(Into::into),
            outcomes: Outcomes { original, shuffled, isolated },
            score: Score { failure_rate, variance, lower, upper, confidence, consecutive_failures, upper_by_mode },
            failures: wire.failures.into_iter().map(Into::into).collect(),
            experiments: wire.experiments.into_iter().map(experiment).collect(),
            stopped: Stopped { code: meaning(wire.stop_code).unwrap_or(StopCode::Other), message: wire.stop_message },
            notes,
        })
    }
}

impl From<&Report> for v1::Counts {
    fn from(report: &Report) -> Self {
        Self {
            tests: report.tests.len() as u64,
            flaky: report.tests.iter().filter(|test| test.flaky).count() as u64,
            broken: report.with_verdict(Verdict::Broken).count() as u64,
            undecided: report.with_verdict(Verdict::Undecided).count() as u64,
            runs: report.cost.runs,
            wall_seconds: report.cost.wall_seconds,
        }
    }
}
