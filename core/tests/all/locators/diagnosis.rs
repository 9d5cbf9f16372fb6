use flakesift_core::{
    browser::{
        Snapshot, Usage,
        failure::LocatorError,
        page::{Element, Page},
    },
    locators::{
        diagnosis::{LocatorEvidence, WaitEffect},
        snapshot_history::SnapshotHistory,
    },
    report::ElementState::{self, *},
};

/// Each line is an element: its depth in spaces, its tag, its attributes, and its own text after a bar. A star marks it
/// as matched.
fn snapshot(locator: &str, usage: Usage, outline: &str) -> Snapshot {
    let (mut elements, mut open, mut targets) = (Vec::<Element>::new(), Vec::<u32>::new(), Vec::new());
    for line in outline.lines() {
        let (markup, text) = line.split_once('|').unwrap_or((line, ""));
        open.truncate(line.len() - line.trim_start().len());
        targets.extend(markup.contains('*').then_some(elements.len() as u32));
        let mut words = markup.split_whitespace().filter(|&word| word != "*");
        let tag = words.next().unwrap().into();
        let attributes =
            words.map(|word| word.split_once('=').unwrap()).map(|(name, value)| (name.into(), value.into()));
        for &above in &open {
            elements[above as usize].text = format!("{} {text}", elements[above as usize].text).trim().into();
        }
        elements.push(Element {
            parent: open.last().copied(),
            tag,
            attributes: attributes.collect(),
            text: text.into(),
        });
        open.push(elements.len() as u32 - 1);
    }
    let page = Page::new("http://shop/basket".into(), "data-testid".into(), elements).into();
    Snapshot { locator: locator.into(), usage, page, targets, ..Snapshot::default() }
}

const BASKET: &str = "html
 nav
  a href=/|Home
  a href=/help|Help
 main id=basket
  h1|Basket
  button id=buy class=big|Buy now
  button id=cancel class=big|Cancel
  p id=sum|Total: 3
  ul
   li
    span|Tea
    button id=drop-1|Remove
   li
    span|Jam
    button id=drop-2|Remove";

/// `target` is how its line starts, and `edit` makes the failing page.
fn pair(locator: &str, usage: Usage, target: &str, (from, to): (&str, &str)) -> (Snapshot, Snapshot) {
    let stable = snapshot(locator, usage, &BASKET.replace(target, &format!("* {target}")));
    let error = if to.contains('*') { LocatorError::Ambiguous } else { LocatorError::NotFound };
    assert!(BASKET.contains(from));
    (stable, Snapshot { error: Some(error), ..snapshot(locator, usage, &BASKET.replace(from, to)) })
}

fn diagnosed((stable, failing): (Snapshot, Snapshot), patience: WaitEffect) -> (ElementState, String) {
    let evidence = LocatorEvidence { stable: &[stable], failing: &[&failing], patience, still_passes: true };
    let finding = evidence.diagnose().unwrap().finding;
    (finding.element, finding.replacement.unwrap_or_default())
}

#[test]
fn a_changed_element_gets_the_sturdiest_locator_that_fits_both_pages() {
    let by_name = "getByRole('button', { name: 'Buy now' })";
    let twin = ("  a href=/help|Help", "  * a href=/help|Help\n footer\n  * a href=/help|Help");
    for (locator, usage, target, edit, expected) in [
        ("locator('#buy')", Usage::Action, "button id=buy", ("id=buy", "id=x7"), (Changed, by_name)),
        ("locator('#basket #buy')", Usage::Action, "button id=buy", ("id=basket", "id=cart"), (Changed, by_name)),
        (
            "locator('//main/button[1]')",
            Usage::Action,
            "button id=buy",
            ("  button id=buy", "  div\n   button id=buy"),
            (Changed, by_name),
        ),
        ("getByText('Buy now')", Usage::Action, "button id=buy", ("Buy now", "Buy it"), (Changed, "locator('#buy')")),
        (
            "getByText('Help')",
            Usage::Action,
            "a href=/help",
            twin,
            (Ambiguous, "getByRole('navigation').getByRole('link', { name: 'Help' })"),
        ),
        // Its text is what the test checks, and nothing else marks it.
        ("locator('#sum')", Usage::Reading, "p id=sum", ("id=sum", "id=sum-4"), (Changed, "")),
    ] {
        assert_eq!(
            diagnosed(pair(locator, usage, target, edit), WaitEffect::DoesNotHelp),
            (expected.0, expected.1.into()),
            "{locator}"
        );
    }
}

