//! A trace's DOM snapshots, which refer to the nodes of earlier ones.

use std::collections::{HashMap, HashSet};

use flakesift_core::browser::page::{Element, LONGEST_TEXT, MOST_DEPTH, MOST_ELEMENTS, Page, TEST_ID_ATTRIBUTES};
use serde_json::Value;

const ATTRIBUTES: [&str; 12] = [
    "id",
    "class",
    "name",
    "type",
    "role",
    "href",
    "alt",
    "title",
    "placeholder",
    "for",
    "aria-label",
    "aria-labelledby",
];
const UNSEEN: [&str; 5] = ["head", "script", "style", "noscript", "template"];
/// Their text runs on with that beside them.
const INLINE: [&str; 14] =
    ["a", "abbr", "b", "code", "em", "i", "label", "mark", "small", "span", "strong", "sub", "sup", "u"];
const LONGEST_VALUE: usize = 300;
/// References can repeat a node without end.
const MOST_VISITS: usize = 40 * MOST_ELEMENTS;

enum Node {
    Text(String),
    Element { tag: String, attributes: Vec<(String, String)>, children: Vec<usize> },
}

#[derive(Default)]
pub(super) struct Dom {
    nodes: Vec<Node>,
    /// By frame: where each snapshot's own nodes are, with children before their parent.
    frames: HashMap<String, Vec<std::ops::Range<usize>>>,
}

/// What to keep of a page.
pub(super) struct DomFilter<'a> {
    pub call: &'a str,
    pub test_id_attribute: &'a str,
    /// Further attributes, which the test's locators name.
    pub attributes: &'a HashSet<String>,
}

impl Dom {
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// Gives its top node.
    pub fn add(&mut self, frame: &str, html: &Value) -> Option<usize> {
        let (mut earlier, start) = (self.frames.remove(frame).unwrap_or_default(), self.nodes.len());
        let top = self.add_node(html, &earlier);
        earlier.push(start..self.nodes.len());
        self.frames.insert(frame.to_owned(), earlier);
        top
    }

    fn add_node(&mut self, node: &Value, earlier: &[std::ops::Range<usize>]) -> Option<usize> {
        let node = match (node, &node[0]) {
            (Value::String(text), _) => Node::Text(spaced(text)),
            (_, Value::Array(reference)) => {
                let [back, number] = [0, 1].map(|at| usize::try_from(reference.get(at)?.as_u64()?).ok());
                return earlier.get(earlier.len().checked_sub(back?)?)?.clone().nth(number?);
            }
            (Value::Array(parts), Value::String(tag)) => {
                let named = node[1].as_object().into_iter().flatten();
                let attributes = named
                    .filter_map(|(name, value)| Some((name.clone(), cut(value.as_str()?, LONGEST_VALUE))))
                    .collect();
                let children = parts.iter().skip(2).filter_map(|child| self.add_node(child, earlier)).collect();
                Node::Element { tag: cut(tag, LONGEST_VALUE).to_lowercase(), attributes, children }
            }
            _ => return None,
        };
        self.nodes.push(node);
        Some(self.nodes.len() - 1)
    }

    /// `tops` are those of the main frame and then of the others. Also gives the elements that the call marked.
    pub fn page(&self, url: &str, tops: impl Iterator<Item = usize>, wanted: &DomFilter) -> (Page, Vec<u32>) {
        let mut walk = Walk { dom: self, wanted, elements: Vec::new(), targets: Vec::new(), visits: 0 };
        tops.for_each(|top| drop(walk.visit(top, None, 0, false)));
        let url = url
            .split_once('@')
            .filter(|(start, _)| start.matches('/').count() == 2)
            .map_or(url.into(), |(_, rest)| format!("//{rest}"));
        (
            Page::new(cut(without_query(&url), LONGEST_VALUE), wanted.test_id_attribute.to_owned(), walk.elements),
            walk.targets,
        )
    }
}

