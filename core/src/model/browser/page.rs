//! A page's elements, without the values of its form fields.

use serde::{Deserialize, Serialize};

/// A page with more is kept in part.
pub const MOST_ELEMENTS: usize = 10_000;
pub const MOST_DEPTH: usize = 200;
/// A longer text ends in an ellipsis.
pub const LONGEST_TEXT: usize = 120;
/// Besides the one that a project has chosen.
pub const TEST_ID_ATTRIBUTES: [&str; 5] = ["data-testid", "data-test-id", "data-test", "data-cy", "data-qa"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Element {
    /// Only the top of a document has none.
    pub parent: Option<u32>,
    /// In lower case.
    pub tag: String,
    pub attributes: Vec<(String, String)>,
    /// With that of the elements inside it.
    pub text: String,
}

impl Element {
    /// Empty if it has none.
    pub fn attribute(&self, name: &str) -> &str {
        self.attributes.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub fn has(&self, attribute: &str) -> bool {
        self.attributes.iter().any(|(own, _)| own == attribute)
    }

    /// `<button id="buy">Buy now</button>`.
    pub fn markup(&self) -> String {
        let attributes: String = self.attributes.iter().map(|(name, value)| format!(" {name}={value:?}")).collect();
        let end = if self.text.is_empty() { String::new() } else { format!("{}</{}>", self.text, self.tag) };
        format!("<{}{attributes}>{end}", self.tag)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Page {
    /// Without its query.
    pub url: String,
    pub test_id_attribute: String,
    /// In the order of the document, and then those of its frames.
    elements: Vec<Element>,
}

impl Page {
    /// It ends before the first element that is too deep, or that comes before its parent.
    pub fn new(url: String, test_id_attribute: String, mut elements: Vec<Element>) -> Self {
        let mut depths: Vec<usize> = Vec::new();
        for element in elements.iter().take(MOST_ELEMENTS) {
            let depth = element.parent.map_or(Some(0), |parent| Some(depths.get(parent as usize)? + 1));
            let Some(depth) = depth.filter(|&depth| depth <= MOST_DEPTH) else { break };
            depths.push(depth);
        }
        elements.truncate(depths.len());
        Self { url, test_id_attribute, elements }
    }

    pub fn elements(&self) -> &[Element] {
        &self.elements
    }

    pub fn is_partial(&self) -> bool {
        self.elements.len() == MOST_ELEMENTS
    }

    /// The nearest first.
    pub fn ancestors(&self, at: usize) -> impl Iterator<Item = usize> {
        let parent = |&at: &usize| self.elements[at].parent.map(|parent| parent as usize);
        std::iter::successors(parent(&at), parent)
    }

    pub fn is_in_frame(&self, at: usize) -> bool {
        self.ancestors(at).last().unwrap_or(at) != 0
    }

    /// For each element: its place among its parent's children of the same tag, from 1.
    pub fn ordinals(&self) -> Vec<u32> {
        let mut counts = rustc_hash::FxHashMap::default();
        let kinds = self.elements.iter().map(|element| (element.parent, &element.tag));
        kinds.map(|kind| *counts.entry(kind).and_modify(|count| *count += 1).or_insert(1)).collect()
    }
}
