//! Compares the pages on which a locator failed with the one on which it last worked.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    differences,
    likeness::{Certainty, describe, relocate},
    queries::Located,
};
use crate::{
    browser::{Replacement, Snapshot, Usage, failure::LocatorError, page::Page},
    report::{ElementChange, ElementState, LocatorFinding},
};

const MOST_OPTIONS: usize = 3;
/// Candidates that are checked for being unique.
const MOST_QUERIES: usize = 200;
/// A page that has less of the stable one's elements is another page.
const LEAST_SHARED: f64 = 0.4;

/// What reruns with longer waits have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEffect {
    Untried,
    /// The element came, later than the test allows.
    Helps,
    DoesNotHelp,
}

pub struct LocatorEvidence<'a> {
    /// Of the test's last stable run.
    pub stable: &'a [Snapshot],
    /// Of one locator.
    pub failing: &'a [&'a Snapshot],
    pub patience: WaitEffect,
    /// The page is still as it was at times, so a new locator must fit that too.
    pub still_passes: bool,
}

pub struct Diagnosis {
    pub finding: LocatorFinding,
    /// The sturdiest first. Empty unless the finding raises the flag.
    pub options: Vec<Replacement>,
}

/// What one failing page shows.
struct Symptom {
    state: ElementState,
    /// Where the element is, if that is sure.
    found: Option<usize>,
    changes: Vec<ElementChange>,
}

/// The failing snapshots of each locator, the commonest first.
pub fn by_locator<'a>(failing: impl IntoIterator<Item = &'a Snapshot>) -> Vec<Vec<&'a Snapshot>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    failing.into_iter().for_each(|snapshot| groups.entry(&snapshot.locator).or_default().push(snapshot));
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.len()));
    groups
}

/// The use of the locator in the stable run that stands for the one that failed.
pub fn counterpart<'a>(stable: &'a [Snapshot], failing: &Snapshot) -> Option<&'a Snapshot> {
    let same = stable.iter().filter(|other| other.locator == failing.locator && other.target().is_some());
    same.min_by_key(|other| other.serial.abs_diff(failing.serial))
}

/// Where the stable snapshot's element is in another page.
pub fn follow(stable: &Snapshot, page: &Page) -> Option<(usize, Certainty)> {
    relocate(&describe(&stable.page), stable.target()?, &describe(page))
}

/// Hosts and numbers differ between machines and runs.
fn route(page: &Page) -> Vec<&str> {
    let parts = page.url.split('/').skip(3).filter(|part| !part.is_empty());
    parts.map(|part| if part.contains(char::is_numeric) { "" } else { part }).collect()
}

fn is_other_page(stable: &Page, failing: &Page) -> bool {
    let kinds = |page| {
        let all = Page::elements(page).iter().filter(|element| !["html", "body"].contains(&&*element.tag));
        all.map(|element| (&element.tag, element.attribute("class"), element.attribute("id")))
            .collect::<rustc_hash::FxHashSet<_>>()
    };
    let [before, after] = [stable, failing].map(kinds);
    // The element itself may be one that is missing.
    (before.intersection(&after).count() as f64) < LEAST_SHARED * before.len().saturating_sub(1) as f64
}

