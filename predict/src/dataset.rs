//! Tests with their features and verdicts, and whether they are enough to learn from.

use std::collections::BTreeMap;

use flakesift_core::{
    features::Features,
    report::{Verdict, clean, counted},
};

use crate::recipe::Target;

/// One for each of the ten folds. It also leaves SMOTE its five neighbours.
pub(crate) const FEWEST_OF_A_KIND: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Example {
    pub project: String,
    pub id: String,
    pub features: Features,
    pub verdict: Option<Verdict>,
}

/// A broken, skipped or undecided test is evidence neither way.
pub fn is_label(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Nod | Verdict::Od | Verdict::NonFlaky)
}

impl Example {
    pub(crate) fn is(&self, target: Target) -> bool {
        self.verdict
            == Some(match target {
                Target::Nod => Verdict::Nod,
                Target::Od => Verdict::Od,
            })
    }
}

pub struct Dataset {
    pub(crate) examples: Vec<Example>,
    /// For lack of a label, or of any feature.
    pub left_out: usize,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    positives: usize,
    negatives: usize,
}

impl Counts {
    fn shortage(self, target: Target) -> Option<String> {
        let label = target.label();
        let (count, noun) = match self {
            Self { positives: count @ ..FEWEST_OF_A_KIND, .. } => (count, format!("{label} test")),
            Self { negatives: count @ ..FEWEST_OF_A_KIND, .. } => (count, format!("non-{label} test")),
            _ => return None,
        };
        Some(format!("{}, and {FEWEST_OF_A_KIND} are needed", counted(count, &noun)))
    }
}

impl Dataset {
    /// The order in which they are given makes no difference to what is learnt.
    pub fn new(mut examples: Vec<Example>) -> Self {
        let given = examples.len();
        examples.retain(|example| example.verdict.is_some_and(is_label) && example.features != Features::default());
        examples.sort_by(|one, other| (&one.project, &one.id).cmp(&(&other.project, &other.id)));
        Self { left_out: given - examples.len(), examples }
    }

    pub fn tests(&self) -> usize {
        self.examples.len()
    }

    pub(crate) fn projects(&self) -> usize {
        self.by_project(Target::Od).len()
    }

    pub(crate) fn positives(&self, target: Target) -> usize {
        self.examples.iter().filter(|example| example.is(target)).count()
    }

    fn counts(&self, target: Target) -> Counts {
        let positives = self.positives(target);
        Counts { positives, negatives: self.tests() - positives }
    }

    fn by_project(&self, target: Target) -> BTreeMap<&str, Counts> {
        let mut projects = BTreeMap::<_, Counts>::new();
        for example in &self.examples {
            let counts = projects.entry(&*example.project).or_default();
            *if example.is(target) { &mut counts.positives } else { &mut counts.negatives } += 1;
        }
        projects
    }

    /// Why nothing can be learnt about `target`.
    pub fn refusal(&self, target: Target) -> Option<String> {
        let (label, shortage) = (target.label(), self.counts(target).shortage(target)?);
        Some(format!("Too few examples to learn {label} from: the data has {shortage}. Add more projects"))
    }

    /// Why it cannot be scored by leaving out one project at a time.
    pub(crate) fn refusal_by_project(&self, target: Target) -> Option<String> {
        let (all, projects) = (self.counts(target), self.by_project(target));
        if projects.len() < 2 {
            return Some("That takes two projects. Give a file for each, or a `project` column".into());
        }
        projects.into_iter().find_map(|(project, own)| {
            let rest = Counts { positives: all.positives - own.positives, negatives: all.negatives - own.negatives };
            Some(format!("Without {}, the data has {}. Add more projects", clean(project), rest.shortage(target)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use flakesift_core::features::Feature;

    use super::*;

    fn dataset(groups: &[(&str, Verdict, usize)]) -> Dataset {
        let example = |project: &str, verdict, number| Example {
            project: project.into(),
            id: format!("{verdict:?}{number}"),
            features: [(Feature::ExecutionTime, 1.0)].into_iter().collect(),
            verdict: Some(verdict),
        };
        let group = |&(project, verdict, count)| (0..count).map(move |number| example(project, verdict, number));
        Dataset::new(groups.iter().flat_map(group).collect())
    }

    #[test]
    fn too_few_of_either_kind_are_refused() {
        let data = dataset(&[("a", Verdict::Od, 10), ("a", Verdict::Nod, 9), ("a", Verdict::Broken, 30)]);
        assert_eq!((data.tests(), data.left_out), (19, 30));
        assert!(data.refusal(Target::Nod).is_some_and(|why| why.contains("9 NOD tests, and 10 are needed")));
        assert!(data.refusal(Target::Od).is_some_and(|why| why.contains("9 non-OD tests")));
    }

    #[test]
    fn no_project_may_have_nearly_all_the_positives() {
        let with = |positives| {
            dataset(&[
                ("a", Verdict::Od, 40),
                ("a", Verdict::NonFlaky, 10),
                ("b", Verdict::Od, positives),
                ("b", Verdict::NonFlaky, 10),
            ])
        };
        assert_eq!((with(9).refusal(Target::Od), with(10).refusal_by_project(Target::Od)), (None, None));
        assert!(with(9).refusal_by_project(Target::Od).is_some_and(|why| why.starts_with("Without a,")));
    }
}
