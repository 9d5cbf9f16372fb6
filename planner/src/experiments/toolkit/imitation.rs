//! Runs of ours that stand beside those of the project's own command.

use flakesift_core::{
    order::Order,
    outcome::Mode,
    random::{Generator, Seeds, Stream},
    run::{Isolation, Launch, Load, Parallelism, Purpose, RunSpec},
};

use super::handle::Handle;

/// The last number that was given to one.
#[derive(Default)]
struct Serial(u32);

/// A new probe. It is no test's own experiment, so a failure in it is a lead as any other.
pub(crate) fn imitation(handle: &Handle, order: Order, load: Load) -> RunSpec {
    let serial = handle.with_state(|Serial(last)| (*last += 1, *last).1);
    RunSpec {
        mode: Mode::Probe,
        purpose: Purpose::Imitation { serial },
        order,
        load,
        seeds: Generator::new(handle.job.seed, Stream::BaselineSeeds, 1, serial.into()).seeds(),
        launch: Launch::Fresh,
        parallelism: Parallelism::Any,
        isolation: handle.view().isolation(),
        variation: None,
    }
}

/// A run of the project's own command.
pub(crate) fn native(handle: &Handle, purpose: Purpose, order: Order) -> RunSpec {
    RunSpec {
        mode: Mode::Native,
        purpose,
        order,
        load: Load::Suite,
        seeds: Seeds::default(),
        launch: Launch::Native,
        // The worker gives it the machine to itself, so it needs no loopback of its own.
        parallelism: Parallelism::Any,
        isolation: Isolation { private_network: false, ..handle.view().isolation() },
        variation: None,
    }
}