fn sign(stable: &Snapshot, failing: &Snapshot, patience: WaitEffect) -> Symptom {
    let (old, new) = (&*stable.page, &*failing.page);
    let only = |state| Symptom { state, found: None, changes: Vec::new() };
    let Some((before, (after, certainty))) = stable.target().zip(follow(stable, new)) else {
        return only(ElementState::Unknown);
    };
    let found = Some(after).filter(|_| certainty == Certainty::Sure);
    if route(old) != route(new) {
        return only(if failing.is_early { ElementState::Absent } else { ElementState::OtherPage });
    }
    if failing.error == Some(LocatorError::Ambiguous) {
        let change = ElementChange {
            what: "number of matches".into(),
            before: "1".into(),
            after: failing.targets.len().max(2).to_string(),
        };
        let found = found.filter(|&at| failing.targets.is_empty() || failing.targets.contains(&(at as u32)));
        return Symptom { state: ElementState::Ambiguous, found, changes: vec![change] };
    }
    let changes = differences::relevant(&failing.locator, (old, before), (new, after));
    let is_about_text = failing.usage != Usage::Action && changes.iter().any(|change| change.what == differences::TEXT);
    let stays_away = patience == WaitEffect::DoesNotHelp;
    match certainty {
        Certainty::Sure | Certainty::Unsure if is_about_text => {
            Symptom { state: ElementState::Content, found, changes }
        }
        Certainty::Sure if !changes.is_empty() => Symptom { state: ElementState::Changed, found, changes },
        // It is as it was, so it came just after the wait had ended, or is hidden.
        Certainty::Sure if stays_away => only(ElementState::Unknown),
        Certainty::Sure => only(ElementState::Slow),
        _ if new.is_partial() => only(ElementState::Unknown),
        _ if failing.is_early && !stays_away => only(ElementState::Absent),
        _ if is_other_page(old, new) => only(ElementState::OtherPage),
        Certainty::Unsure if stays_away && !changes.is_empty() => only(ElementState::Changed),
        Certainty::Unsure if stays_away => only(ElementState::Unknown),
        // A message that is not shown is what an assertion is there to catch.
        Certainty::Gone
            if stays_away && failing.usage != Usage::Action && differences::is_by_text(&failing.locator) =>
        {
            only(ElementState::Content)
        }
        Certainty::Gone if stays_away => only(ElementState::Removed),
        _ if stable.was_awaited => only(ElementState::Slow),
        _ => only(ElementState::Absent),
    }
}

impl LocatorEvidence<'_> {
    /// Nothing without a failing snapshot.
    pub fn diagnose(&self) -> Option<Diagnosis> {
        let first = *self.failing.first()?;
        let pairs = self
            .failing
            .iter()
            .filter(|one| one.has_page())
            .filter_map(|&one| Some((counterpart(self.stable, one)?, one)));
        let signs: Vec<_> =
            pairs.map(|(stable, failing)| (stable, failing, sign(stable, failing, self.patience))).collect();
        let count = |state| signs.iter().filter(|(.., sign)| sign.state == state).count();
        let mut states = signs.iter().map(|(.., sign)| sign.state);
        let state = match self.patience {
            WaitEffect::Helps => ElementState::Slow,
            _ => states.find(|&state| 2 * count(state) > signs.len()).unwrap_or(ElementState::Unknown),
        };
        let agreeing: Vec<_> = signs.iter().filter(|(.., sign)| sign.state == state).collect();
        let options = if state.raises_flag() { self.options(&agreeing) } else { Vec::new() };
        let shown = agreeing.first();
        let finding = LocatorFinding {
            locator: first.locator.clone(),
            error: first.error?,
            element: state,
            failures: self.failing.len() as u32,
            examined: signs.len() as u32,
            agreeing: agreeing.len() as u32,
            before: signs.first().and_then(|(stable, ..)| Some(stable.page.elements()[stable.target()?].markup())),
            after: shown.and_then(|(_, failing, sign)| Some(failing.page.elements()[sign.found?].markup())),
            changes: shown.map(|(.., sign)| sign.changes.clone()).unwrap_or_default(),
            replacement: options.first().map(|option| option.code.clone()),
        };
        Some(Diagnosis { finding, options })
    }

    /// Those that give just the element, in every page.
    fn options(&self, signs: &[&(&Snapshot, &Snapshot, Symptom)]) -> Vec<Replacement> {
        let failing = signs.iter().map(|(_, failing, sign)| Some((&*failing.page, sign.found?)));
        let stable =
            signs.iter().filter(|_| self.still_passes).map(|(stable, ..)| Some((&*stable.page, stable.target()?)));
        let Some(found) = failing.chain(stable).collect::<Option<Vec<_>>>() else { return Vec::new() };
        let (Some(&(page, at)), Some((_, first, _))) = (found.first(), signs.first()) else { return Vec::new() };
        let places: Vec<Located> = found.iter().map(|&(page, at)| Located::new(page, at)).collect();
        let mut stacks: Vec<_> = signs.iter().map(|(_, failing, _)| failing.stack.clone()).collect();
        stacks.dedup();
        let unique = places[0]
            .queries(first.usage)
            .take(MOST_QUERIES)
            .filter(|query| places.iter().all(|place| place.is_all_of(query)));
        let replacements = unique.map(|query| Replacement {
            locator: first.locator.clone(),
            code: query.code(),
            selector: query.selector().unwrap_or_default(),
            is_in_frame: page.is_in_frame(at),
            stacks: stacks.clone(),
        });
        replacements.filter(|option| option.code != option.locator).take(MOST_OPTIONS).collect()
    }
}
