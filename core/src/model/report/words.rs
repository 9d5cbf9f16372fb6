//! How numbers and findings are put into words, wherever they are shown.

use super::{Cause, Cost, DeeperJob, Kind, NativeRuns, OrderEffect, Race, Report, StopCode, TestReport, Verdict};

/// "1 test", "2 tests".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", with_commas(count), if count == 1 { "" } else { "s" })
}

pub fn with_commas(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}

/// A rate, with as many digits as it takes to tell it from 0% and 100%.
pub fn percent(rate: f64) -> String {
    let from_edge = rate.min(1.0 - rate) * 100.0;
    let digits = [9.95, 0.095, 0.0095].iter().position(|&enough| from_edge >= enough).unwrap_or(3);
    format!("{:.digits$}%", rate * 100.0)
}

/// "45 s", "12 min", "2 h 5 min".
pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1} s"),
        whole @ 10..120 => format!("{whole} s"),
        whole @ 120..7200 => format!("{} min", (whole + 30) / 60),
        whole => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
    }
}

/// Users' text with its control characters made visible, so that it cannot steer a terminal or turn a line round.
pub fn clean(text: &str) -> String {
    let is_steering =
        |letter: char| letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().fold(String::new(), |mut cleaned, letter| {
        if is_steering(letter) {
            cleaned.extend(letter.escape_default())
        } else {
            cleaned.push(letter)
        }
        cleaned
    })
}

impl Verdict {
    pub fn label(self, kind: Option<Kind>) -> &'static str {
        match (self, kind) {
            (Self::Od, Some(Kind::Victim)) => "OD victim",
            (Self::Od, Some(Kind::Brittle)) => "OD brittle",
            (Self::Od, None) => "OD",
            (Self::Nod, _) => "NOD",
            (Self::Broken, _) => "broken",
            (Self::Undecided, _) => "undecided",
            (Self::Skipped, _) => "skipped",
            (Self::NonFlaky, _) => "non-flaky",
        }
    }
}

