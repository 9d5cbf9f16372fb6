//! Flake16: what one instrumented run shows of each test.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    outcome::Status,
    run::RunRecord,
    suite::{Suite, TestIx},
};

macro_rules! features {
    ($($variant:ident $name:literal $title:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Feature {
            $(#[serde(rename = $name)] $variant,)+
        }

        impl Feature {
            pub const ALL: [Self; 16] = [$(Self::$variant),+];

            /// As in CSV and JSON.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title),+ }
            }
        }
    };
}

features! {
    CoveredLines "covered_lines" "Covered Lines",
    SourceCoveredLines "source_covered_lines" "Source Covered Lines",
    CoveredChanges "covered_changes" "Covered Changes",
    ExecutionTime "execution_time" "Execution Time",
    ReadCount "read_count" "Read Count",
    WriteCount "write_count" "Write Count",
    ContextSwitches "context_switches" "Context Switches",
    MaxThreads "max_threads" "Max. Threads",
    MaxMemory "max_memory" "Max. Memory",
    AstDepth "ast_depth" "AST Depth",
    Assertions "assertions" "Assertions",
    ExternalModules "external_modules" "External Modules",
    HalsteadVolume "halstead_volume" "Halstead Volume",
    CyclomaticComplexity "cyclomatic_complexity" "Cyclomatic Complexity",
    TestLinesOfCode "test_lines_of_code" "Test Lines of Code",
    Maintainability "maintainability" "Maintainability",
}

impl Feature {
    pub fn is_count(self) -> bool {
        !matches!(self, Self::ExecutionTime | Self::HalsteadVolume | Self::Maintainability)
    }
}

/// In the order of [`Feature::ALL`]. What could not be measured is missing, and never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Features(pub [Option<f64>; 16]);

impl Index<Feature> for Features {
    type Output = Option<f64>;

    fn index(&self, feature: Feature) -> &Option<f64> {
        &self.0[feature as usize]
    }
}

impl IndexMut<Feature> for Features {
    fn index_mut(&mut self, feature: Feature) -> &mut Option<f64> {
        &mut self.0[feature as usize]
    }
}

impl FromIterator<(Feature, f64)> for Features {
    fn from_iter<I: IntoIterator<Item = (Feature, f64)>>(values: I) -> Self {
        let mut features = Self::default();
        values.into_iter().for_each(|(feature, value)| features[feature] = Some(value));
        features
    }
}

impl Serialize for Features {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Feature::ALL.into_iter().zip(self.0))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TestFeatures {
    pub id: String,
    pub features: Features,
}

/// The features of each test that the runs were asked for, in the original order. The runs must have been checked.
pub fn of_runs(suite: &Suite, job_seed: u64, runs: &[RunRecord]) -> Vec<TestFeatures> {
    let mut found: Vec<Option<Features>> = vec![None; suite.len()];
    for RunRecord { spec, result, .. } in runs {
        let order = result.reordered.clone().unwrap_or_else(|| spec.order.tests(suite, job_seed));
        let mut durations: Vec<Option<u32>> = result.durations.iter().copied().map(Some).collect();
        // A timeout says only how long we waited.
        for unfinished in result.non_passes.iter().filter(|one| matches!(one.status, Status::NotRun | Status::TimedOut))
        {
            durations.get_mut(unfinished.position as usize).map(Option::take);
        }
        for (position, test) in order.into_iter().enumerate() {
            let mut features = result.features.get(position).copied().unwrap_or_default();
            let seconds = durations.get(position).copied().flatten().map(|micros| f64::from(micros) / 1e6);
            features[Feature::ExecutionTime] = features[Feature::ExecutionTime].or(seconds);
            found[test.index()] = Some(features);
        }
    }
    let named =
        |(test, features): (TestIx, Option<_>)| Some(TestFeatures { id: suite.id(test).into(), features: features? });
    suite.indices().zip(found).filter_map(named).collect()
}
