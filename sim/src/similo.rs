//! A baseline for finding an element again: Similo, from its description by Nass, Alégroth, Feldt, Leotta and Ricca.

use std::collections::{HashMap, HashSet};

/// An element's properties, by their names in the authors' data.
pub type Properties = HashMap<String, String>;

const STABLE: f64 = 1.5;
const UNSTABLE: f64 = 0.5;
/// Places that are further apart have nothing in common.
const FAR_PIXELS: f64 = 100.0;

pub fn text(element: &Properties) -> &str {
    ["text", "visible_text", "value"].iter().find_map(|&name| element.get(name)).map_or("", |text| text)
}

/// From all sides.
pub fn neighbours(element: &Properties) -> String {
    let sides = ["", "_above", "_left", "_right", "_below"].iter();
    sides.filter_map(|side| element.get(&format!("neighbor_text{side}")).cloned()).collect::<Vec<_>>().join(" ")
}

fn alike(one: &str, other: &str) -> f64 {
    if one.is_empty() || other.is_empty() {
        0.0
    } else {
        strsim::normalized_levenshtein(&one.to_lowercase(), &other.to_lowercase())
    }
}

pub fn score(old: &Properties, new: &Properties) -> f64 {
    let both = |name: &str| old.get(name).zip(new.get(name));
    let numbers = |name| both(name).and_then(|(one, other)| one.parse::<f64>().ok().zip(other.parse::<f64>().ok()));
    let equal = |name| f64::from(both(name).is_some_and(|(one, other)| one.eq_ignore_ascii_case(other)));
    let similar = |name| both(name).map_or(0.0, |(one, other)| alike(one, other));
    let close = |name| numbers(name).map_or(0.0, |(one, other)| 1.0 - (one - other).abs() / one.max(other).max(1.0));
    let place =
        numbers("x").zip(numbers("y")).map_or(0.0, |(x, y)| (1.0 - (x.0 - x.1).hypot(y.0 - y.1) / FAR_PIXELS).max(0.0));
    let [before, after] = [old, new]
        .map(|own| neighbours(own).to_lowercase().split_whitespace().map(str::to_owned).collect::<HashSet<_>>());
    let around = before.intersection(&after).count() as f64 / before.len().max(after.len()).max(1) as f64;
    let stable = equal("tag") + equal("name") + equal("id") + alike(text(old), text(new)) + around;
    let textual: f64 = ["class", "href", "alt", "xpath", "idxpath"].into_iter().map(similar).sum();
    STABLE * stable + UNSTABLE * (textual + equal("is_button") + place + close("area") + close("shape"))
}