impl TestReport {
    pub fn label(&self) -> &'static str {
        match () {
            () if self.flaky && self.verdict == Verdict::Undecided => "flaky, undecided",
            () if self.has_failed()
                && self.verdict == Verdict::Undecided
                && self.stopped.code != StopCode::WriteStopped =>
            {
                "failing, undecided"
            }
            () if self.is_suite_failure() && self.flaky => "flaky suite",
            () if self.is_suite_failure() && self.verdict == Verdict::Broken => "broken suite",
            () if self.sensitive => "sensitive",
            () if !self.partners.is_empty() => "Race",
            () if self.nio && !self.has_failed() => "NIO",
            () => self.verdict.label(self.kind),
        }
    }

    /// What is to blame, as a label and its lines.
    pub fn blame(&self) -> Option<(&'static str, Vec<String>)> {
        let in_order = |ids: &[String]| {
            let line = |(at, id): (usize, &String)| format!("{}{}", if at > 0 { "then " } else { "" }, clean(id));
            ids.iter().enumerate().map(line).collect()
        };
        match (self.cause, self.culprits.first()) {
            (Some(Cause::Infrastructure), _) => {
                let workers =
                    format!("the worker{} {}", if self.workers.len() == 1 { "" } else { "s" }, self.workers.join(", "));
                let environment = self.environment.iter().map(|environment| format!("with {environment}"));
                Some(("cause", [workers].into_iter().chain(environment).map(|line| clean(&line)).collect()))
            }
            _ if !self.partners.is_empty() => {
                let line = |(at, id): (usize, &String)| format!("{}{}", if at > 0 { "or " } else { "" }, clean(id));
                Some(("beside", self.partners.iter().enumerate().map(line).collect()))
            }
            (_, Some(culprit)) if self.is_suite_failure() => Some(("caused by", in_order(culprit))),
            (_, Some(culprit)) => {
                let mut lines: Vec<String> = in_order(culprit);
                if !self.imports.is_empty() {
                    let imports = format!("importing {}", clean(&self.imports.join(" and ")));
                    lines = if culprit.len() > self.imports.len() {
                        [lines, vec![format!("with {imports}")]].concat()
                    } else {
                        vec![imports]
                    };
                }
                Some((if self.kind == Some(Kind::Brittle) { "needs" } else { "polluter" }, lines))
            }
            (Some(cause), None) => Some(("cause", vec![cause.phrase().into()])),
            _ => self.suspects.first().map(|suspect| ("suspect", vec![clean(suspect)])),
        }
    }

    /// What its verdict does not claim.
    pub fn caveats(&self) -> impl Iterator<Item = &str> {
        let partly = "The order changes how often it fails, but does not decide it.";
        let untested = (self.order_effect == Some(OrderEffect::Untested)).then_some("Other orders were not tried.");
        (self.deterministic == Some(false)).then_some(partly).into_iter().chain(untested)
    }

    /// "OD victim (polluter: test_a)".
    pub fn finding(&self) -> String {
        let blame = self.blame().map(|(label, lines)| format!(" ({label}: {})", lines.join(", ")));
        format!("{}{}", self.label(), blame.unwrap_or_default())
    }

    /// "38% (95% interval 27% to 50%), from 24 failures in 63 runs".
    pub fn rate(&self) -> String {
        let (all, [rate, lower, upper]) =
            (self.outcomes.total(), [self.score.failure_rate, self.score.lower, self.score.upper].map(percent));
        let (failures, runs) = (counted(all.failed, "failure"), counted(all.total(), "run"));
        let native = self.outcomes.native;
        if let Some(Race { command: Some(command), runs, .. }) =
            self.race.as_ref().filter(|_| native.failed == all.failed)
        {
            let runs = counted(*runs, "run");
            return format!("{} of {runs} of `{}`; never when they run apart", native.failed, clean(command));
        }
        if self.flaky && all.passed == 0 {
            return format!(
                "all {runs} that count for a rate failed. It passed only in experiments or in an earlier job"
            );
        }
        let of_native = match native.failed > 0 && native != all {
            true => format!("; {} of {} of the project's own command", native.failed, counted(native.total(), "run")),
            false => String::new(),
        };
        format!("{rate} (95% interval {lower} to {upper}), from {failures} in {runs}{of_native}")
    }
}

impl Cost {
    /// What would find the flakes that this job is too short to see.
    pub fn advice(&self) -> Option<String> {
        let DeeperJob { confidence, wall_seconds, .. } = self.deeper.as_ref()?;
        let (rate, time) = (percent(1.0 - confidence), duration(*wall_seconds));
        Some(format!(
            "Rarer flakes can remain: --confidence {confidence} would rule out {rate}, in about {time}. --provoke makes many of them likelier."
        ))
    }
}

impl super::Stopped {
    pub fn settled(prior: crate::score::Prior, scored: crate::outcome::Tally) -> Self {
        let (runs, upper) = (counted(scored.passed, "run"), percent(prior.posterior(scored).upper));
        let verb = if scored.passed == 1 { "rules" } else { "rule" };
        Self::new(StopCode::Settled, format!("{runs} without a failure {verb} out a rate above {upper}."))
    }
}

impl super::Reproduce {
    /// "failed 3 of 3 attempts".
    pub fn record(&self) -> String {
        let repeats = self.replay_file.is_some() && self.command.contains(" --repeat ");
        let ending = if repeats { " without --repeat, which goes on until one fails" } else { "" };
        format!("failed {} of {}{ending}", self.failures, counted(self.attempts, "attempt"))
    }
}

