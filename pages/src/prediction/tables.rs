//! The same as CSV. What is missing is an empty cell.

use std::io::{self, Write};

use flakesift_core::features::{Feature, TestFeatures};
use flakesift_predict::{
    evaluation::{Evaluation, Scored, Scores},
    prediction::{Prediction, Risk},
    recipe::Recipe,
};

use crate::reports::inert;

fn write(
    out: &mut dyn Write,
    header: impl IntoIterator<Item = impl AsRef<[u8]>>,
    rows: impl Iterator<Item = impl Iterator<Item = String>>,
) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(out);
    table.write_record(header)?;
    for row in rows {
        table.write_record(row.map(|cell| inert(&cell).into_owned()))?;
    }
    table.flush()
}

fn number(value: Option<f64>) -> String {
    value.map(|value| ((value * 1e6).round() / 1e6).to_string()).unwrap_or_default()
}

pub fn features(tests: &[TestFeatures], out: &mut dyn Write) -> io::Result<()> {
    let row = |test: &TestFeatures| [test.id.clone()].into_iter().chain(test.features.0.map(number));
    write(out, ["test"].into_iter().chain(Feature::ALL.map(Feature::name)), tests.iter().map(row))
}

pub fn prediction(prediction: &Prediction, out: &mut dyn Write) -> io::Result<()> {
    let row = |test: &Risk| [test.id.clone()].into_iter().chain([Some(test.risk), test.nod, test.od].map(number));
    write(out, ["test", "risk", "nod", "od"], prediction.tests.iter().map(row))
}

pub fn evaluation(evaluation: &Evaluation, out: &mut dyn Write) -> io::Result<()> {
    let choices = ["verdict", "feature_set", "preprocessing", "balancing", "classifier"].map(String::from);
    let measures = |method| ["precision", "recall", "f1", "in_riskiest_tenth"].map(|name| format!("{method}_{name}"));
    let cells = |scores: Option<Scores>| {
        let values = |one: Scores| [one.precision, Some(one.recall), Some(one.f1), Some(one.in_riskiest_tenth)];
        scores.map(values).unwrap_or_default().map(number)
    };
    let row = |&Scored { recipe, ten_fold, unseen_project }: &Scored| {
        let Recipe { verdict, feature_set, preprocessing, balancing, classifier } = recipe;
        let choices: [&dyn ToString; 5] = [&verdict, &feature_set, &preprocessing, &balancing, &classifier];
        choices.map(ToString::to_string).into_iter().chain(cells(Some(ten_fold))).chain(cells(unseen_project))
    };
    let header = choices.into_iter().chain(measures("ten_fold")).chain(measures("unseen_project"));
    write(out, header, evaluation.results.iter().map(row))
}
