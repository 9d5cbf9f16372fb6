//! `flakesift model train` and `flakesift model evaluate`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};
use flakesift_core::report::counted;
use flakesift_pages::prediction::tables;
use flakesift_predict::{
    dataset::Dataset,
    recipe::{Balancing, Classifier, FeatureSet, Preprocessing, Recipe, Target},
};
use indicatif::ProgressBar;

use crate::{
    exit::Exit,
    flags::settings::{OUT, slots_or_cores},
    output::{self, files::Outputs, write_json},
    session::{labels::Labelling, models::learner},
};

const RECIPE: &str = "Recipe";

#[derive(Subcommand)]
pub enum Command {
    /// Learn a model, for `predict` and `run --model`
    Train(Train),
    /// Score recipes by 10-fold cross-validation, and on projects that they have not seen
    #[command(after_help = "Each list has all its choices by default, which makes 216 recipes.")]
    Evaluate(Evaluate),
}

#[derive(Args)]
pub struct Learning {
    /// The interpreter. It needs no packages, since flakesift fetches them into a cache of its own [default: python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,

    /// Decides the folds, the balancing and the trees
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,

    #[command(flatten)]
    labelling: Labelling,

    /// The verdicts to learn to predict [default: each that has enough examples]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = RECIPE)]
    predict: Vec<Target>,
}

#[derive(Args)]
pub struct Train {
    /// The file to write
    #[arg(long, short, value_name = "FILE|-", default_value = "flakesift-model.json")]
    output: PathBuf,

    #[command(flatten)]
    learning: Learning,

    /// The features to learn from [default: flake16]
    #[arg(long, value_name = "NAME", help_heading = RECIPE)]
    feature_set: Option<FeatureSet>,

    /// How to transform them [default: scaling]
    #[arg(long, value_name = "NAME", help_heading = RECIPE)]
    preprocessing: Option<Preprocessing>,

    /// How to make up for the few flaky examples [default: smote-tomek for NOD, smote for OD]
    #[arg(long, value_name = "NAME", help_heading = RECIPE)]
    balancing: Option<Balancing>,

    /// The kind of model [default: extra-trees for NOD, random-forest for OD]
    #[arg(long, value_name = "NAME", help_heading = RECIPE)]
    classifier: Option<Classifier>,
}

#[derive(Args)]
pub struct Evaluate {
    /// Processes at once [default: the number of cores]
    #[arg(short = 'j', long, value_name = "N")]
    slots: Option<u32>,

    #[command(flatten)]
    learning: Learning,

    /// The features to learn from
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = RECIPE)]
    feature_set: Vec<FeatureSet>,

    /// How to transform them
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = RECIPE)]
    preprocessing: Vec<Preprocessing>,

    /// How to make up for the few flaky examples
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = RECIPE)]
    balancing: Vec<Balancing>,

    /// The kind of model
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = RECIPE)]
    classifier: Vec<Classifier>,

    /// Write every recipe's scores as CSV
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    csv: Option<PathBuf>,

    /// Write them as JSON
    #[arg(long, value_name = "FILE|-", help_heading = OUT)]
    json: Option<PathBuf>,
}

pub fn model(command: Command) -> Result<Exit> {
    match command {
        Command::Train(arguments) => train(&arguments),
        Command::Evaluate(arguments) => evaluate(&arguments),
    }
    .map(|()| Exit::Success)
}

fn allows<T: PartialEq>(list: &[T], choice: T) -> bool {
    list.is_empty() || list.contains(&choice)
}

impl Learning {
    /// The verdicts that can be learnt, and why the others cannot. One that was asked for by name must be.
    fn targets(&self, data: &Dataset) -> Result<(Vec<Target>, Vec<String>)> {
        let mut targets = vec![Target::Nod, Target::Od];
        targets.retain(|&target| allows(&self.predict, target));
        let refusals: Vec<String> = targets.iter().filter_map(|&target| Some(data.refusal(target)? + ".")).collect();
        targets.retain(|&target| data.refusal(target).is_none());
        ensure!(refusals.is_empty() || self.predict.is_empty() && !targets.is_empty(), "{}", refusals.join("\n"));
        Ok((targets, refusals))
    }

    fn outputs<'a, const N: usize>(&self, files: [(&'static str, Option<&'a Path>); N]) -> Result<Outputs<'a, N>> {
        Outputs::check(files)?.apart_from(self.labelling.inputs())
    }
}

fn train(arguments @ Train { learning, .. }: &Train) -> Result<()> {
    let (outputs, data) = (learning.outputs([("the model", Some(&arguments.output))])?, learning.labelling.dataset()?);
    let (targets, refusals) = learning.targets(&data)?;
    refusals.iter().for_each(|refusal| output::remark(refusal));
    let adjusted = |usual: Recipe| Recipe {
        verdict: usual.verdict,
        feature_set: arguments.feature_set.unwrap_or(usual.feature_set),
        preprocessing: arguments.preprocessing.unwrap_or(usual.preprocessing),
        balancing: arguments.balancing.unwrap_or(usual.balancing),
        classifier: arguments.classifier.unwrap_or(usual.classifier),
    };
    let recipes: Vec<Recipe> = targets.into_iter().map(Recipe::usual).map(adjusted).collect();
    let model = learner(learning.python.as_deref(), 1, learning.seed)?.train(&data, &recipes)?;
    let summary = format!(
        "{}The model is in {}. `flakesift model evaluate` says how far to trust it.\n",
        output::prediction::model(&model),
        arguments.output.display()
    );
    outputs.deliver(&summary, &[], [&|out| Ok(serde_json::to_writer(out, &model)?)])
}

fn evaluate(arguments @ Evaluate { learning, .. }: &Evaluate) -> Result<()> {
    let outputs = learning.outputs([("CSV", arguments.csv.as_deref()), ("JSON", arguments.json.as_deref())])?;
    let (slots, data) = (slots_or_cores(arguments.slots)?, learning.labelling.dataset()?);
    let ((targets, refusals), mut recipes) = (learning.targets(&data)?, Recipe::grid());
    recipes.retain(|recipe| {
        targets.contains(&recipe.verdict)
            && allows(&arguments.feature_set, recipe.feature_set)
            && allows(&arguments.preprocessing, recipe.preprocessing)
            && allows(&arguments.balancing, recipe.balancing)
            && allows(&arguments.classifier, recipe.classifier)
    });
    let learner = learner(learning.python.as_deref(), slots, learning.seed)?;
    output::say(&format!("Scoring {} on {}", counted(recipes.len(), "recipe"), counted(data.tests(), "test")));
    let bar = ProgressBar::new((targets.len() + recipes.len()) as u64);
    let evaluation = learner.evaluate(&data, &recipes, || bar.inc(1));
    bar.finish_and_clear();
    let mut evaluation = evaluation?;
    evaluation.notes.extend(refusals);
    let summary = output::prediction::evaluation(&evaluation);
    outputs.deliver(&summary, &[], [&|out| tables::evaluation(&evaluation, out), &|out| write_json(out, &evaluation)])
}
