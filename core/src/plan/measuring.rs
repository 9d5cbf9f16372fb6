//! The one instrumented run of a job that only measures features.

use super::lab::Lab;
use crate::{
    order::{Draw, Order},
    outcome::Mode,
    random::{Generator, Stream},
    run::{Company, Isolation, Launch, Load, Purpose, RunSpec, Twist},
};

pub(super) async fn measure(lab: Lab) {
    let (job, suite) = (&lab.job, lab.suite());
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
        company: Company::Solo,
        isolation: Isolation { overlay: suite.abilities().overlay, private_network: false },
        twist: Some(Twist::Measured),
    });
    while let Some(spec) = next {
        next = lab.run(spec).await.remainder(suite);
    }
}
