//! Finds out whether a job's `--before-run` and `--after-run` commands can do without the machine's network.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{Exit, Place, Sandbox};
use crate::{conditions::Arrangement, runners::Command, tail::Tail};

/// A command may wait for ever for a server that it cannot reach.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

impl Sandbox {
    /// They have just worked with the network, in no more than the time `with_network`.
    pub async fn hooks_need_network(self: &Arc<Self>, mut place: Place, with_network: Duration) -> Result<bool> {
        if !self.support.network || (self.before_run.is_empty() && self.after_run.is_empty()) {
            return Ok(false);
        }
        (place.isolation.private_network, place.loads_everything) = (true, false);
        let mut room = self.clone().prepare(place).await?;
        let arguments = ["/bin/sh", "-c", ":"].map(Into::into).into();
        let nothing = Command { arguments, environment: Vec::new(), stack_signal: None, is_driver: false };
        let mut process = room.start(nothing, None, &Arrangement::default())?;
        let exit = process.wait(LEAST_PATIENCE + 3 * with_network, &mut Tail::default()).await;
        room.clear(process).await;
        Ok(exit? != Some(Exit::Code(0)))
    }
}
