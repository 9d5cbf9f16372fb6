use flakesift_core::{
    carried::{Carried, CarriedTest, Coverage},
    outcome::Mode,
    suite::ModuleIx,
};

use crate::worker;

impl From<Coverage> for worker::Coverage {
    fn from(
        Coverage { meetings, native_runs, native_differs, has_native_findings, shared_meetings }: Coverage,
    ) -> Self {
        Self { meetings, native_runs, native_differs, has_native_findings, shared_meetings }
    }
}

impl From<worker::Coverage> for Coverage {
    fn from(
        worker::Coverage { meetings, native_runs, native_differs, has_native_findings, shared_meetings }: worker::Coverage,
    ) -> Self {
        Self { meetings, native_runs, native_differs, has_native_findings, shared_meetings }
    }
}

impl From<Carried> for worker::Carried {
    fn from(Carried { tests, coverage, untraced }: Carried) -> Self {
        let test = |CarriedTest {
                        passes,
                        recent_passes,
                        is_skipped,
                        is_new,
                        failures,
                        is_nod,
                        passes_among_failures,
                    }| {
            let passes = Mode::SCORED.map(|mode| passes[mode]).into();
            worker::CarriedTest { passes, recent_passes, is_skipped, is_new, failures, is_nod, passes_among_failures }
        };
        let untraced = untraced.into_iter().map(|module| module.0).collect();
        Self { tests: tests.into_iter().map(test).collect(), coverage: Some(coverage.into()), untraced }
    }
}

impl From<worker::Carried> for Carried {
    fn from(worker::Carried { tests, coverage, untraced }: worker::Carried) -> Self {
        let test = |worker::CarriedTest {
                        passes,
                        recent_passes,
                        is_skipped,
                        is_new,
                        failures,
                        is_nod,
                        passes_among_failures,
                    }| {
            let mut test = CarriedTest {
                recent_passes,
                is_skipped,
                is_new,
                failures,
                is_nod,
                passes_among_failures,
                ..CarriedTest::default()
            };
            Mode::SCORED.into_iter().zip(passes).for_each(|(mode, passes)| test.passes[mode] = passes);
            test
        };
        let (tests, untraced) = (tests.into_iter().map(test).collect(), untraced.into_iter().map(ModuleIx).collect());
        Self { tests, coverage: coverage.unwrap_or_default().into(), untraced }
    }
}
