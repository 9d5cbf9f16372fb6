//! The one instrumented run of a job that only measures features.

use flakesift_core::{
    order::{Draw, Order},
    outcome::Mode,
    random::{Generator, Stream},
    run::{Isolation, Launch, Load, Parallelism, Purpose, RunSpec, Variation},
};

use super::toolkit::handle::Handle;

pub(super) async fn measure(handle: Handle) {
    let (job, suite) = (&handle.job, handle.suite());
    if !job.policy.only_measures {
        return;
    }
    let order = if job.targets.len() == suite.len() || suite.has_fixed_order() {
        Order::whole(Draw::ORIGINAL, suite)
    } else {
        let is_needed = |test: &_| suite.unit_of(test).iter().any(|&member| job.is_target(member));
        Order::Listed(Draw::ORIGINAL.tests(suite, job.seed).into_iter().filter(is_needed).collect())
    };
    let mut next = Some(RunSpec {
        mode: Mode::Probe,
        purpose: Purpose::Baseline { serial: 0 },
        order,
        load: Load::Suite,
        seeds: Generator::new(job.seed, Stream::BaselineSeeds, 0, 0).seeds(),
        launch: Launch::Fresh,
        parallelism: Parallelism::Solo,
        isolation: Isolation { overlay: suite.abilities().overlay, private_network: false },
        variation: Some(Variation::Measured),
    });
    while let Some(spec) = next {
        next = handle.run(spec).await.remainder(suite);
    }
}
