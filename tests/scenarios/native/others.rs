//! With the runners other than pytest. Their conformance scenarios have native runs too.

use flakesift_core::report::Verdict::*;

use super::{ONLY_NATIVE, suite_failure};
use crate::runners::fixture::Fixture;

const IN_ORDER: [&str; 4] = ["--modes", "original,native", "--confidence", "0.3"];

#[test]
fn a_failing_test_main_of_go_is_a_finding() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let twice = r#"package twice
        import ("fmt"; "os"; "testing")
        func TestMain(m *testing.M) { m.Run(); m.Run(); fmt.Println("a table is left"); os.Exit(1) }
        func TestGreen(t *testing.T) { fmt.Println("\x16=== ATTR  TestGreen key value") }"#;
    let fixture = fixture.file("go.mod", "module shop\ngo 1.20").file("twice/a_test.go", twice);
    let judged = fixture.run(&[&IN_ORDER[..], &["--native-command", "go test ./twice", "--", "./twice"]].concat());
    judged.assert_verdicts(1, &[]);
    suite_failure(&judged, "(suite) twice", Broken, "a table is left");
}

#[test]
fn our_go_runs_leave_no_goroutine_for_a_leak_check_to_find() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let tests = r#"package shop
        import ("testing"; "go.uber.org/goleak")
        func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
        func TestPauses(t *testing.T) { t.Parallel() }
        func TestChecks(t *testing.T) { goleak.VerifyNone(t) }"#;
    let fixture =
        fixture.file("go.mod", "module shop\ngo 1.20\nrequire go.uber.org/goleak v1.3.0").file("a_test.go", tests);
    assert_eq!(fixture.shell("go mod tidy").status, 0);
    let judged = fixture.run(&[]);
    judged.assert_verdicts(2, &[]);
    assert_eq!(judged.report.notes, [""; 0]);
}

#[test]
fn parallel_go_tests_differ_from_the_rounds_although_none_was_seen_to_overlap() {
    let Some(fixture) = Fixture::needing(&["go"]) else { return };
    let tests = r#"package shop
        import "testing"
        func TestOne(t *testing.T) { t.Parallel() }
        func TestOther(t *testing.T) { t.Parallel() }"#;
    let fixture = fixture.file("go.mod", "module shop\ngo 1.20").file("a_test.go", tests);
    let native = fixture.run(&[&IN_ORDER[..], &["--", "-parallel=1"]].concat()).report.native.unwrap();
    // On a busy machine, Go may tell of the next test before the end of the last, so an overlap is not ruled out.
    assert!(native.differs);
}

#[test]
fn cargos_doctests_and_failures_are_heard() {
    let Some(fixture) = Fixture::needing(&["cargo"]) else { return };
    let library = "/// ```\n/// assert!(true);\n/// ```\npub fn a() {}
        #[test] fn breaks() { panic!(\"it is broken\") }
        #[test] #[should_panic] fn panics() { panic!() }";
    let fixture = fixture.file("Cargo.toml", "[package]\nname = 'shop'\nedition = '2021'").file("src/lib.rs", library);
    let judged = fixture.file("tests/later.rs", "#[test] fn passes() {}").run(&ONLY_NATIVE);
    judged.assert_verdicts(4, &[("src/lib.rs::breaks", Broken)]);
    judged.assert_says("it is broken");
    assert_eq!(judged.test("src/lib.rs::a (line 1)").verdict, NonFlaky);
    assert_eq!(judged.report.suite_failures, []);
}

#[test]
fn jest_gets_its_scripts_environment_and_keeps_unnamed_projects_and_workspaces_whole() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let package = r#"{"scripts": {"test": "npm run unit", "unit": "STAGE=unit jest --maxWorkers 2 -t ends"},
        "jest": {"projects": [{"globals": {"UNIT": "km"}, "transform": {}}, {"globals": {"UNIT": "mi"}, "transform": {}}]}}"#;
    let tests = "test('is left out', () => { throw 1 });
        test('ends', () => {
          require('child_process').execSync('test $STAGE = unit && command -v jest');
          expect(require('own')).toBe(require('./packages/own'));
          expect(UNIT).toBe('km');
        });";
    let fixture = fixture.with_node_modules().file("package.json", package).file("a.test.js", tests);
    let fixture = fixture.file("packages/own/index.js", "").file(".gitignore", "node_modules");
    let own_folder =
        "mv node_modules ../installed; mkdir node_modules; ln -s ../../installed/.bin $PWD/../installed/* node_modules";
    assert_eq!(fixture.shell(&format!("{own_folder}; ln -s ../packages/own node_modules")).status, 0);
    let judged = fixture.run(&[&IN_ORDER[..], &["--sandbox", "off"]].concat());
    judged.assert_verdicts(2, &[("a.test.js[project 2]::ends", Broken)]);
    let outcomes = judged.test("a.test.js::ends").outcomes;
    assert!(outcomes.original.passed > 0 && outcomes.native.passed > 0, "{}", judged.text);
    judged.assert_says("`npm test`");
}