impl Report {
    /// "1 OD, 2 NOD, 40 non-flaky".
    pub fn verdict_counts(&self) -> String {
        let counts = Verdict::ALL.map(|verdict| (self.with_verdict(verdict).count() as u64, verdict.label(None)));
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, name)| format!("{} {name}", with_commas(*count))).collect();
        let mut parts = vec![counts.join(", ")];
        let provoked = self.tests.iter().filter(|test| test.is_only_provoked()).count() as u64;
        parts.extend((provoked > 0).then(|| format!("{} failed only when provoked", with_commas(provoked))));
        let outside = self.suite_failures.len();
        parts.extend((outside > 0).then(|| format!("{} outside any test", counted(outside, "failure"))));
        parts.join("; ")
    }

    /// "Job 3, seed 7: 190 runs in 10 s."
    pub fn source(&self) -> String {
        let runs = counted(self.cost.runs, "run");
        match &self.seed {
            Some(seed) if self.cost.wall_seconds == 0.0 => format!("Job {}, seed {seed}: {runs}.", self.job),
            Some(seed) => format!("Job {}, seed {seed}: {runs} in {}.", self.job, duration(self.cost.wall_seconds)),
            None => format!("Observed in {runs}, and not replayed."),
        }
    }

    /// What is ruled out for the non-flaky tests, if there are any.
    pub fn bound(&self) -> Option<String> {
        let healthy = self.with_verdict(Verdict::NonFlaky);
        let upper = healthy.clone().map(|test| test.score.upper).reduce(f64::max)?;
        Some(format!(
            "{} non-flaky: a failure rate above {} is ruled out for each, averaged over the orders tried.",
            with_commas(healthy.count() as u64),
            percent(upper)
        ))
    }

    /// Which command of the project's own was run, and what that shows of the non-flaky tests.
    pub fn native_bound(&self) -> Option<String> {
        let NativeRuns { command, runs, differs, concurrent_runs, overlap_coverage } = self.native.as_ref()?;
        let uppers = self.with_verdict(Verdict::NonFlaky).map(|test| test.score.upper_by_mode.native);
        let shown = match uppers.clone().flatten().reduce(f64::max) {
            Some(upper) if *differs || self.cost.rounds == 0 => {
                format!(" For the non-flaky tests, those rule out a rate above {}.", percent(upper))
            }
            Some(_) if *concurrent_runs > 0 => " On this machine it runs one test at a time, as the rounds do.".into(),
            Some(_) => " It runs one test at a time, as the rounds do, so they stand for it.".into(),
            None => String::new(),
        };
        let unheard = match uppers.filter(Option::is_none).count() {
            0 => String::new(),
            tests => format!(" They do not cover {}, which had no outcome there.", counted(tests, "non-flaky test")),
        };
        let pairs = overlap_coverage.map(|share| if share < 1.0 { percent(share) } else { "all".into() });
        let pairs = pairs.map(|share| format!(", and {share} of the pairs that can overlap did"));
        let overlapped = match *concurrent_runs {
            0 => String::new(),
            runs => format!(" Tests ran at once in {}{}.", counted(runs, "run"), pairs.unwrap_or_default()),
        };
        let (command, runs) = (clean(command), counted(*runs, "run"));
        Some(format!("The project's own command, `{command}`, had {runs}.{shown}{unheard}{overlapped}"))
    }

    /// The same over recent commits, where that says more.
    pub fn recent_bound(&self) -> Option<String> {
        let healthy = self.with_verdict(Verdict::NonFlaky);
        let uppers = healthy.filter_map(|test| test.recent_upper.filter(|&upper| upper < test.score.upper * 0.9));
        let (upper, tests) = (percent(uppers.clone().reduce(f64::max)?), with_commas(uppers.count() as u64));
        Some(format!("Over the commits of the last 30 days, a rate above {upper} is ruled out for {tests} of them."))
    }

    /// What is ruled out so far for the tests that a limit has left without a failure.
    pub fn unfinished_bound(&self) -> Option<String> {
        let unfinished = self.tests.iter().filter(|test| test.is_only_unfinished());
        let upper = percent(unfinished.clone().map(|test| test.score.upper).reduce(f64::max)?);
        let tests = with_commas(unfinished.count() as u64);
        Some(format!("{tests} undecided without a failure: so far, a rate above {upper} is ruled out for each."))
    }
}
