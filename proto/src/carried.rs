use flakesift_core::{
    carried::{Carried, CarriedTest, Coverage},
    outcome::{Mode, PerMode},
    suite::ModuleIx,
};

use crate::{v1, worker};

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
        let test = |own: CarriedTest| {
            let CarriedTest { recent_passes, is_skipped, is_new, failures, is_nod, passes_among_failures, .. } = own;
            let passes = Mode::SCORED.map(|mode| own.passes[mode]).into();
            let conditions = own.conditions.into_iter().map(Into::into).collect();
            worker::CarriedTest {
                passes,
                recent_passes,
                is_skipped,
                is_new,
                failures,
                is_nod,
                passes_among_failures,
                conditions,
            }
        };
        let untraced = untraced.into_iter().map(|module| module.0).collect();
        Self { tests: tests.into_iter().map(test).collect(), coverage: Some(coverage.into()), untraced }
    }
}

impl From<worker::Carried> for Carried {
    fn from(worker::Carried { tests, coverage, untraced }: worker::Carried) -> Self {
        let test = |wire: worker::CarriedTest| {
            let worker::CarriedTest {
                recent_passes, is_skipped, is_new, failures, is_nod, passes_among_failures, ..
            } = wire;
            let mut passes = PerMode::default();
            Mode::SCORED.into_iter().zip(wire.passes).for_each(|(mode, own)| passes[mode] = own);
            let conditions = wire.conditions.into_iter().filter_map(v1::Sensitivity::if_known).collect();
            CarriedTest {
                passes,
                recent_passes,
                is_skipped,
                is_new,
                failures,
                is_nod,
                passes_among_failures,
                conditions,
            }
        };
        let (tests, untraced) = (tests.into_iter().map(test).collect(), untraced.into_iter().map(ModuleIx).collect());
        Self { tests, coverage: coverage.unwrap_or_default().into(), untraced }
    }
}
