//! Predictions and models, for a terminal.

use console::style;
use flakesift_core::report::{counted, percent};
use flakesift_pages::prediction::{NO_VERDICT, origin, value};
use flakesift_predict::{
    evaluation::{Baseline, Evaluation, Scored, Scores},
    model::{Model, Share},
    prediction::{Drivers, Prediction, Risk},
    recipe::Recipe,
};

use super::{
    tables::table,
    text::{clean, note},
};

const SHOWN_FEATURES: usize = 5;
/// Of more recipes than this for a verdict, only the usual and the best of each feature set are shown.
const SHOWN_RECIPES: usize = 12;

fn notes(notes: &[String]) -> String {
    notes.iter().map(|text| note(text) + "\n").collect()
}

fn share(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.2}"))
}

pub fn ranking(prediction: &Prediction, top: usize) -> String {
    let cells = |test: &Risk| [share(Some(test.risk)), share(test.nod), share(test.od), clean(&test.id)];
    let listed = table(["RISK", "NOD", "OD", "TEST"], prediction.tests.iter().take(top).map(cells));
    let (shown, all) = (top.min(prediction.tests.len()), counted(prediction.tests.len(), "test"));
    format!("{listed}\nThe riskiest {shown} of {all}. {NO_VERDICT}\n{}", notes(&prediction.notes))
}

pub fn drivers(prediction: &Prediction) -> String {
    let mut text = String::new();
    for (rank, test) in (1..).zip(&prediction.tests).filter(|(_, test)| !test.drivers.is_empty()) {
        text += &format!("{}  number {rank} of {}\n", style(clean(&test.id)).bold(), prediction.tests.len());
        for Drivers { verdict, base, risk, shares } in &test.drivers {
            let cells = |&Share { feature, shap }: &Share| {
                [format!("{shap:+.3}"), feature.title().into(), value(feature, test.features[feature])]
            };
            let rows = table(["SHAP", "FEATURE", "VALUE"], shares.iter().filter(|one| one.shap != 0.0).map(cells));
            text += &format!("  {} risk {risk:.2}, from a base of {base:.2}\n", verdict.label());
            text.extend(rows.lines().map(|line| format!("    {line}\n")));
        }
        text.push('\n');
    }
    format!("{text}{NO_VERDICT}\n{}", notes(&prediction.notes))
}

fn steps(Recipe { feature_set, preprocessing, balancing, classifier, .. }: Recipe) -> String {
    format!("{feature_set}, {preprocessing}, {balancing}, {classifier}")
}

pub fn model(model: &Model) -> String {
    let mut text = String::new();
    for forest in model.forests() {
        let leading = forest.importance().into_iter().take(SHOWN_FEATURES).filter(|one| one.shap > 0.0);
        let leading: Vec<_> = leading.map(|one| format!("{} {:.3}", one.feature.title(), one.shap)).collect();
        text += &format!("{}: {}\n", origin(&forest.origin), steps(forest.origin.recipe));
        text += &format!("  Mean |SHAP|: {}\n", if leading.is_empty() { "none".into() } else { leading.join(", ") });
    }
    text
}

pub fn evaluation(evaluation: &Evaluation) -> String {
    let (tests, projects) = (counted(evaluation.total_tests, "test"), counted(evaluation.total_projects, "project"));
    let (mut text, mut all_notes, mut is_cut) = (String::new(), evaluation.notes.clone(), false);
    for Baseline { verdict, positives, in_slowest_tenth } in &evaluation.verdicts {
        let all: Vec<&Scored> = evaluation.results.iter().filter(|one| one.recipe.verdict == *verdict).collect();
        let shown = if all.len() > SHOWN_RECIPES { outstanding(&all) } else { all.clone() };
        is_cut |= shown.len() < all.len();
        let row = |scored: &Scored, method: &str, scores: Scores| {
            let [precision, recall, f1] = [scores.precision, Some(scores.recall), Some(scores.f1)].map(share);
            [steps(scored.recipe), method.into(), precision, recall, f1, percent(scores.in_riskiest_tenth)]
        };
        let rows = shown.into_iter().flat_map(|scored| {
            let unseen = scored.unseen_project.map(|scores| row(scored, "unseen project", scores));
            [row(scored, "10-fold", scored.ten_fold)].into_iter().chain(unseen)
        });
        text += &format!("{}: {positives} of {tests}, in {projects}. ", style(verdict.label()).bold());
        text += &format!("The slowest tenth of each project has {} of them.\n", percent(*in_slowest_tenth));
        text += &table(["RECIPE", "SCORED ON", "PRECISION", "RECALL", "F1", "IN RISKIEST TENTH"], rows);
        text.push('\n');
    }
    all_notes.extend(is_cut.then(|| {
        "These are the usual recipe, and the best of each feature set by either F1. The best of many owes \
         something to luck. --csv and --json have all."
            .into()
    }));
    text + &notes(&all_notes)
}

fn outstanding<'a>(all: &[&'a Scored]) -> Vec<&'a Scored> {
    let measures: [fn(&Scored) -> Option<Scores>; 2] = [|one| Some(one.ten_fold), |one| one.unseen_project];
    let mut chosen: Vec<&Scored> =
        all.iter().copied().filter(|one| one.recipe == Recipe::usual(one.recipe.verdict)).collect();
    for of_set in all.chunk_by(|one, next| one.recipe.feature_set == next.recipe.feature_set) {
        for measure in measures {
            let scores = of_set.iter().filter_map(|&one| Some((one, measure(one)?.f1)));
            let best = scores.max_by(|one, other| one.1.total_cmp(&other.1)).map(|(best, _)| best);
            chosen.extend(best.filter(|best| chosen.iter().all(|other| other.recipe != best.recipe)));
        }
    }
    chosen
}
