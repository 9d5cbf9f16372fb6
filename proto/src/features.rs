use flakesift_core::features::{Features, TestFeatures};

use crate::v1;

macro_rules! in_order {
    ($($name:ident),+) => {
        impl From<Features> for v1::Features {
            fn from(Features([$($name),+]): Features) -> Self {
                Self { $($name),+ }
            }
        }

        impl From<v1::Features> for Features {
            fn from(v1::Features { $($name),+ }: v1::Features) -> Self {
                Self([$($name.filter(|value| value.is_finite())),+])
            }
        }
    };
}

in_order!(
    covered_lines,
    source_covered_lines,
    covered_changes,
    execution_time,
    read_count,
    write_count,
    context_switches,
    max_threads,
    max_memory,
    ast_depth,
    assertions,
    external_modules,
    halstead_volume,
    cyclomatic_complexity,
    test_lines_of_code,
    maintainability
);

impl From<TestFeatures> for v1::TestFeatures {
    fn from(TestFeatures { id, features }: TestFeatures) -> Self {
        Self { id, features: Some(features.into()) }
    }
}

impl From<v1::TestFeatures> for TestFeatures {
    fn from(v1::TestFeatures { id, features }: v1::TestFeatures) -> Self {
        Self { id, features: features.unwrap_or_default().into() }
    }
}
