//! Has scikit-learn, imbalanced-learn and shap do their part, in a Python process.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufReader, BufWriter, Write},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use flakesift_core::features::Features;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    dataset::Dataset,
    evaluation::{Baseline, Evaluation, Scored},
    model::{Fit, Forest, Model, Origin},
    prediction::{Drivers, Risk},
    recipe::{Recipe, Target},
};

/// Each module, and its requirement for pip.
pub const PACKAGES: &[(&str, &str)] =
    &[("sklearn", "scikit-learn>=1.4,<2"), ("imblearn", "imbalanced-learn>=0.12,<1"), ("shap", "shap>=0.45,<1")];

macro_rules! python_files {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../python/flakesift_learner/", $name)))),+] };
}
const FILES: &[(&str, &str)] =
    python_files!["__init__.py", "__main__.py", "evaluating.py", "explaining.py", "fitting.py", "training.py"];
/// On average, between our risks and scikit-learn's. Rounding in PCA can send a rare test down another branch.
const TOLERANCE: f64 = 1e-4;
const ERROR_LINES: usize = 6;

pub struct Learner {
    pub python: PathBuf,
    /// A folder with [`PACKAGES`], if the interpreter lacks them.
    pub packages: Option<PathBuf>,
    pub processes: u32,
    pub seed: u32,
}

#[derive(Serialize)]
struct Task {
    #[serde(flatten)]
    recipe: Recipe,
    columns: Vec<usize>,
    by_project: bool,
}

fn columns(features: &[flakesift_core::features::Feature]) -> Vec<usize> {
    features.iter().map(|&feature| feature as usize).collect()
}

impl Learner {
    /// No recipe's verdict may have a [`Dataset::refusal`], and there is one recipe for each at most.
    pub fn train(&self, data: &Dataset, recipes: &[Recipe]) -> Result<Model> {
        #[derive(Deserialize)]
        struct Trained {
            fit: Fit,
            risks: Vec<f64>,
        }
        let trained: Vec<Trained> = self.ask("train", &self.request(data, recipes), || ())?;
        let (tests, projects) = (data.tests(), data.projects());
        let forest = |(&recipe, Trained { fit, risks }): (&Recipe, _)| {
            let origin = Origin { recipe, tests, positives: data.positives(recipe.verdict), projects };
            (Forest { origin, features: recipe.feature_set.features().to_vec(), fit }, risks)
        };
        let (forests, risks): (_, Vec<_>) = recipes.iter().zip(trained).map(forest).unzip();
        let model = Model::new(forests).context("scikit-learn gave an unusable model")?;
        for (forest, theirs) in model.forests().iter().zip(risks) {
            let gaps =
                data.examples.iter().zip(theirs).map(|(example, risk)| (forest.risk(&example.features) - risk).abs());
            ensure!(
                gaps.sum::<f64>() <= TOLERANCE * tests as f64,
                "the model's risks are not those of scikit-learn. Try another version of it, with --python"
            );
        }
        Ok(model)
    }

    /// No recipe's verdict may have a [`Dataset::refusal`]. `progress` is called as each recipe is scored.
    pub fn evaluate(&self, data: &Dataset, recipes: &[Recipe], mut progress: impl FnMut()) -> Result<Evaluation> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Answer {
            Scored(Scored),
            Baseline(Baseline),
        }
        let (mut verdicts, mut results, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for answer in self.ask("evaluate", &self.request(data, recipes), &mut progress)? {
            match answer {
                Answer::Scored(scored) => results.push(scored),
                Answer::Baseline(baseline) => verdicts.push(baseline),
            }
        }
        for Baseline { verdict, .. } in &verdicts {
            let label = verdict.label();
            notes.extend(
                data.refusal_by_project(*verdict)
                    .map(|why| format!("{label} is not scored on unseen projects. {why}.")),
            );
        }
        Ok(Evaluation {
            schema: flakesift_core::report::SCHEMA,
            seed: self.seed.to_string(),
            total_tests: data.tests(),
            total_projects: data.projects(),
            notes,
            verdicts,
            results,
        })
    }