fn without_query(address: &str) -> &str {
    let end = address.match_indices(['?', '#']).find(|&(at, mark)| mark == "?" || address[at..].contains('='));
    &address[..end.map_or(address.len(), |(at, _)| at)]
}

fn cut(text: &str, letters: usize) -> String {
    let mut rest = text.chars();
    let start: String = rest.by_ref().take(letters).collect();
    if rest.next().is_some() { start + "…" } else { start }
}

/// With one space for each stretch of white space, and no longer than an element's text needs.
fn spaced(text: &str) -> String {
    let mut letters: Vec<char> = Vec::new();
    for letter in text.chars().map(|letter| if letter.is_whitespace() { ' ' } else { letter }) {
        letters.extend((letter != ' ' || letters.last() != Some(&' ')).then_some(letter));
        if letters.len() > 2 * LONGEST_TEXT {
            break;
        }
    }
    letters.into_iter().collect()
}

struct Walk<'a> {
    dom: &'a Dom,
    wanted: &'a DomFilter<'a>,
    elements: Vec<Element>,
    targets: Vec<u32>,
    visits: usize,
}

impl Walk<'_> {
    /// Gives the node's text, as a part of its parent's. In a field, that is a value and is not kept.
    fn visit(&mut self, node: usize, parent: Option<u32>, depth: usize, is_in_field: bool) -> String {
        self.visits += 1;
        let (tag, attributes, children) = match &self.dom.nodes[node] {
            _ if self.visits > MOST_VISITS || depth > MOST_DEPTH || self.elements.len() == MOST_ELEMENTS => {
                return String::new();
            }
            Node::Text(text) => return if is_in_field { String::new() } else { text.clone() },
            Node::Element { tag, attributes, children } => (&**tag, attributes, children),
        };
        let attribute = |name: &str| attributes.iter().find(|(own, _)| own == name).map(|(_, value)| &**value);
        if attribute("__playwright_shadow_root_").is_some() {
            return self.visit_all(children, parent, depth, is_in_field);
        }
        if UNSEEN.contains(&tag) {
            return String::new();
        }
        let at = self.elements.len();
        // Earlier versions put the call's id there, and leave the marks of other calls.
        self.targets.extend(
            attribute("__playwright_target__")
                .filter(|&mark| mark.is_empty() || mark == self.wanted.call)
                .map(|_| at as u32),
        );
        let kept = attributes.iter().filter(|(name, _)| self.keeps(name));
        let kept = kept
            .map(|(name, value)| (name.clone(), if name == "href" { without_query(value) } else { value }.to_owned()));
        self.elements.push(Element { parent, tag: tag.to_owned(), attributes: kept.collect(), text: String::new() });

        let is_field = tag == "textarea" || attribute("contenteditable").is_some_and(|editable| editable != "false");
        let text = match (tag, attribute("type")) {
            ("input", Some("submit" | "button" | "reset")) => attribute("value").unwrap_or_default().to_owned(),
            ("svg", _) => String::new(),
            _ => self.visit_all(children, Some(at as u32), depth, is_in_field || is_field),
        };
        self.elements[at].text = cut(text.trim(), LONGEST_TEXT);
        match tag {
            _ if tag == "select" || attribute("aria-hidden") == Some("true") => String::new(),
            _ if INLINE.contains(&tag) => text,
            _ => format!(" {text} "),
        }
    }

    fn visit_all(&mut self, nodes: &[usize], parent: Option<u32>, depth: usize, is_in_field: bool) -> String {
        spaced(&nodes.iter().map(|&node| self.visit(node, parent, depth + 1, is_in_field)).collect::<String>())
    }

    fn keeps(&self, name: &str) -> bool {
        let is_value = name.contains("value") || ["checked", "selected", "src", "style"].contains(&name);
        ATTRIBUTES.contains(&name)
            || TEST_ID_ATTRIBUTES.contains(&name)
            || name == self.wanted.test_id_attribute
            || (self.wanted.attributes.contains(name) && !is_value)
    }
}
