//! Each kind of verdict, on the kinds of test that pytest has.

use flakesift_core::report::{Cause, StopCode, Verdict::*};

use crate::{
    project,
    project::{POLLUTED, Project},
    python,
};

const EVERY_KIND: &str = r#"
"""
>>> 1 + 1
2
"""
import unittest, pytest
registry = []

def listed():
    """
    >>> registry
    []
    """

class Registry(unittest.TestCase):
    def test_register(self): registry.append(1)
    def test_only_a_subtest_fails(self):
        for number in range(3):
            with self.subTest(number=number):
                self.assertNotEqual(number, 1)
    @unittest.expectedFailure
    def test_expected_failure(self): self.fail()

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("cannot close")

@pytest.fixture(scope="module")
def shared():
    yield
    raise RuntimeError("cannot stop the server")

def test_only_teardown_fails(bad_teardown): pass
def test_shares_a(shared): pass
def test_shares_b(shared): pass
@pytest.mark.skip
def test_skipped(): pass
@pytest.mark.xfail
def test_xfail(): assert False
@pytest.mark.xfail(strict=True)
def test_strict_xpass(): pass
"#;

fn judges_every_kind_of_test(project: Project) {
    let project =
        project.file("test_kinds.py", EVERY_KIND).file("pytest.ini", "[pytest]\naddopts = --doctest-modules\n");
    let judged = project.run(&[]);
    judged.assert_verdicts(
        11,
        &[
            ("test_kinds.py::test_kinds.listed", Od),
            ("test_kinds.py::Registry::test_only_a_subtest_fails", Broken),
            ("test_kinds.py::test_only_teardown_fails", Broken),
            ("test_kinds.py::test_strict_xpass", Broken),
            ("test_kinds.py::test_skipped", Skipped),
        ],
    );
    let failure = &judged.test("test_kinds.py::test_only_teardown_fails").failures[0];
    assert_eq!((&*failure.error_type, &*failure.message), ("OSError", "in teardown: cannot close"));
    judged.assert_says("The teardown of the module fixture shared in test_kinds.py failed");
    project.assert_victim(&judged, "test_kinds.py::test_kinds.listed", &["test_kinds.py::Registry::test_register"]);
}