    /// Fills in their `drivers`.
    pub fn explain(&self, model: &Model, tests: &mut [&mut Risk]) -> Result<()> {
        #[derive(Deserialize)]
        struct Explained {
            base: f64,
            values: Vec<Vec<f64>>,
        }
        let rows: Vec<_> = tests.iter().map(|test| test.features.0).collect();
        let task = |forest: &Forest| json!({ "columns": columns(&forest.features), "fit": forest.fit });
        let request =
            json!({ "seed": self.seed, "rows": rows, "tasks": model.forests().iter().map(task).collect::<Vec<_>>() });
        for (forest, Explained { base, values }) in model.forests().iter().zip(self.ask("explain", &request, || ())?) {
            for (test, values) in tests.iter_mut().zip(values) {
                let (verdict, risk) = (forest.origin.recipe.verdict, forest.risk(&test.features));
                test.drivers.push(Drivers { verdict, base, risk, shares: forest.shares(&values) });
            }
        }
        Ok(())
    }

    fn request(&self, data: &Dataset, recipes: &[Recipe]) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Request {
            seed: u32,
            processes: u32,
            rows: Vec<[Option<f64>; 16]>,
            projects: Vec<usize>,
            labels: BTreeMap<Target, Vec<bool>>,
            tasks: Vec<Task>,
        }
        let (examples, targets) = (&data.examples, [Target::Nod, Target::Od]);
        let by_project = BTreeMap::from(targets.map(|target| (target, data.refusal_by_project(target).is_none())));
        let task = |&recipe: &Recipe| Task {
            recipe,
            columns: columns(recipe.feature_set.features()),
            by_project: by_project[&recipe.verdict],
        };
        let projects = examples.chunk_by(|one, next| one.project == next.project).enumerate();
        Request {
            seed: self.seed,
            processes: self.processes,
            rows: examples.iter().map(|example| example.features).map(|Features(values)| values).collect(),
            projects: projects.flat_map(|(number, tests)| std::iter::repeat_n(number, tests.len())).collect(),
            labels: targets.map(|target| (target, examples.iter().map(|example| example.is(target)).collect())).into(),
            tasks: recipes.iter().map(task).collect(),
        }
    }

    fn ask<T: DeserializeOwned>(
        &self,
        what: &str,
        request: &impl Serialize,
        mut progress: impl FnMut(),
    ) -> Result<Vec<T>> {
        let scratch = TempDir::with_prefix("flakesift-learner-")?;
        let [package, question, log] = ["flakesift_learner", "request", "log"].map(|name| scratch.path().join(name));
        fs::create_dir(&package)?;
        FILES.iter().try_for_each(|(name, source)| fs::write(package.join(name), source))?;
        let mut file = BufWriter::new(File::create(&question)?);
        serde_json::to_writer(&mut file, request)?;
        file.flush()?;
        let mut python = Command::new(&self.python);
        python.args(["-m", "flakesift_learner", what]).current_dir(scratch.path());
        python.env("PYTHONPATH", std::env::join_paths([scratch.path()].into_iter().chain(self.packages.as_deref()))?);
        python.stdin(File::open(question)?).stdout(Stdio::piped()).stderr(File::create(&log)?);
        let mut child = python.spawn().with_context(|| format!("cannot start {}", self.python.display()))?;
        let output = BufReader::new(child.stdout.take().context("the learner has no output")?);
        let answers =
            serde_json::Deserializer::from_reader(output).into_iter().inspect(|_| progress()).collect::<Result<_, _>>();
        let status = child.wait()?;
        let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        let last_lines: Vec<&str> = log.lines().skip(log.lines().count().saturating_sub(ERROR_LINES)).collect();
        ensure!(
            status.success(),
            "the learner failed ({status}). --python chooses another interpreter\n{}",
            last_lines.join("\n")
        );
        answers.context("cannot read the learner's answer")
    }
}
