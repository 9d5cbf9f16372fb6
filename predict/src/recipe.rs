//! The choices that make a model: the grid of Parry, Kapfhammer, Hilton and McMinn.

use std::fmt;

use clap::ValueEnum;
use flakesift_core::features::Feature;
use serde::{Deserialize, Serialize};

macro_rules! choices {
    ($($(#[$about:meta])* $name:ident { $($variant:ident),+ })+) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($variant),+ }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
            }
        }
    )+};
}

choices! {
    /// The verdict that is predicted.
    Target { Nod, Od }
    FeatureSet { Flake16, Flakeflagger }
    /// PCA comes after scaling.
    Preprocessing { None, Scaling, Pca }
    Balancing { None, Tomek, Enn, Smote, SmoteTomek, SmoteEnn }
    Classifier { DecisionTree, RandomForest, ExtraTrees }
}

impl Target {
    pub fn label(self) -> &'static str {
        match self {
            Self::Nod => "NOD",
            Self::Od => "OD",
        }
    }
}

impl FeatureSet {
    pub fn features(self) -> &'static [Feature] {
        match self {
            Self::Flake16 => &Feature::ALL,
            Self::Flakeflagger => &[
                Feature::CoveredLines,
                Feature::SourceCoveredLines,
                Feature::CoveredChanges,
                Feature::ExecutionTime,
                Feature::Assertions,
                Feature::ExternalModules,
                Feature::TestLinesOfCode,
            ],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub verdict: Target,
    pub feature_set: FeatureSet,
    pub preprocessing: Preprocessing,
    pub balancing: Balancing,
    pub classifier: Classifier,
}

impl Recipe {
    /// The one that did best in the paper.
    pub fn usual(verdict: Target) -> Self {
        let (balancing, classifier) = match verdict {
            Target::Nod => (Balancing::SmoteTomek, Classifier::ExtraTrees),
            Target::Od => (Balancing::Smote, Classifier::RandomForest),
        };
        Self { verdict, feature_set: FeatureSet::Flake16, preprocessing: Preprocessing::Scaling, balancing, classifier }
    }

    /// All 216.
    pub fn grid() -> Vec<Self> {
        fn vary<T: ValueEnum>(recipes: Vec<Recipe>, with: fn(Recipe, T) -> Recipe) -> Vec<Recipe> {
            let variants = |recipe| T::value_variants().iter().map(move |choice| with(recipe, choice.clone()));
            recipes.into_iter().flat_map(variants).collect()
        }
        let recipes = Target::value_variants().iter().copied().map(Self::usual).collect();
        let recipes = vary(recipes, |recipe, feature_set| Self { feature_set, ..recipe });
        let recipes = vary(recipes, |recipe, preprocessing| Self { preprocessing, ..recipe });
        let recipes = vary(recipes, |recipe, balancing| Self { balancing, ..recipe });
        vary(recipes, |recipe, classifier| Self { classifier, ..recipe })
    }
}
