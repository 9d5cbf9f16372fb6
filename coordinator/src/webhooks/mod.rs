//! Tells webhooks of the tests that are newly flaky, flaky again, explained or fixed.
//!
//! The store has the phase of each test as each webhook last accepted it. What differs from that is sent, so a change
//! goes out once, and one that was refused goes out the next time.

mod message;
mod sending;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flakesift_core::{history::phase::Phase, report::is_owned_by};
use flakesift_proto::v1;

use self::message::Message;
pub use self::sending::Webhook;
use crate::{
    error::Error,
    handle::Coordinator,
    history::standing_changes::{Flake, flakes},
    store::Store,
};

/// Slack takes about one message a second.
const CHANGES_OF_A_MESSAGE: usize = 20;
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(60);

/// What became of one round of messages.
#[derive(Default)]
pub struct Delivery {
    pub sent: usize,
    /// A sentence for each webhook that still lacks a change.
    pub failures: Vec<String>,
    /// Those of webhooks that the project's CODEOWNERS does not have.
    pub unknown_owners: Vec<String>,
}

/// Sends each webhook the project's changes that it has not had. It blocks meanwhile.
pub fn announce(store: &Store, project: &str, webhooks: &[Webhook]) -> Result<Delivery, Error> {
    let _turn = store.wait_to_announce()?;
    let mut history = store.history(project)?;
    let (flakes, owners) = (flakes(&mut history)?, history.owners()?);
    let unknown_owners = webhooks.iter().filter_map(|own| own.owner.clone()).filter(|own| !owners.has(own)).collect();
    let mut delivery = Delivery { unknown_owners, ..Delivery::default() };
    drop(history);
    for webhook in webhooks {
        let mut announced = store.announced(project, &webhook.identity())?;
        let is_wanted = |flake: &&Flake| {
            let (owners, culprit_owners) = (&flake.standing.owners, &flake.standing.culprit_owners);
            // A test that is fixed has no polluter any more, whose owner must still hear of it.
            let was_told = flake.phase == Phase::Recovered && announced.contains_key(&flake.standing.id);
            was_told || webhook.owner.as_ref().is_none_or(|owner| is_owned_by(owner, owners, culprit_owners))
        };
        let mut changes = Vec::new();
        for Flake { phase, standing, .. } in flakes.iter().filter(is_wanted) {
            let (earlier, sent) = announced.get(&standing.id).copied().unwrap_or_default();
            let change = earlier.change_to(*phase).map(|kind| v1::StandingChange::of(kind, standing.clone()));
            changes.extend(change.map(|change| (change, *phase, sent + 1)));
        }
        changes.sort_by_key(|(change, ..)| change.kind);
        for some in changes.chunks(CHANGES_OF_A_MESSAGE) {
            let message = Message::of(project, some.iter().map(|(change, _, serial)| (change, *serial)));
            if let Err(failure) = webhook.send(&message) {
                delivery.failures.push(failure);
                break;
            }
            announced.extend(some.iter().map(|(change, phase, serial)| (change.id.clone(), (*phase, *serial))));
            store.set_announced(project, &webhook.identity(), &announced)?;
            delivery.sent += some.len();
        }
    }
    Ok(delivery)
}

/// `editions` has those of the projects with nothing left to send. Says whether that is now all of them.
fn announce_all(store: &Store, webhooks: &[Webhook], editions: &mut HashMap<String, u64>) -> Result<bool, Error> {
    let mut is_done = true;
    for v1::Project { name, .. } in store.projects()? {
        let edition = store.edition(&name)?;
        if editions.get(&name) != Some(&edition) {
            let Delivery { failures, .. } = announce(store, &name, webhooks)?;
            failures.iter().for_each(|failure| tracing::warn!(project = name, "{failure}"));
            is_done &= failures.is_empty();
            editions.extend(failures.is_empty().then_some((name, edition)));
        }
    }
    Ok(is_done)
}

impl Coordinator {
    /// From a thread of its own, for as long as the coordinator lives.
    pub fn keep_announcing(&self, webhooks: Vec<Webhook>) -> std::io::Result<()> {
        let (store, mut editions) = (Arc::downgrade(&self.store), HashMap::new());
        let watch = move || {
            while let Some(store) = store.upgrade().filter(|_| !webhooks.is_empty()) {
                let began = Instant::now();
                let announced = announce_all(&store, &webhooks, &mut editions);
                drop(store);
                std::thread::sleep(match announced.inspect_err(|error| tracing::error!("{error}")) {
                    // A busy project must not have a core to itself for this.
                    Ok(true) => (began.elapsed() * 5).clamp(LEAST_PAUSE, PAUSE_AFTER_A_FAILURE),
                    _ => PAUSE_AFTER_A_FAILURE,
                });
            }
        };
        std::thread::Builder::new().name("webhooks".into()).spawn(watch).map(drop)
    }
}
