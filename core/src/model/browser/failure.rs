//! Tells a locator's failure from any other, by the words of Playwright, Selenium and Cypress.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LocatorError {
    NotFound,
    /// A wait for the selector ran out.
    Timeout,
    Ambiguous,
    /// The element left the page after it was found.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocatorFailure<'a> {
    pub error: LocatorError,
    /// Some messages do not name it.
    pub locator: Option<&'a str>,
}

/// How Playwright's locators start, in each of its languages.
const STARTS: [&str; 8] =
    ["locator(", "getBy", "frameLocator(", "get_by_", "frame_locator(", "Locator(", "GetBy", "FrameLocator("];
const STALE: [&str; 9] = [
    "Element is not attached to the DOM",
    "StaleElementReference",
    "stale element reference",
    "Web element reference not seen before",
    "because this element is detached from the DOM",
    "is no longer attached to the DOM",
    "subject is no longer attached",
    "because the page updated while this command",
    "because the page updated as a result of this command",
];

pub fn recognise<'a>(error_type: &str, message: &'a str) -> Option<LocatorFailure<'a>> {
    let named = |(error, locator): (_, &'a str)| LocatorFailure {
        error,
        locator: Some(locator.trim()).filter(|own| !own.is_empty()),
    };
    let unnamed = || {
        let says = |words: &&str| message.contains(words) || error_type.contains(words);
        let is_missing = says(&"NoSuchElement") && (says(&"selenium") || says(&"Selenium") || says(&"no such element"));
        match () {
            () if STALE.iter().any(says) => Some(LocatorError::Stale),
            () if says(&"can only be called on a single element") => Some(LocatorError::Ambiguous),
            () => is_missing.then_some(LocatorError::NotFound),
        }
    };
    let known = of_playwright(message).or_else(|| of_webdriver(message)).or_else(|| of_cypress(message));
    known.or_else(|| Some((unnamed()?, ""))).map(named)
}

/// The locator in a line of Playwright's call log, and the state that it is awaited in.
pub fn awaited(line: &str) -> Option<(&str, &str)> {
    let line =
        line.trim_start_matches(|letter: char| letter.is_whitespace() || letter.is_numeric() || "-×".contains(letter));
    let subject = line.strip_prefix("waiting for ")?.trim_end();
    let with_state = subject.rsplit_once(" to be ").filter(|(_, state)| state.chars().all(char::is_alphabetic));
    let (locator, state) = with_state.unwrap_or((subject, ""));
    let of_old = locator.strip_prefix("selector \"").and_then(|rest| rest.strip_suffix('"'));
    of_old.or(STARTS.iter().any(|start| locator.starts_with(start)).then_some(locator)).map(|locator| (locator, state))
}

/// From `start` to the end of its line.
fn after<'a>(message: &'a str, start: &str) -> Option<&'a str> {
    Some(message.split_once(start)?.1.lines().next().unwrap_or_default())
}

fn between<'a>(message: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(after(message, start)?.rsplit_once(end)?.0)
}

fn unquoted(text: &str) -> &str {
    ['"', '\'', '`'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

fn of_playwright(message: &str) -> Option<(LocatorError, &str)> {
    if let Some(locator) = between(message, "strict mode violation: ", " resolved to ") {
        return Some((LocatorError::Ambiguous, unquoted(locator)));
    }
    // Only these lines are read, since the source that a message quotes has other locators.
    let (first_wait, lines) = (message.lines().find_map(awaited), message.lines().map(str::trim));
    let asserted = lines.clone().find_map(|line| line.strip_prefix("Locator:"));
    if message.contains("element(s) not found") {
        return Some((LocatorError::NotFound, asserted.or(first_wait.map(|(locator, _)| locator))?));
    }
    let (locator, state) = first_wait?;
    let is_found = |line: &str| line.contains("or resolved to ") && !line.ends_with("resolved to 0 elements");
    let is_detached =
        |line: &str| line.contains("was detached from the DOM") || line.contains("is not attached to the DOM");
    let error = match lines.rev().find(|line| is_found(line) || is_detached(line)) {
        Some(last) if is_detached(last) => LocatorError::Stale,
        None if message.contains("is not attached to the DOM") => LocatorError::Stale,
        Some(_) => return None,
        // The browser may have gone while it waited.
        None if !["imeout", "Timed out"].iter().any(|words| message.contains(words)) => return None,
        None if state.is_empty() => LocatorError::NotFound,
        None => LocatorError::Timeout,
    };
    Some((error, locator))
}

/// A CSS selector or an XPath says by itself what it is.
fn without_method(by: &str) -> &str {
    ["By.cssSelector: ", "By.xpath: ", "By.selector: "].iter().find_map(|method| by.strip_prefix(method)).unwrap_or(by)
}

fn of_webdriver(message: &str) -> Option<(LocatorError, &str)> {
    if let Some(condition) = after(message, "Expected condition failed: waiting for ") {
        let is_for_element =
            ["visibility of", "presence of", "element to be clickable"].iter().any(|own| condition.starts_with(own));
        let condition = condition.rsplit_once(" (tried for ").map_or(condition, |(own, _)| own);
        let (start, by) = condition.split_at(condition.find("By.").filter(|_| is_for_element)?);
        let by = by.strip_suffix('\'').filter(|_| start.ends_with('\'')).unwrap_or(by);
        return Some((LocatorError::Timeout, without_method(by)));
    }
    let waits = ["not displayed", "not existing", "not clickable", "displayed", "existing"];
    if let Some((selector, state)) = after(message, "element (\"").and_then(|rest| rest.rsplit_once("\") still ")) {
        return waits.iter().any(|wait| state.starts_with(wait)).then_some((LocatorError::Timeout, selector));
    }
    // What looks like JSON there need not be valid.
    let unlocated = after(message, "Unable to locate element: ");
    let missing = unlocated.map(|rest| {
        between(rest, "\"selector\":\"", "\"}").unwrap_or(rest.split("; For documentation").next().unwrap_or(rest))
    });
    let missing = (missing.or_else(|| after(message, "Cannot locate an element using ")))
        .or_else(|| between(message, "Element not found {", "}"))
        .or_else(|| between(message, "on element with selector \"", "\" because element wasn't found"));
    Some((LocatorError::NotFound, without_method(missing?)))
}

fn of_cypress(message: &str) -> Option<(LocatorError, &str)> {
    let element = between(message, "Expected to find element: ", ", but never found it");
    let content = || between(message, "Expected to find content: ", " but never did")?.split(" within the ").next();
    Some((LocatorError::NotFound, unquoted(element.or_else(content)?)))
}
