//! The usual cases of an element's role and accessible name. A rerun shows whether the browser agrees.

use rustc_hash::FxHashMap;

use crate::browser::page::{Element, Page};

const NAMED_BY_CONTENT: [&str; 12] = [
    "button",
    "cell",
    "checkbox",
    "columnheader",
    "heading",
    "link",
    "menuitem",
    "option",
    "radio",
    "row",
    "switch",
    "tab",
];

/// Empty if it has none.
pub(super) fn role(element: &Element) -> &str {
    if let Some(role) = element.attribute("role").split_whitespace().next() {
        return role;
    }
    match (&*element.tag, element.attribute("type")) {
        ("a", _) if element.has("href") => "link",
        ("button", _) | ("input", "button" | "submit" | "reset" | "image") => "button",
        ("input", "" | "text" | "email" | "tel" | "url") | ("textarea", _) => "textbox",
        ("input", "search") => "searchbox",
        ("input", "number") => "spinbutton",
        ("input", "range") => "slider",
        ("input", role @ ("checkbox" | "radio")) => role,
        ("select", _) => "combobox",
        ("h1" | "h2" | "h3" | "h4" | "h5" | "h6", _) => "heading",
        ("nav", _) => "navigation",
        ("aside", _) => "complementary",
        ("header", _) => "banner",
        ("footer", _) => "contentinfo",
        ("tr", _) => "row",
        ("td", _) => "cell",
        ("output", _) => "status",
        (role @ ("dialog" | "img" | "main" | "option" | "table"), _) => role,
        _ => "",
    }
}

/// Each element's label and name.
pub(super) struct Names<'a> {
    page: &'a Page,
    by_id: FxHashMap<&'a str, &'a str>,
    labels_for: FxHashMap<&'a str, &'a str>,
}

impl<'a> Names<'a> {
    pub fn of(page: &'a Page) -> Self {
        let texts_by = |attribute| {
            let having = page.elements().iter().rev().filter(|element| !element.attribute(attribute).is_empty());
            having.map(|element| (element.attribute(attribute), &*element.text)).collect()
        };
        Self { page, by_id: texts_by("id"), labels_for: texts_by("for") }
    }

    pub fn label(&self, at: usize) -> &'a str {
        let (elements, element) = (self.page.elements(), &self.page.elements()[at]);
        let is_field = ["input", "select", "textarea", "output"].contains(&&*element.tag);
        let around = || {
            self.page.ancestors(at).find(|&above| elements[above].tag == "label").map(|label| &*elements[label].text)
        };
        let own = Some(element.attribute("aria-label")).filter(|label| !label.is_empty());
        let of_field = || is_field.then(|| self.labels_for.get(element.attribute("id")).copied().or_else(around))?;
        self.by_id.get(element.attribute("aria-labelledby")).copied().or(own).or_else(of_field).unwrap_or_default()
    }

    pub fn name(&self, at: usize) -> &'a str {
        let element = &self.page.elements()[at];
        let content = if NAMED_BY_CONTENT.contains(&role(element)) { &*element.text } else { "" };
        let [alt, title, placeholder] = ["alt", "title", "placeholder"].map(|name| element.attribute(name));
        [self.label(at), alt, content, title, placeholder].into_iter().find(|name| !name.is_empty()).unwrap_or_default()
    }
}
