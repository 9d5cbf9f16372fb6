//! Turns settings into what a coordinator is asked for.

use std::path::Path;

use anyhow::{Context, Result};
use flakesift_core::{
    outcome::Mode,
    policy::{DEFAULT_CONFIDENCE, Limits, Policy},
    score::Prior,
    secrets::Secrets,
};
use flakesift_proto::v1::{self, Execution, JobSpec, Selection};

use super::{DEFAULT_STORE, Sandbox, Settings, text_of};
use crate::{
    flags::values::{Label, PriorWeights},
    input,
};

impl Settings {
    /// These are the flags. The job's secrets come from them, from the project's `settings` or from the environment.
    pub fn resumption(&self, job: &v1::Job, settings: &Self) -> v1::ResumeJobRequest {
        let Limits { max_runs, budget } = self.limits();
        let value = |name: &String| {
            let given = settings.env.iter().rfind(|label| label.0 == *name).and_then(|label| label.1.clone());
            Some((name.clone(), given.or_else(|| std::env::var(name).ok())?))
        };
        let env = job.secret_env.iter().filter_map(value).collect();
        v1::ResumeJobRequest { job: job.id.clone(), max_runs, budget_millis: budget.map(flakesift_proto::millis), env }
    }

    pub fn limits(&self) -> Limits {
        Limits { max_runs: self.max_runs, budget: self.budget.map(|budget| budget.0) }
    }

    /// Only what chooses and sets up a runner.
    pub fn runner_choice(&self) -> Result<Execution> {
        let options = [
            ("python", self.python.as_deref().map(text_of).transpose()?),
            ("native-command", self.native_command.clone()),
            ("test-command", self.test_command.clone()),
            ("list-command", self.list_command.clone()),
        ];
        Ok(Execution {
            runner: self.runner.clone().unwrap_or_default(),
            runner_args: self.runner_args.clone(),
            runner_options: options.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect(),
            ..Execution::default()
        })
    }

    /// What the command itself writes to, including the files that a shell has sent its output to.
    pub fn outputs(&self, project: &Path) -> Vec<String> {
        let store = self.store.clone().unwrap_or_else(|| project.join(DEFAULT_STORE));
        let reports = [&self.json, &self.html, &self.markdown, &self.junit, &self.csv].into_iter().flatten().cloned();
        let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().flat_map(std::fs::read_link);
        let paths =
            reports.chain(streams.filter(|path| path.is_file())).chain([store]).filter(|path| path.is_absolute());
        paths.filter_map(|path| text_of(&path).ok()).collect()
    }

    pub fn job_spec(&self, project: &Path) -> Result<JobSpec> {
        let policy = Policy {
            rate_width: self.rate_width,
            modes: self.modes.iter().map(|&mode| Mode::SCORED[mode as usize]).collect(),
            test_timeout: self.test_timeout.map(|timeout| timeout.0),
            shard_time: self.shard_time.map(|time| time.0),
            provoke: self.provoke,
            no_provoke: self.no_provoke,
            twice: self.twice,
            fresh: self.fresh,
            deepen: self.deepen,
            part: self.part,
            no_leaks: self.no_leaks,
            heal: self.no_heal.then_some(false),
            limits: self.limits(),
            ..scoring_policy(self.confidence, self.prior)?
        };
        policy.check()?;
        let sandbox = match self.sandbox {
            None | Some(Sandbox::Auto) => v1::Sandbox::Unspecified,
            Some(Sandbox::On) => v1::Sandbox::On,
            Some(Sandbox::Off) => v1::Sandbox::Off,
        };
        let mut execution = Execution {
            project_dir: text_of(project)?,
            sandbox: sandbox.into(),
            no_fork: self.no_fork,
            shared_paths: self.share.iter().map(|path| text_of(path)).collect::<Result<_>>()?,
            before_run: self.before_run.clone().unwrap_or_default(),
            after_run: self.after_run.clone().unwrap_or_default(),
            env: self.env.iter().map(variable).collect::<Result<_>>()?,
            outputs: self.outputs(project),
            ..self.runner_choice()?
        };
        declare_secrets_in_commands(&mut execution);
        let given = self.order.as_deref().map(input::order::read).transpose()?.unwrap_or_default();
        let selection = Selection { targets: self.target.clone(), pins: self.pin.clone(), ..given };
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        Ok(JobSpec {
            seed: self.part.map_or(seed, |part| part.own_seed(seed)),
            execution: Some(execution),
            selection: Some(selection),
            policy: Some((&policy).into()),
            ..JobSpec::default()
        })
    }
}

/// A shell may have put an inherited secret into a command. As one of the job's variables, it stays out of the store.
pub(super) fn declare_secrets_in_commands(execution: &mut Execution) {
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    for (name, value) in inherited {
        let secrets = Secrets::new(&Default::default(), [(name.clone(), value.clone())]);
        if execution.commands_mut().any(|command| secrets.would_conceal(command)) {
            execution.env.entry(name).or_insert(value);
        }
    }
}

fn variable(Label(name, value): &Label) -> Result<(String, String)> {
    let value = value.clone().or_else(|| std::env::var(name).ok());
    Ok((
        name.clone(),
        value.with_context(|| format!("--env {name} has no value here. Set it, or give --env {name}=VALUE"))?,
    ))
}

pub fn scoring_policy(confidence: Option<f64>, prior: Option<PriorWeights>) -> Result<Policy> {
    let prior = prior.map(|PriorWeights(alpha, beta)| Prior::new(alpha, beta)).transpose()?.unwrap_or_default();
    let policy = Policy { confidence: confidence.unwrap_or(DEFAULT_CONFIDENCE), prior, ..Policy::default() };
    policy.check()?;
    Ok(policy)
}