#[test]
fn jest_gets_the_settings_that_a_wrapper_gives_it_in_code() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let wrapper = "process.env.STAGE = 'wrapped';
        const config = { rootDir: process.cwd(), testMatch: ['**/*.check.js'], transform: {} };
        require('jest').run(['--config', JSON.stringify(config), '--watch']);";
    let fixture = fixture.with_node_modules().file("package.json", r#"{"scripts": {"test": "node start.js"}}"#);
    let fixture = fixture.file("start.js", wrapper);
    let fixture = fixture.file("a.check.js", "test('sees', () => expect(process.env.STAGE).toBe('wrapped'));");
    let judged = fixture.run(&[&IN_ORDER[..], &["--sandbox", "off"]].concat());
    judged.assert_verdicts(1, &[]);
    let outcomes = judged.test("a.check.js::sees").outcomes;
    assert!(outcomes.original.passed > 0 && outcomes.native.passed > 0, "{}", judged.text);
}

#[test]
fn vitests_unhandled_rejection_is_a_finding_and_its_retry_hides_nothing() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let tests = "import { test } from 'vitest';
        let tries = 0;
        test('saved', { retry: 1 }, () => { if (tries++ === 0) throw new Error('first try'); });
        test('leaves', async () => { Promise.reject(new Error('not awaited')); await new Promise(setImmediate); });";
    let package = r#"{"type": "module", "scripts": {"test": "vitest watch"}}"#;
    let judged = fixture.with_node_modules().file("package.json", package).file("a.test.js", tests).run(&ONLY_NATIVE);
    judged.assert_verdicts(2, &[("a.test.js::saved", Nod)]);
    suite_failure(&judged, "(suite) Vitest", Broken, "not awaited");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_crash_in_one_of_vitests_pools_is_charged_to_no_test_of_another() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let project = |pool| format!("{{ test: {{ name: '{pool}', pool: '{pool}', include: ['{pool}.test.js'] }} }}");
    let settings =
        format!("export default {{ test: {{ projects: [{}, {}] }} }};", project("forks"), project("threads"));
    let test = |body: &str| format!("import {{ test }} from 'vitest'; test('it', () => {{ {body} }});");
    let fixture = fixture.with_node_modules().file("vitest.config.mjs", settings).file("threads.test.js", test(""));
    let judged = fixture.file("forks.test.js", test("process.kill(process.pid, 'SIGKILL')")).run(&IN_ORDER);
    judged.assert_verdicts(2, &[("forks.test.js[forks]::it", Broken)]);
    assert_eq!(judged.report.suite_failures, []);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn junit_keeps_one_session_and_a_default_order_and_tells_of_failsafes_tests() {
    let Some(fixture) = Fixture::needing(&["mvn", "javac"]) else { return };
    let launcher = "<dependency><groupId>org.junit.platform</groupId><artifactId>junit-platform-launcher</artifactId>
        <version>1.14.5</version></dependency></dependencies>";
    let session = "import org.junit.platform.launcher.*;
        public class Pool implements LauncherSessionListener {
            static boolean isClosed;
            public void launcherSessionClosed(LauncherSession session) { isClosed = true; }
        }";
    let steps = "import org.junit.jupiter.api.*;
        class StepsTest {
            static boolean began;
            @Test void first() { Assertions.assertFalse(Pool.isClosed); began = true; }
            @Test void second() { Assertions.assertTrue(began); }
        }
        class DeliveryIT { @Test void delivers() {} }";
    let orderer = "junit.jupiter.testmethod.order.default=org.junit.jupiter.api.MethodOrderer$MethodName";
    let fixture = fixture.with("maven");
    let pom = std::fs::read_to_string(fixture.project.path().join("jupiter/pom.xml")).unwrap();
    let fixture = fixture.file("jupiter/pom.xml", pom.replace("</dependencies>", launcher));
    let fixture =
        fixture.file("jupiter/src/test/java/Pool.java", session).file("jupiter/src/test/java/StepsTest.java", steps);
    let fixture = fixture.file("jupiter/src/test/resources/junit-platform.properties", orderer);
    let services = "jupiter/src/test/resources/META-INF/services/org.junit.platform.launcher.LauncherSessionListener";
    let judged = fixture.file(services, "Pool").run(&["--confidence", "0.4", "--", "--projects", "jupiter"]);
    judged.assert_verdicts(2, &[]);
    judged.assert_says("Integration tests such as DeliveryIT are left out");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn surefires_patterns_of_methods_and_its_expressions_of_categories_select_the_tests() {
    let Some(fixture) = Fixture::needing(&["mvn", "javac"]) else { return };
    let four = "import org.junit.*; import org.junit.experimental.categories.Category;
        public class PickedTest {
            public interface Quick {} public interface Online {}
            @Test @Category(Quick.class) public void runs() {}
            @Test @Category(Quick.class) public void excluded() { Assert.fail(); }
            @Test @Category({Quick.class, Online.class}) public void online() { Assert.fail(); }
            @Test public void plain() { Assert.fail(); }
        }";
    let jupiter = "import org.junit.jupiter.api.*; class PickedTest { @Test void runs() {} @Test void excluded() {} }";
    let fixture = fixture.with("maven").file("four/src/test/java/PickedTest.java", four);
    let fixture = fixture.file("jupiter/src/test/java/PickedTest.java", jupiter).file("jupiter/out", "*#exclu*");
    let run = |arguments: &[&str]| fixture.run(&[&IN_ORDER[..], &["--", "--projects"], arguments].concat());
    run(&["jupiter", "-Dsurefire.excludesFile=out"]).assert_verdicts(1, &[]);
    let groups = "-Dgroups=PickedTest$Quick AND !(PickedTest$Online)";
    run(&["four", groups, "-Dtest=Picked*,!*#excluded"]).assert_verdicts(1, &[]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn jest_is_found_by_yarns_plug_and_play() {
    let Some(fixture) = Fixture::needing(&["node", "npm"]) else { return };
    let package = r#"{"scripts": {"test": "jest"}, "devDependencies": {"jest": "30"}}"#;
    let tests = "let isSet; test('sets', () => { isSet = true; }); test('needs', () => expect(isSet).toBe(true));";
    let fixture = fixture.file("package.json", package).file("yarn.lock", "").file("a.test.js", tests);
    let install = "npm install --prefix ../yarn @yarnpkg/cli-dist@4 && YARN_NPM_REGISTRY_SERVER=$(npm config get registry) \
        YARN_ENABLE_IMMUTABLE_INSTALLS=0 YARN_GLOBAL_FOLDER=$PWD/.yarn YARN_ENABLE_SCRIPTS=0 ../yarn/node_modules/.bin/yarn";
    let certificates = std::env::var("NODE_EXTRA_CA_CERTS").unwrap_or_default();
    assert_eq!(fixture.shell(&format!("export NODE_EXTRA_CA_CERTS='{certificates}'; {install}")).status, 0);
    let own = ["--native-command", "YARN_GLOBAL_FOLDER=$PWD/.yarn ../yarn/node_modules/.bin/yarn test"];
    let judged = fixture.run(&[&own[..], &["--modes", "original,shuffled,native", "--no-leaks"]].concat());
    judged.assert_verdicts(2, &[("a.test.js::needs", Od)]);
    assert_eq!(judged.test("a.test.js::sets").outcomes.native.passed, 2);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn gradles_tests_are_heard_by_their_methods() {
    let Some(fixture) = Fixture::needing(&["gradle"]) else { return };
    let fixture = fixture.with("gradle").with_folder("tests/fixtures/jupiter", "jupiter");
    let judged =
        fixture.run(&[&ONLY_NATIVE[..], &["--", "--tests", "KindsTest.broken", "--tests", "*.healthy"]].concat());
    judged.assert_verdicts(2, &[("jupiter::shop.KindsTest#broken", Broken)]);
    judged.assert_says("AssertionFailedError: it is broken");
    assert_eq!(judged.report.suite_failures, []);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn gradles_choice_of_engines_is_kept() {
    let Some(fixture) = Fixture::needing(&["gradle"]) else { return };
    let build = "plugins { id 'java' }\nrepositories { mavenCentral() }
        dependencies {
            testImplementation 'org.junit.jupiter:junit-jupiter:6.1.3', 'junit:junit:4.13.2'
            testRuntimeOnly 'org.junit.platform:junit-platform-launcher', 'org.junit.vintage:junit-vintage-engine'
        }
        test { useJUnitPlatform { includeEngines 'junit-jupiter' } }";
    let tests =
        "public class BothTest { @org.junit.Test public void old() {} @org.junit.jupiter.api.Test void recent() {} }";
    let judged = fixture.file("build.gradle", build).file("src/test/java/BothTest.java", tests).run(&IN_ORDER);
    judged.assert_verdicts(1, &[]);
    assert_eq!(judged.test("BothTest#recent").verdict, NonFlaky);
}
