use std::{path::Path, time::Duration};

use flakesift_core::{
    outcome::Mode,
    policy::{DEFAULT_CONFIDENCE, Limits, Part, Policy},
    score::Prior,
    select::Selection,
};

use crate::{InvalidMessage, millis, paired_enums, v1};

paired_enums!(encode_mode, decode_mode, "mode", Mode, v1::Mode, {
    Original => Original, Shuffled => Shuffled, Isolated => Isolated, Native => Native, Probe => Probe,
});

impl From<&Policy> for v1::Policy {
    fn from(policy: &Policy) -> Self {
        Self {
            confidence: Some(policy.confidence),
            prior_alpha: Some(policy.prior.alpha()),
            prior_beta: Some(policy.prior.beta()),
            rate_width: policy.rate_width,
            modes: policy.modes.iter().copied().map(encode_mode).collect(),
            test_timeout_millis: policy.test_timeout.map(millis),
            repeats: policy.repeats,
            provoke: policy.provoke,
            no_provoke: policy.no_provoke,
            twice: policy.twice,
            no_leaks: policy.no_leaks,
            heal: policy.heal,
            fresh: policy.fresh,
            deepen: policy.deepen,
            part: policy.part.map(|Part { number, count }| v1::Part { number, count }),
            shard_time_millis: policy.shard_time.map(millis),
            max_runs: policy.limits.max_runs,
            budget_millis: policy.limits.budget.map(millis),
        }
    }
}

impl v1::JobSpec {
    /// The job's policy, checked.
    pub fn stopping_policy(&self) -> Result<Policy, InvalidMessage> {
        Ok(Policy { only_measures: self.only_measures(), ..self.policy.clone().unwrap_or_default().try_into()? })
    }

    pub fn only_measures(&self) -> bool {
        self.execution.as_ref().is_some_and(|execution| execution.measuring.is_some())
    }
}

impl TryFrom<v1::Policy> for Policy {
    type Error = InvalidMessage;

    fn try_from(wire: v1::Policy) -> Result<Self, InvalidMessage> {
        let prior = Prior::new(wire.prior_alpha.unwrap_or(1.0), wire.prior_beta.unwrap_or(1.0));
        let policy = Self {
            confidence: wire.confidence.unwrap_or(DEFAULT_CONFIDENCE),
            prior: prior.map_err(InvalidMessage::because)?,
            rate_width: wire.rate_width,
            modes: wire.modes.into_iter().map(decode_mode).collect::<Result<_, _>>()?,
            test_timeout: wire.test_timeout_millis.map(Duration::from_millis),
            repeats: wire.repeats,
            provoke: wire.provoke,
            no_provoke: wire.no_provoke,
            twice: wire.twice,
            no_leaks: wire.no_leaks,
            heal: wire.heal,
            fresh: wire.fresh,
            deepen: wire.deepen,
            part: wire.part.map(|v1::Part { number, count }| Part { number, count }),
            only_measures: false,
            shard_time: wire.shard_time_millis.map(Duration::from_millis),
            limits: Limits { max_runs: wire.max_runs, budget: wire.budget_millis.map(Duration::from_millis) },
        };
        policy.check().map_err(InvalidMessage::because)?;
        Ok(policy)
    }
}

impl From<v1::Selection> for Selection {
    fn from(v1::Selection { targets, pins, order, may_be_absent, riskiest, overlaps }: v1::Selection) -> Self {
        let overlaps = overlaps.into_iter().map(|overlap| (overlap.test, overlap.beside)).collect();
        Self { targets, pins, order, may_be_absent, riskiest, overlaps }
    }
}

impl v1::Job {
    pub fn project_name(&self) -> &str {
        if self.project.is_empty() { &self.project_dir } else { &self.project }
    }

    /// "shop at 3f9a1c7e02 on main, 2026-05-01 12:00 UTC".
    pub fn origin(&self) -> String {
        let revision = self.revision.clone().unwrap_or_default();
        let at = if revision.commit.is_empty() { String::new() } else { format!(" at {}", revision.name()) };
        let on = if revision.branch.is_empty() { String::new() } else { format!(" on {}", revision.branch) };
        let time = jiff::Timestamp::from_millisecond(self.create_unix_millis as i64).unwrap_or_default();
        format!("{}{at}{on}, {}", self.project_name(), time.strftime("%Y-%m-%d %H:%M UTC"))
    }

    /// Its tests, those that are flaky, broken and undecided, and its runs, as far as they are known.
    pub fn numbers(&self) -> [Option<u64>; 5] {
        let progress = self.progress.as_ref().filter(|progress| progress.tests > 0);
        match self.counts {
            Some(counts) => [counts.tests, counts.flaky, counts.broken, counts.undecided, counts.runs].map(Some),
            None => [progress.map(|so_far| so_far.tests.into()), None, None, None, progress.map(|so_far| so_far.runs)],
        }
    }
}

impl v1::Execution {
    /// Makes it one of the files in `folder`, with the installed packages of the project's own.
    pub fn move_to_checkout(&mut self, folder: &str) {
        self.work_tree = std::mem::replace(&mut self.project_dir, folder.to_owned());
        for argument in &mut self.runner_args {
            if let Ok(inside) = Path::new(argument).strip_prefix(&self.work_tree) {
                *argument = Path::new(folder).join(inside).to_string_lossy().into_owned();
            }
        }
    }

    /// The commands and arguments, in which a user's shell may have put a variable's value.
    pub fn commands_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let hooks = [&mut self.before_run, &mut self.after_run, &mut self.setup];
        self.runner_args.iter_mut().chain(self.runner_options.values_mut()).chain(hooks)
    }
}
