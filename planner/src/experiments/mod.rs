//! The experiments, with a folder for each question that they ask.
//!
//! An experiment is an `async fn`. It gets a [`Handle`], by which it asks for runs and reads the evidence, and its
//! findings come out as values. No experiment knows the rounds, or another's state. To add one, give it a folder, and
//! a line in [`EXPERIMENTS`].

mod baseline;
mod condition;
mod crash;
mod investigation;
mod leak;
mod locator;
mod measuring;
mod native;
mod order;
mod parallel;
mod race;
mod recheck;
pub(crate) mod toolkit;
mod tracing;
mod worker;

use futures::future::LocalBoxFuture;

use self::{
    investigation::Investigation,
    toolkit::{conclusion::Conclusion, handle::Handle},
};
use crate::evidence::Lead;

/// When an experiment is made.
enum Start {
    /// It begins with the job, and returns at once if the job's policy has no use for it.
    ForJob(fn(Handle) -> LocalBoxFuture<'static, ()>),
    /// It hears of each lead, and spawns its work on those that it cares for.
    OnLead(fn(&Handle, &Lead)),
    /// It is asked about a test that has both passed and failed, once the rounds are over. The first conclusion stands.
    Explanation(for<'a> fn(&'a Investigation) -> LocalBoxFuture<'a, Option<Conclusion>>),
}

/// Those of one kind are made in this order.
const EXPERIMENTS: &[Start] = &[
    Start::ForJob(|handle| Box::pin(measuring::measure(handle))),
    Start::ForJob(|handle| Box::pin(baseline::establish(handle))),
    Start::ForJob(|handle| Box::pin(native::run_as_wanted(handle))),
    Start::ForJob(|handle| Box::pin(native::make_up_for_new_tests(handle))),
    Start::ForJob(|handle| Box::pin(race::let_pairs_meet(handle))),
    Start::ForJob(|handle| Box::pin(race::find_partners(handle, condition::fails_under_load))),
    Start::ForJob(|handle| Box::pin(condition::screen_suite(handle))),
    Start::ForJob(|handle| Box::pin(condition::explain_native_failures(handle))),
    Start::ForJob(|handle| Box::pin(leak::examine_culprits(handle))),
    Start::ForJob(|handle| Box::pin(order::after_victims::try_after_victims(handle))),
    Start::ForJob(|handle| Box::pin(recheck::replay_known_orders(handle))),
    Start::ForJob(|handle| Box::pin(tracing::trace_modules(handle))),
    Start::OnLead(crash::on_lead),
    Start::OnLead(investigation::on_lead),
    Start::OnLead(locator::on_lead),
    Start::Explanation(|investigation| Box::pin(worker::after_shortest_failure(&investigation.subject))),
    Start::Explanation(|investigation| Box::pin(investigation.look_closely_at_orders())),
    Start::Explanation(|investigation| Box::pin(worker::in_rounds(&investigation.subject))),
];

pub(crate) fn start(handle: &Handle) {
    for experiment in EXPERIMENTS.iter().filter(|_| !handle.job.targets.is_empty()) {
        if let Start::ForJob(experiment) = experiment {
            handle.spawn(experiment(handle.clone()));
        }
    }
}

pub(crate) fn follow(handle: &Handle, lead: &Lead) {
    for experiment in EXPERIMENTS {
        if let Start::OnLead(hear) = experiment {
            hear(handle, lead);
        }
    }
}

async fn explain(investigation: &Investigation) -> Option<Conclusion> {
    for experiment in EXPERIMENTS {
        if let Start::Explanation(experiment) = experiment
            && let Some(conclusion) = experiment(investigation).await
        {
            return Some(conclusion);
        }
    }
    None
}
