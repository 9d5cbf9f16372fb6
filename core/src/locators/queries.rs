//! Locators for an element, the sturdiest first.

use super::aria::{Names, role};
use crate::browser::{
    Usage,
    page::{Page, TEST_ID_ATTRIBUTES},
};

const LONGEST_NAME: usize = 60;

/// One link of a locator.
#[derive(Clone, PartialEq)]
enum Step {
    /// The name may be empty.
    Role {
        role: String,
        name: String,
        exact: bool,
    },
    TestId {
        attribute: String,
        value: String,
    },
    Label(String),
    Placeholder(String),
    Text(String),
    Attribute {
        tag: String,
        name: String,
        value: String,
    },
    Class {
        tag: String,
        class: String,
    },
}

/// The last step matches the element, and any other an element around it.
#[derive(PartialEq)]
pub(super) struct Query(Vec<Step>);

/// An element, in its page.
pub(super) struct Located<'a> {
    page: &'a Page,
    names: Names<'a>,
    at: usize,
}

/// Text with a number is likely to be data, and a name with one to be generated.
fn is_lasting(text: &str) -> bool {
    !text.is_empty()
        && text.chars().count() <= LONGEST_NAME
        && !text.contains(|letter: char| letter.is_numeric() || letter.is_control())
}

fn is_identifier(text: &str) -> bool {
    is_lasting(text)
        && text.starts_with(char::is_alphabetic)
        && text.chars().all(|letter| letter.is_alphanumeric() || "-_".contains(letter))
}

fn quoted(text: &str, quote: char) -> String {
    let escaped = text.chars().flat_map(|letter| [(letter == quote || letter == '\\').then_some('\\'), Some(letter)]);
    [quote].into_iter().chain(escaped.flatten()).chain([quote]).collect()
}

impl<'a> Located<'a> {
    pub fn new(page: &'a Page, at: usize) -> Self {
        Self { page, names: Names::of(page), at }
    }

    /// A locator must not select by the text that the test goes on to check.
    fn steps(&self, at: usize, usage: Usage) -> Vec<Step> {
        let (element, label) = (&self.page.elements()[at], self.names.label(at));
        let (tag, role, name) = (&element.tag, role(element), self.names.name(at));
        let may_read = |text: &str| is_lasting(text) && !(usage == Usage::Reading && text == element.text);
        let has_role = is_identifier(role);
        let by_role = |name: &str, exact| Step::Role { role: role.into(), name: name.into(), exact };
        let by_attribute =
            |name: &str| Step::Attribute { tag: tag.clone(), name: name.into(), value: element.attribute(name).into() };
        let (attribute, test_id) = (&self.page.test_id_attribute, element.attribute(&self.page.test_id_attribute));
        let mut steps = Vec::new();
        steps
            .extend([false, true].into_iter().filter(|_| has_role && may_read(name)).map(|exact| by_role(name, exact)));
        steps.extend(
            (!test_id.is_empty()).then(|| Step::TestId { attribute: attribute.clone(), value: test_id.into() }),
        );
        steps.extend(may_read(label).then(|| Step::Label(label.into())));
        let placeholder = element.attribute("placeholder");
        steps.extend(is_lasting(placeholder).then(|| Step::Placeholder(placeholder.into())));
        steps.extend(
            TEST_ID_ATTRIBUTES.into_iter().filter(|&name| name != attribute && element.has(name)).map(by_attribute),
        );
        steps.extend((at == self.at && may_read(&element.text)).then(|| Step::Text(element.text.clone())));
        // The next link or button would make a role alone ambiguous.
        steps.extend(
            (has_role && !["link", "button", "textbox", "cell", "row", "img"].contains(&role))
                .then(|| by_role("", false)),
        );
        steps.extend(
            ["name", "id", "href"].into_iter().filter(|name| is_lasting(element.attribute(name))).map(by_attribute),
        );
        let classes = element.attribute("class").split_whitespace().filter(|class| is_identifier(class));
        steps.extend(classes.map(|class| Step::Class { tag: tag.clone(), class: class.into() }));
        steps
    }