#[test]
fn a_namesake_that_joins_the_page_does_not_unsettle_the_element() {
    let before = "html\n nav\n  * a href=/more|More\n h1|Log in";
    let failing = snapshot("getByText('More')", Usage::Presence, &format!("{before}\n footer\n  * a href=/m|More"));
    let both = (
        snapshot("getByText('More')", Usage::Presence, before),
        Snapshot { error: Some(LocatorError::Ambiguous), ..failing },
    );
    let scoped = "getByRole('navigation').getByRole('link', { name: 'More' })";
    assert_eq!(diagnosed(both, WaitEffect::DoesNotHelp), (Ambiguous, scoped.into()));
}

#[test]
fn nothing_takes_the_place_of_an_element_that_is_gone() {
    let buy = "  button id=buy class=big|Buy now\n";
    for (locator, target, edit) in [
        ("locator('#buy')", "button id=buy", (buy, "")),
        ("locator('#buy')", "button id=buy", (buy, "  button id=later class=big|Sold out\n")),
        ("locator('#drop-1')", "button id=drop-1", ("   li\n    span|Tea\n    button id=drop-1|Remove\n", "")),
    ] {
        let both = pair(locator, Usage::Action, target, edit);
        assert_eq!(diagnosed(both.clone(), WaitEffect::DoesNotHelp), (Removed, String::new()), "{edit:?}");
        assert_eq!(diagnosed(both.clone(), WaitEffect::Untried).0, Absent);
        assert_eq!(diagnosed(both, WaitEffect::Helps).0, Slow);
    }
}

#[test]
fn a_wrong_text_a_late_element_and_another_page_raise_no_flag() {
    let error_page = (&BASKET[5..], " div class=error|Bad gateway");
    for (locator, usage, target, edit, expected) in [
        ("getByText('Total: 3')", Usage::Presence, "p id=sum", ("Total: 3", "Total: 4"), Content),
        ("locator('#buy')", Usage::Action, "button id=buy", ("id=buy class=big", "id=buy class=ready"), Slow),
        ("locator('#buy')", Usage::Action, "button id=buy", error_page, OtherPage),
    ] {
        assert_eq!(diagnosed(pair(locator, usage, target, edit), WaitEffect::Untried), (expected, String::new()));
    }
}

#[test]
fn a_page_from_before_the_wait_does_not_show_an_element_to_be_slow() {
    let (stable, failing) = pair("locator('#sum')", Usage::Presence, "p id=sum", ("  p id=sum|Total: 3\n", ""));
    let stable = Snapshot { was_awaited: true, ..stable };
    let state = |is_early| diagnosed((stable.clone(), Snapshot { is_early, ..failing.clone() }), WaitEffect::Untried).0;
    assert_eq!([false, true].map(state), [Slow, Absent]);
}

#[test]
fn the_last_stable_run_and_the_latest_failures_are_kept_once() {
    let (stable, failing) = pair("locator('#buy')", Usage::Action, "button id=buy", ("id=buy", "id=x7"));
    let mut snapshot_history = SnapshotHistory::default();
    (10..40).chain(30..40).for_each(|time| snapshot_history.add(time, vec![failing.clone()]));
    assert!(!snapshot_history.diagnose().unwrap().unstable);
    snapshot_history.add(5, vec![stable.clone()]);
    snapshot_history.add(4, vec![Snapshot { locator: "older".into(), ..stable.clone() }]);
    assert_eq!(
        (snapshot_history.stable(), snapshot_history.0.len(), snapshot_history.diagnose().unwrap().unstable),
        (vec![stable.clone()], 9, true)
    );
    snapshot_history.add(50, vec![Snapshot { locator: "repaired".into(), ..stable }]);
    assert_eq!(snapshot_history.diagnose(), None);
}
