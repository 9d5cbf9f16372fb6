use flakesift_core::browser::failure::{LocatorError::*, recognise};

#[test]
fn each_tools_locator_failures_are_told_with_their_locator() {
    let log = |lines: &str| format!("locator.click: Timeout 900ms exceeded.\nCall log:\n  - {lines}\n");
    let cases = [
        (log("waiting for getByText('L\\'eau to be sold').first()"), NotFound, "getByText('L\\'eau to be sold').first()"),
        (log("waiting for get_by_role(\"link\", name=\"Pay\")"), NotFound, "get_by_role(\"link\", name=\"Pay\")"),
        (log("waiting for locator('.note') to be visible"), Timeout, "locator('.note')"),
        ("Timeout 5ms exceeded.\n=== logs ===\nwaiting for selector \"text=Pay\"\n===".into(), NotFound, "text=Pay"),
        (log("waiting for locator('#a')\n  - locator resolved to <a>\n  - element was detached from the DOM, retrying"), Stale, "locator('#a')"),
        ("expect(locator).toBeVisible() failed\n\nLocator:  getByTestId('sum')\nError: element(s) not found".into(), NotFound, "getByTestId('sum')"),
        ("strict mode violation: getByText('Pay') resolved to 3 elements:\n 1) <a> aka locator('#x')".into(), Ambiguous, "getByText('Pay')"),
        ("strict mode violation: \"//a[text()='1']\" resolved to 2 elements:".into(), Ambiguous, "//a[text()='1']"),
        ("elementHandle.click: Element is not attached to the DOM".into(), Stale, ""),
        (r#"no such element: Unable to locate element: {"method":"css selector","selector":"[name="pin"]"}"#.into(), NotFound, r#"[name="pin"]"#),
        ("Message: Unable to locate element: #pin; For documentation on this error, see".into(), NotFound, "#pin"),
        ("stale element reference: stale element not found in the current frame".into(), Stale, ""),
        ("Expected condition failed: waiting for visibility of element located by By.xpath: //b[.='x'] (tried for 2 second(s))".into(), Timeout, "//b[.='x']"),
        ("Expected condition failed: waiting for visibility of Proxy element for: DefaultElementLocator 'By.id: pay'".into(), Timeout, "By.id: pay"),
        ("Element not found {#pin}\nExpected: exist".into(), NotFound, "#pin"),
        ("element (\"#pin\") still not displayed after 500ms".into(), Timeout, "#pin"),
        ("Timed out retrying after 4000ms: Expected to find element: `[data-cy=\"pay\"]`, but never found it.".into(), NotFound, "[data-cy=\"pay\"]"),
        ("`cy.type()` failed because the page updated while this command was executing.".into(), Stale, ""),
        ("`cy.click()` can only be called on a single element. Your subject contained 4 elements.".into(), Ambiguous, ""),
    ];
    for (message, error, locator) in cases {
        let found = recognise("", &message).map(|found| (found.error, found.locator.unwrap_or_default()));
        assert_eq!(found, Some((error, locator)), "{message}");
    }
}

#[test]
fn an_element_that_was_found_is_no_locators_failure() {
    for (error_type, message) in [
        (
            "TimeoutError",
            "Timeout 9ms exceeded.\n  - waiting for locator('#a')\n    - locator resolved to <button disabled>\n  - element is not enabled",
        ),
        (
            "Error",
            "Locator:  locator('#sum')\nReceived: \"3\"\nTimeout: 9ms\n  - waiting for locator('#sum')\n    4 × locator resolved to <p>3</p>",
        ),
        ("Error", "locator.click: Target page, context or browser has been closed\n  - waiting for locator('#a')"),
        ("TimeoutError", "page.goto: Timeout 9ms exceeded.\n  - waiting for navigation\n> 4 | page.locator('#a')"),
        ("TimeoutException", "Expected condition failed: waiting for url to contain \"/done\""),
        (
            "TimeoutException",
            "Expected condition failed: waiting for text ('3') to be present in element found by By.id: sum",
        ),
        ("CypressError", "`cy.click()` failed because this element is being covered by another element"),
        ("Error", "element (\"#pay\") still not enabled after 500ms"),
        ("java.util.NoSuchElementException", "No value present"),
    ] {
        assert_eq!(recognise(error_type, message), None, "{message}");
    }
}
