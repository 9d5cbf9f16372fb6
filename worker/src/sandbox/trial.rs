//! Finds out whether a job's `--before-run` and `--after-run` commands can do without the machine's network.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{Sandbox, SandboxRequest};
use crate::{conditions::ConditionSetup, exit::Exit, tail::Tail, toolchain::Command};

/// A command may wait for ever for a server that it cannot reach.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);

impl Sandbox {
    /// They have just worked with the network, in no more than the time `with_network`.
    pub async fn hooks_need_network(
        self: &Arc<Self>,
        mut sandbox_request: SandboxRequest,
        with_network: Duration,
    ) -> Result<bool> {
        if !self.support.network || (self.before_run.is_empty() && self.after_run.is_empty()) {
            return Ok(false);
        }
        (sandbox_request.isolation.private_network, sandbox_request.loads_everything) = (true, false);
        let mut run_sandbox = self.clone().prepare(sandbox_request).await?;
        let arguments = ["/bin/sh", "-c", ":"].map(Into::into).into();
        let nothing = Command { arguments, environment: Vec::new(), stack_signal: None, is_driver: false };
        let mut process = run_sandbox.start(nothing, None, &ConditionSetup::default())?;
        let exit = process.wait(LEAST_PATIENCE + 3 * with_network, &mut Tail::default()).await;
        run_sandbox.clear(process).await;
        Ok(exit? != Some(Exit::Code(0)))
    }
}
