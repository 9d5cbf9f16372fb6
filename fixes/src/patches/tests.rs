//! What the first proposal for a finding adds to a file. The scenarios run such patches.

use flakesift_core::{
    report::{
        Basis, FailureLog, Leak, Measured, Race, Resource, ResourceKind, Shape, StateChangeKind, StateKind, StopCode,
        Stopped, Verdict,
    },
    score::Prior,
};

use super::*;

fn change(kind: StateKind, name: &str, owner: &str, shape: Option<Shape>) -> Change {
    Change { owner: owner.into(), shape, ..Change::new(kind, name, StateChangeKind::Changed) }
}

fn finding(id: &str, kind: Option<Kind>, culprit: &str, changes: Vec<Change>) -> TestReport {
    let measured = Measured::new(Prior::UNIFORM, |_| Default::default(), 0, &FailureLog::default());
    let report = TestReport::new(id, Verdict::Od, Basis::Confirmed, Stopped::new(StopCode::Confirmed, ""), measured);
    TestReport { kind, culprits: vec![vec![culprit.into()]], leak: Some(Leak { changes, confirmed: true }), ..report }
}

fn victim_of(polluter: &str, change: Change) -> TestReport {
    finding("victim", Some(Kind::Victim), polluter, vec![change])
}

/// For each proposal, the lines that it adds to the first file or removes from it.
fn diffs(finding: &TestReport, files: &[(&str, &str)]) -> Vec<String> {
    let ((path, text), all) =
        (files[0], Files::from_iter(files.iter().map(|&(path, text)| (path.into(), text.into()))));
    let diff = |proposal: &Proposal| {
        let edited = Patch::default().with(proposal).render(&all)?.remove(path)?;
        let lines = diffy::create_patch(text, &edited).to_string();
        Some(lines.split_inclusive('\n').skip(2).filter(|line| line.starts_with(['+', '-'])).collect())
    };
    propose(finding, &[], &all).iter().filter_map(diff).collect()
}

#[test]
fn python_gets_the_idiom_of_its_test_and_then_wider_ones() {
    let leak = change(StateKind::Attribute, "shop.settings.DEBUG", "shop.settings", None);
    let tests = "from shop import settings as s\n\n\ndef test_a(db):\n    s.DEBUG = True\n\n\nclass B(TestCase):\n    def test_b(self):\n        \"Why.\"\n        go()\n";
    let of = |id| diffs(&victim_of(id, leak.clone()), &[("test_x.py", tests)]);
    assert!(
        of("test_x.py::test_a[1]")[0]
            .ends_with("+def test_a(db, monkeypatch):\n+    monkeypatch.setattr(s, \"DEBUG\", True)\n")
    );
    let cleanup = "+        self.addCleanup(setattr, s, \"DEBUG\", s.DEBUG)\n";
    let of_unittest = of("test_x.py::B::test_b");
    assert_eq!(of_unittest[0], cleanup);
    assert_eq!(of_unittest[1], format!("+    def setUp(self):\n+        super().setUp()\n{cleanup}+\n"));
    assert!(
        of_unittest[2].starts_with("+import pytest\n") && of_unittest[2].contains("+@pytest.fixture(autouse=True)\n")
    );
}

#[test]
fn a_brittle_test_borrows_calls_and_never_a_check_or_a_sleep() {
    let tests = "def test_a():\n    assert load(1) == 2\n    time.sleep(1)\n\ndef test_b():\n    # Why.\n    check()\n";
    let brittle = finding("test_x.py::test_b", Some(Kind::Brittle), "test_x.py::test_a", Vec::new());
    assert_eq!(diffs(&brittle, &[("test_x.py", tests)]), ["+    load(1)\n"]);
}

#[test]
fn a_test_that_depends_on_the_generator_gets_a_seed_and_a_hidden_set_up_is_called() {
    let tests = "class A(Base):\n    def setUp(self):\n        pass\n    def test_a(self):\n        draw()\n";
    let generator = change(StateKind::Other, "the state of the generator `random`", "", None);
    let all = diffs(&finding("t.py::A::test_a", Some(Kind::Brittle), "", vec![generator]), &[("t.py", tests)]);
    assert!(all[0].ends_with("+        random.seed(0)\n"), "{all:?}");
    assert_eq!(all.last().unwrap(), "+        super().setUp()\n");
}

