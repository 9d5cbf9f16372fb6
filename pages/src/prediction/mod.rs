//! Features, predictions and the scores of models, for people and for spreadsheets.

mod page;
pub mod tables;

use flakesift_core::{
    features::Feature,
    report::{counted, with_commas},
};
use flakesift_predict::model::Origin;

pub(crate) use self::page::beside_verdicts;
pub use self::page::page;

pub const NO_VERDICT: &str = "A risk only says where to look first. It is neither a probability nor a verdict.";

/// "Learnt from 31 OD tests among 2,004, in 7 projects".
pub fn origin(Origin { recipe, tests, positives, projects }: &Origin) -> String {
    let positives = counted(*positives, &format!("{} test", recipe.verdict.label()));
    format!("Learnt from {positives} among {}, in {}", with_commas(*tests as u64), counted(*projects, "project"))
}

pub fn value(feature: Feature, value: Option<f64>) -> String {
    match (feature, value) {
        (_, None) => "missing".into(),
        (Feature::ExecutionTime, Some(seconds @ ..1.0)) => format!("{:.1} ms", seconds * 1e3),
        (Feature::ExecutionTime, Some(seconds)) => format!("{seconds:.1} s"),
        (Feature::MaxMemory, Some(bytes)) => format!("{} KiB", with_commas((bytes / 1024.0).round() as u64)),
        (_, Some(count)) if count.fract() == 0.0 => with_commas(count as u64),
        (_, Some(other)) => format!("{other:.1}"),
    }
}
