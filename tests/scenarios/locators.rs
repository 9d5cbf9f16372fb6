//! Unstable locators and their repair, with Playwright, Chromium and a small site.

use std::{fs, net::TcpListener};

use flakesift_core::{
    browser::failure::LocatorError,
    report::{Cause, ElementState, HealState, Locators, Verdict},
};
use serde_json::Value;

use crate::{
    project::{Judged, Ran},
    runners::fixture::Fixture,
};

const REPAIRED: &str = r#"page.getByRole("button", { name: "Buy now" })"#;
const FLAKESIFT: &str = env!("CARGO_BIN_EXE_flakesift");

struct Shop {
    fixture: Fixture,
    variables: String,
}

fn id(name: &str) -> String {
    format!("e2e/shop.spec.js[chromium]::{name}")
}

impl Shop {
    fn open() -> Option<Self> {
        let fixture = Fixture::needing(&["chromium", "node", "npm"])?.with("shop").with_node_modules();
        // It is below those that the system gives out, so that no other scenario gets it meanwhile.
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port() % 20_000 + 10_000;
        let (chromium, shared) = (which::which("chromium").unwrap(), fixture.project.beside("shared"));
        let fixture =
            fixture.file("flakesift.toml", format!("share = {shared:?}\nseed = 1\nslots = 1\nconfidence = 0.4\n"));
        Some(Self { fixture, variables: format!("export PORT={port} CHROMIUM={};", chromium.display()) })
    }

    fn shell(&self, script: &str) -> Ran {
        self.fixture.shell(&format!("{} {}", self.variables, script.replace("flakesift ", &format!("{FLAKESIFT} "))))
    }

    #[track_caller]
    fn json(&self, script: &str, status: i32) -> Value {
        let ran = self.shell(script);
        assert_eq!(ran.status, status, "{}{}", ran.stdout, ran.stderr);
        serde_json::from_str(&ran.stdout).unwrap()
    }

    fn source(&self) -> String {
        fs::read_to_string(self.fixture.project.path().join("e2e/shop.spec.js")).unwrap()
    }
}

#[track_caller]
fn locators<'a>(judged: &'a Judged, name: &str) -> &'a Locators {
    judged.test(&id(name)).locators.as_ref().unwrap_or_else(|| panic!("no locators of {name} in:\n{}", judged.text))
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn only_a_changed_element_is_healed() {
    let Some(shop) = Shop::open() else { return };
    let before = shop.source();
    let judged = Judged::from(shop.shell("flakesift run --modes original --json - --html ../report.html"));
    let ids = ["renamed", "slow", "removed", "total"].map(id);
    judged.assert_verdicts(4, &ids.each_ref().map(|id| (&**id, Verdict::Nod)));
    let causes = ids.each_ref().map(|id| judged.test(id).cause);
    assert_eq!(causes, [Some(Cause::Locator), Some(Cause::Timing), Some(Cause::Locator), None], "{}", judged.text);
    let standing = |name| {
        let found = locators(&judged, name);
        (found.unstable, found.findings[0].element, found.heal.as_ref().map(|heal| heal.state))
    };
    assert_eq!(standing("renamed"), (true, ElementState::Changed, Some(HealState::Verified)), "{}", judged.text);
    assert_eq!(standing("slow"), (false, ElementState::Slow, None), "{}", judged.text);
    assert_eq!(standing("removed"), (true, ElementState::Removed, Some(HealState::Abstained)), "{}", judged.text);
    let total = judged.test(&id("total"));
    assert!(
        total.locators.is_none() && total.failures.iter().all(|failure| failure.locator_error.is_none()),
        "{total:?}"
    );

    let renamed = judged.test(&id("renamed"));
    let failure = &renamed.failures[0];
    assert_eq!(
        (failure.locator.as_deref(), failure.locator_error),
        (Some("locator('#buy')"), Some(LocatorError::Timeout))
    );
    assert!(fs::read(shop.fixture.project.path().join(renamed.trace.as_ref().unwrap())).unwrap().starts_with(b"PK"));
    let page = fs::read_to_string(shop.fixture.project.beside("report.html")).unwrap().replace("&quot;", "\"");
    for shown in
        [&page, &shop.shell("flakesift explain renamed").stdout, &shop.shell("flakesift history renamed").stdout]
    {
        assert!(shown.contains("id \"buy\" became \"buy-") && shown.contains(REPAIRED), "{shown}");
    }

    assert_eq!(shop.json("flakesift heal renamed --json -", 0)["applied"], false);
    assert_eq!(shop.source(), before);
    assert_eq!(shop.json("flakesift heal renamed --apply --json -", 0)["job"], Value::Null);
    assert_eq!(shop.source(), before.replacen("page.locator(\"#buy\")", REPAIRED, 1));
    Judged::from(shop.shell("flakesift run --modes isolated --target '*renamed' --json -")).assert_verdicts(1, &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn traces_from_ci_raise_the_flag_and_a_job_verifies_the_repair() {
    let Some(shop) = Shop::open() else { return };
    let several = shop.shell("flakesift heal shop.spec --store ../other --confidence 0.9999");
    assert!(several.status == 2 && several.stderr.contains("matches 4 tests"), "{}", several.stderr);

    let ci = "PLAYWRIGHT_JUNIT_OUTPUT_NAME=out/junit.xml npx playwright test -g 'renamed|total' --trace=on --reporter=junit >&2";
    shop.json(&format!("TROUBLE=never {ci}; flakesift import out/junit.xml --commit one --json -"), 0);
    let imported = shop.json(&format!("TROUBLE=always {ci}; flakesift import test-results --commit two --json -"), 0);
    let test = |name: &str| {
        imported["tests"].as_array().unwrap().iter().find(|test| test["id"].as_str().unwrap().ends_with(name)).unwrap()
    };
    let (renamed, total) = (test("renamed"), test("total"));
    assert_eq!(renamed["failures"][0]["locator"], "locator('#buy')", "{renamed:#}");
    assert_eq!(renamed["locators"]["unstable"], true, "{renamed:#}");
    assert_eq!(renamed["locators"]["findings"][0]["replacement"], "getByRole('button', { name: 'Buy now' })");
    assert!(total.get("locators").is_none() && total["failures"][0].get("locator").is_none(), "{total:#}");

    let traces = shop.shell("ls test-results/*renamed*/trace.zip").stdout;
    let trace =
        flakesift_reports::trace::read(fs::File::open(shop.fixture.project.path().join(traces.trim())).unwrap())
            .unwrap();
    let kept = format!("{:?}", trace.snapshots);
    assert!(kept.contains("\"card\"") && !kept.contains("secret"), "{kept}");

    // Here it never fails, so all that the job knows of the failure is from the history.
    let healed = shop.json("TROUBLE=never flakesift heal renamed --apply --json -", 0);
    crate::surface::assert_shape("heal", &healed);
    assert_eq!(healed["locators"]["heal"]["state"], "verified", "{healed:#}");
    assert!(shop.source().contains(REPAIRED));
}