#[test]
fn java_goes_through_what_is_open_before_reflection() {
    let test = "package a;\n\nimport org.junit.jupiter.api.Test;\n\nclass ATest {\n  @Test\n  void a() {}\n}\n";
    let owner = "package b;\npublic class C {\n  private static int level;\n  public static int getLevel() {}\n  public static void setLevel(int l) {}\n  public static void reset() { level = 0; }\n}\n";
    let files = [("src/test/java/a/ATest.java", test), ("src/main/java/b/C.java", owner)];
    let all = diffs(&victim_of("a.ATest#a", change(StateKind::Attribute, "b.C.level", "b.C", None)), &files);
    let expected = "+import b.C;\n+import org.junit.jupiter.api.AfterEach;\n+  private final int savedLevel = C.getLevel();\n+\n\
                    +  @AfterEach\n+  void restoreLevel() {\n+    C.setLevel(savedLevel);\n+  }\n+\n";
    assert_eq!(all[0], expected);
    assert!(
        all[1].contains("C.reset();") && all[2].contains("accessibleField(C.class, \"level\").set(null, savedLevel);"),
        "{all:?}"
    );
}

#[test]
fn javascript_go_and_rust_undo_their_leaks() {
    let timers = victim_of("a.test.ts::b", change(StateKind::Patch, "the timers", "vi", None));
    let added = &diffs(&timers, &[("a.test.ts", "import { it, vi } from 'vitest'\n\nit('b', () => {})\n")])[0];
    assert!(
        added.ends_with("{ it, vi, afterEach } from 'vitest'\n+\n+afterEach(() => {\n+  vi.useRealTimers()\n+})\n"),
        "{added}"
    );

    let variable = change(StateKind::Variable, "MODE", "", None);
    let go = "package a\n\nimport (\n\t\"os\"\n\t\"testing\"\n)\n\nfunc TestA(t *testing.T) {\n\tos.Setenv(\"MODE\", \"x\")\n}\n";
    let added = &diffs(&victim_of("a_test.go::TestA", variable.clone()), &[("a_test.go", go)])[0];
    assert_eq!(added, "-\t\"os\"\n-\tos.Setenv(\"MODE\", \"x\")\n+\tt.Setenv(\"MODE\", \"x\")\n");

    let files =
        [("src/cart.rs", "#[test]\nfn a() {\n    go();\n}\n"), ("src/lib.rs", "mod cart;\n#[test]\nfn a() {}\n")];
    let added = &diffs(&victim_of("src/lib.rs::cart::a", variable), &files)[0];
    assert!(
        added.contains("+    let _restore = OnDrop(move || {\n") && added.contains("remove_var(\"MODE\")"),
        "{added}"
    );
}

#[test]
fn two_tests_that_race_get_a_folder_each_or_a_lock() {
    let race = |id: &str, partner: &str| {
        let shared = vec![Resource { kind: ResourceKind::File, name: "out.db".into() }];
        let (cause, partners, race) =
            (Some(Cause::Concurrency), vec![partner.into()], Some(Race { shared, ..Race::default() }));
        TestReport { cause, partners, race, culprits: Vec::new(), ..finding(id, None, "", Vec::new()) }
    };
    let python =
        diffs(&race("t.py::test_a", "t.py::test_b"), &[("t.py", "def test_a():\n    a()\ndef test_b():\n    b()\n")]);
    assert_eq!(python[0].matches("monkeypatch.chdir(tmp_path)").count(), 2);
    let java = "import org.junit.jupiter.api.Test;\nclass T {\n  @Test void a() {}\n  @Test void b() {}\n}\n";
    assert_eq!(
        diffs(&race("T#a", "T#b"), &[("src/T.java", java)])[0].matches("+  @ResourceLock(\"out.db\")\n").count(),
        2
    );
}

#[test]
fn no_part_of_a_file_makes_it_panic() {
    let tests = "\u{feff}import os\r\nclass TestÉ(TestCase):\r\n\tdef test_a(self): 'é'; os.x = \"é\"\r\n\t@mark\r\n\tdef test_a(\r\nself):\r\n\t\t# é\r\n\t\treload(os)";
    let finding = victim_of("t.py::TestÉ::test_a", change(StateKind::Attribute, "os.é", "os", Some(Shape::Map)));
    let proposals = tests.char_indices().map(|(end, _)| diffs(&finding, &[("t.py", &tests[..end])]).len());
    assert!(proposals.sum::<usize>() > 0);
}
