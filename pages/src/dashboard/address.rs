//! The pages' addresses. All that chooses a view is in its query, so that it can be shared.

use flakesift_core::history::{
    ranking::{Query, Sort},
    standing::Condition,
};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    #[serde(skip_serializing_if = "is_usual")]
    pub project: String,
    #[serde(skip_serializing_if = "is_usual")]
    pub branch: String,
    #[serde(skip_serializing_if = "is_usual")]
    pub q: String,
    pub state: Option<Condition>,
    #[serde(skip_serializing_if = "is_usual")]
    pub(crate) sort: Sort,
    #[serde(skip_serializing_if = "is_usual")]
    pub(crate) reverse: bool,
    pub(crate) page: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TestAddress {
    #[serde(skip_serializing_if = "is_usual")]
    pub project: String,
    #[serde(skip_serializing_if = "is_usual")]
    pub branch: String,
    pub id: String,
    /// Without, the job that its present verdict is from.
    pub job: Option<u64>,
}

fn is_usual<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn with_query(path: &str, query: &impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).unwrap_or_default();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub(super) fn of_section(path: &str, project: &str) -> String {
    with_query(path, &Filter { project: project.into(), ..Filter::default() })
}

impl Filter {
    pub fn query(&self) -> Query<'_> {
        Query {
            search: &self.q,
            condition: self.state,
            sort: self.sort,
            reversed: self.reverse,
            page: self.page.unwrap_or(1),
        }
    }

    /// Of its first page after `change`.
    pub(super) fn changed(&self, change: impl FnOnce(&mut Self)) -> String {
        let mut filter = Self { page: None, ..self.clone() };
        change(&mut filter);
        with_query("/tests", &filter)
    }

    pub(super) fn test(&self, id: &str) -> String {
        TestAddress { project: self.project.clone(), branch: self.branch.clone(), ..TestAddress::default() }.of(id)
    }
}

impl TestAddress {
    /// Of another test, in the same view.
    pub(super) fn of(&self, id: &str) -> String {
        with_query("/test", &Self { id: id.into(), ..self.clone() })
    }
}