    /// Each may also match other elements.
    pub fn queries(&self, usage: Usage) -> impl Iterator<Item = Query> {
        let is_css = |step: &Step| matches!(step, Step::Class { .. } | Step::Attribute { .. });
        let (css, semantic): (Vec<_>, Vec<_>) = self.steps(self.at, usage).into_iter().partition(is_css);
        let scopes = self.page.ancestors(self.at).flat_map(|above| self.steps(above, usage));
        let scopes: Vec<Step> = scopes.filter(|step| !matches!(step, Step::Class { .. })).collect();
        [semantic, css].into_iter().flat_map(move |steps| {
            let scoped = scopes.iter().flat_map(|scope| steps.iter().map(|step| vec![scope.clone(), step.clone()]));
            steps.iter().map(|step| vec![step.clone()]).chain(scoped).map(Query).collect::<Vec<_>>()
        })
    }

    /// As Playwright would have it, but that no element is taken to be hidden.
    fn matches(&self, step: &Step, at: usize) -> bool {
        let (elements, element) = (self.page.elements(), &self.page.elements()[at]);
        let has = |whole: &str, part: &str| !whole.is_empty() && whole.to_lowercase().contains(&part.to_lowercase());
        match step {
            Step::Role { role: wanted, .. } if role(element) != wanted => false,
            Step::Role { name, exact: true, .. } => self.names.name(at) == name,
            Step::Role { name, .. } => name.is_empty() || has(self.names.name(at), name),
            Step::TestId { attribute, value } => element.attribute(attribute) == value,
            Step::Label(label) => has(self.names.label(at), label),
            Step::Placeholder(text) => has(element.attribute("placeholder"), text),
            Step::Text(text) => {
                let mut inside = elements[at + 1..].iter().take_while(|next| next.parent >= Some(at as u32));
                element.text == *text && inside.all(|inner| inner.text != *text)
            }
            Step::Attribute { tag, name, value } => element.tag == *tag && element.attribute(name) == value,
            Step::Class { tag, class } => {
                element.tag == *tag && element.attribute("class").split_whitespace().any(|own| own == class)
            }
        }
    }

    /// Whether the query gives this element, and no other.
    pub fn is_all_of(&self, Query(steps): &Query) -> bool {
        let Some((last, scopes)) = steps.split_last() else { return false };
        let is_inside = |at, scope| self.page.ancestors(at).any(|above| self.matches(scope, above));
        let is_match = |&at: &usize| self.matches(last, at) && scopes.iter().all(|scope| is_inside(at, scope));
        is_match(&self.at) && (0..self.page.elements().len()).filter(is_match).nth(1).is_none()
    }
}

impl Step {
    fn code(&self) -> String {
        let text = |text: &str| quoted(text, '\'');
        match self {
            Self::Role { role, name, .. } if name.is_empty() => format!("getByRole({})", text(role)),
            Self::Role { role, name, exact } => {
                format!(
                    "getByRole({}, {{ name: {}{} }})",
                    text(role),
                    text(name),
                    if *exact { ", exact: true" } else { "" }
                )
            }
            Self::TestId { value, .. } => format!("getByTestId({})", text(value)),
            Self::Label(label) => format!("getByLabel({})", text(label)),
            Self::Placeholder(placeholder) => format!("getByPlaceholder({})", text(placeholder)),
            Self::Text(own) => format!("getByText({}, {{ exact: true }})", text(own)),
            Self::Attribute { .. } | Self::Class { .. } => {
                format!("locator({})", text(&self.selector().unwrap_or_default()))
            }
        }
    }

    fn selector(&self) -> Option<String> {
        let text = |text: &str| quoted(text, '"');
        Some(match self {
            Self::Role { role, name, .. } if name.is_empty() => format!("role={role}"),
            Self::Role { role, name, .. } => format!("role={role}[name={}]", text(name)),
            Self::TestId { attribute, value } => format!("[{attribute}={}]", text(value)),
            Self::Label(_) => return None,
            Self::Placeholder(placeholder) => format!("[placeholder={}]", text(placeholder)),
            Self::Text(own) => format!("text={}", text(own)),
            Self::Attribute { name, value, .. } if name == "id" && is_identifier(value) => format!("#{value}"),
            Self::Attribute { tag, name, value } => format!("{tag}[{name}={}]", text(value)),
            Self::Class { tag, class } => format!("{tag}.{class}"),
        })
    }
}

impl Query {
    pub fn code(&self) -> String {
        self.0.iter().map(Step::code).collect::<Vec<_>>().join(".")
    }

    pub fn selector(&self) -> Option<String> {
        Some(self.0.iter().map(Step::selector).collect::<Option<Vec<_>>>()?.join(" >> "))
    }
}