#[test]
fn every_kind_of_test_on_pytest_9() {
    judges_every_kind_of_test(project!("bare"));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn every_kind_of_test_on_pytest_8() {
    judges_every_kind_of_test(project!("pytest8"));
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn every_kind_of_test_on_pytest_7_and_python_3_9() {
    python::oldest().map(Project::on).into_iter().for_each(judges_every_kind_of_test);
}

#[test]
fn a_subtest_of_the_fixture_counts_for_its_test() {
    let source = "
import pytest
def test_fails(subtests):
    with subtests.test(): assert False
def test_skips_a_part(subtests):
    with subtests.test(): pytest.skip()
";
    project!("bare").file("test_a.py", source).run(&[]).assert_verdicts(2, &[("test_a.py::test_fails", Broken)]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn joint_polluters_are_found_past_a_cleaner() {
    let source = "
state = set()
def test_victim(): assert state != {'a', 'b'}
def test_a(): state.add('a')
def test_b(): state.add('b'); assert True
def test_cleaner(): state.clear()
";
    let project = project!("bare").without_pytest().file("test_a.py", source);
    let judged = project.run(&[]);
    judged.assert_verdicts(4, &[("test_a.py::test_victim", Od)]);
    let mut culprit = judged.test("test_a.py::test_victim").culprits[0].clone();
    project.assert_victim(&judged, "test_a.py::test_victim", &[&culprit[0], &culprit[1]]);
    culprit.sort();
    assert_eq!(culprit, ["test_a.py::test_a", "test_a.py::test_b"]);
}

#[test]
fn pollution_at_import_is_not_taken_for_a_broken_test() {
    let project = project!("bare")
        .file("test_a.py", "import os\ndef test_victim(): assert 'DEBUG' not in os.environ\n")
        .file("test_b.py", "def test_other(): pass\n")
        .file("test_c.py", "import os\nos.environ['DEBUG'] = '1'\ndef test_innocent(): pass\n");
    let judged = project.run(&[]);
    judged.assert_verdicts(3, &[("test_a.py::test_victim", Od)]);
    assert_eq!(judged.test("test_a.py::test_victim").imports, ["test_c.py"]);
    judged.assert_says("polluter   importing test_c.py");
    project.assert_victim(&judged, "test_a.py::test_victim", &["test_c.py::test_innocent"]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_module_that_imports_only_after_another_is_still_judged() {
    let project = project!("bare")
        .file("lib/helper.py", "state = {}\n")
        .file("test_a.py", "import sys\nsys.path.append('lib')\nimport helper\ndef test_a(): pass\n")
        .file("test_b.py", format!("import helper\n{POLLUTED}"));
    let judged = project.run(&[]);
    judged.assert_verdicts(4, &[("test_b.py::test_victim", Od)]);
    judged.assert_says("could not be run alone");
    project.assert_victim(&judged, "test_b.py::test_victim", &["test_b.py::test_polluter"]);
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn a_hash_seed_flake_gets_a_command_that_always_fails() {
    let project = project!("bare").file("test_a.py", "def test_first(): assert next(iter({'a', 'b', 'c'})) != 'a'\n");
    let judged = project.run(&["--confidence", "0.85"]);
    let test = judged.test("test_a.py::test_first");
    assert_eq!((test.verdict, test.cause), (Nod, Some(Cause::HashSeed)));
    let command = &test.reproduce.as_ref().unwrap().command;
    assert!(command.starts_with("PYTHONHASHSEED="), "{command}");
    assert_eq!(project.shell(command).status, 1);
}

#[test]
fn a_seed_that_the_project_sets_at_import_is_kept() {
    let source = "import random\nrandom.seed(42)\ndef test_draw(): assert random.randrange(1000) == 654\n";
    project!("bare").file("test_a.py", source).run(&[]).assert_verdicts(1, &[]);
}

#[test]
fn awkward_ids_survive_every_step() {
    let source = r#"
import pytest
state = {}
NAMES = ["a::b", "it's \"q\"", "$HOME `x`", "two words", "héllo 世界", "[x]", "-k", "a*"]
@pytest.mark.parametrize("name", NAMES)
def test_name(name):
    assert not (name == "$HOME `x`" and state)
    if name == "héllo 世界": state["dirty"] = True
"#;
    let settings = "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = true\n";
    let project = project!("bare").file("my tésts/test_a.py", source).file("pytest.ini", settings);
    let judged = project.run(&[]);
    let victim = "my tésts/test_a.py::test_name[$HOME `x`]";
    judged.assert_verdicts(8, &[(victim, Od)]);
    assert_eq!(judged.test("my tésts/test_a.py::test_name[a::b]").outcomes.isolated.passed, 1);
    assert!(judged.test(victim).reproduce.as_ref().unwrap().command.contains("-m pytest"));
    project.assert_victim(&judged, victim, &["my tésts/test_a.py::test_name[héllo 世界]"]);
}

#[test]
fn ids_that_change_between_collections_are_named_and_the_rest_judged() {
    let source = format!(
        "import uuid, pytest\n@pytest.mark.parametrize('x', [uuid.uuid4().hex])\ndef test_new(x): pass\n{POLLUTED}"
    );
    let judged = project!("bare").file("test_a.py", source).run(&[]);
    let unstable = &judged.report.tests[0];
    judged.assert_verdicts(4, &[(&unstable.id, Undecided), ("test_a.py::test_victim", Od)]);
    assert_eq!(unstable.stopped.code, StopCode::Unaddressable);
    judged.assert_says("Its id is missing from other collections");
}

#[test]
#[ignore = "slow: add `-- --ignored`"]
fn twenty_thousand_ids_are_no_trouble() {
    let source = "import pytest\n@pytest.mark.parametrize('n', range(20_000))\ndef test_with_a_name_long_enough_to_overflow_a_command_line(n): pass\n";
    let judged = project!("bare").file("test_many.py", source).run(&["--confidence", "0.2"]);
    judged.assert_verdicts(20_000, &[]);
    assert_eq!((judged.status, judged.report.cost.rounds), (0, 2));
}

#[test]
fn a_test_that_some_orders_skip_is_noted() {
    let source = POLLUTED.replace("assert 'dirty' not in state", "state and __import__('pytest').skip()");
    let judged = project!("bare").file("test_a.py", source).run(&[]);
    judged.assert_verdicts(3, &[]);
    judged.assert_says("test_a.py::test_victim: Skipped in some orders only");
}

#[test]
fn wide_parametrised_fixtures_keep_their_order_and_their_teardowns() {
    let source = r#"
import pytest
seen = []
@pytest.fixture(scope="module", params=["x", "y"])
def backend(request):
    yield request.param
    assert request.param != "x", "x cannot be torn down"
def test_a(backend): seen.append("a" + backend)
def test_b(backend): assert (backend, seen[-1:]) != ("y", ["ax"])
"#;
    let judged = project!("bare").file("test_a.py", source).run(&["--modes", "original,isolated"]);
    let names: Vec<&str> = judged.report.tests.iter().map(|test| &test.id["test_a.py::".len()..]).collect();
    assert_eq!(names, ["test_a[x]", "test_b[x]", "test_a[y]", "test_b[y]"]);
    judged.assert_verdicts(4, &[]);
    judged.assert_says("x cannot be torn down");
}

#[test]
fn pinned_tests_keep_their_order() {
    let source =
        "steps = []\nclass TestFlow:\n  def test_1(self): steps.append(1)\n  def test_2(self): assert steps == [1]\n";
    let project = project!("bare").file("test_a.py", source).file("test_b.py", "def test_b(): pass\n");
    project.file("flakesift.toml", "pin = 'test_a.py::TestFlow'\n").run(&[]).assert_verdicts(3, &[]);
}

#[test]
fn shards_are_reported_with_the_pairs_that_met() {
    // Every test is longer than a shard may be, so few pairs meet outside the whole first rounds, which bring half.
    let source = "import pytest, time\n@pytest.mark.parametrize('n', range(12))\ndef test_it(n): time.sleep(0.002)\n";
    let judged = project!("bare").file("test_a.py", source).run(&[
        "--shard-time",
        "1ms",
        "--max-runs",
        "6",
        "--modes",
        "original,shuffled",
    ]);
    assert!((0.5..1.0).contains(&judged.report.cost.pair_coverage.unwrap()), "{}", judged.text);
    judged.assert_says("Rounds were split into shards");
    assert_eq!(judged.status, 3);
}
