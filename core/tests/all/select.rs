//! The names that other tools' reports give to tests.

use flakesift_core::{
    select::{Selection, named},
    suite::{Abilities, ModuleIx, Suite, Test, TestIx},
};

#[test]
fn each_reporters_spelling_finds_its_test() {
    let spellings = [
        ("core::com.acme.CartTest$Empty#total", "com.acme.CartTest$Empty.total"),
        ("cart/cart_test.go::TestTotal", "example.com/shop/cart.TestTotal"),
        ("stock/stock_test.go::TestTotal", "example.com/shop/stock.TestTotal"),
        ("src/lib.rs::tests::total", "shop.tests::total"),
        ("src/cart.test.ts::Cart::adds up", "src/cart.test.ts.Cart > adds up"),
        ("src/cart.test.ts::Cart::is empty", "Cart is empty.Cart is empty"),
    ];
    let tests = spellings.map(|(id, _)| Test { id: id.into(), module: ModuleIx(0), groups: Vec::new() });
    let suite = Suite::new(tests.into(), vec![".".into()], Vec::new(), Abilities::default()).unwrap();
    let order = spellings
        .iter()
        .rev()
        .map(|(_, name)| *name)
        .chain(["elsewhere.TestTotal", "src/shop.test.ts::Cart::is empty"])
        .map(String::from)
        .collect();
    let selected = Selection { order, ..Selection::default() }.apply(suite).unwrap();
    assert_eq!(selected.order, selected.suite.indices().rev().collect::<Vec<_>>());
    assert!(selected.notes[0].contains("\"elsewhere.TestTotal\" (2 in all)"), "{:?}", selected.notes);
}

#[test]
fn a_test_of_the_same_name_in_another_file_is_not_taken() {
    let tests = ["tests/test_a.py::test_x", "tests/test_a.py::test_y"];
    let tests = tests.map(|id| Test { id: id.into(), module: ModuleIx(0), groups: Vec::new() });
    let suite = Suite::new(tests.into(), vec!["tests/test_a.py".into()], Vec::new(), Abilities::default()).unwrap();
    let order = ["tests.test_gone.test_x", "tests.test_a.test_y"].map(String::from).into();
    assert_eq!(Selection { order, ..Selection::default() }.apply(suite).unwrap().order, [TestIx(1)]);
}

#[test]
fn a_name_finds_the_tests_that_end_in_it_before_those_that_only_have_it() {
    let ids = ["a.B.foo", "a.B.foo2", "b.py::foo", "C#foo", "c.py::test_big_x"];
    assert_eq!(named(ids.into_iter(), "foo"), [0, 2, 3]);
    assert_eq!(named(ids.into_iter(), "oo2"), [1]);
    assert_eq!(named(ids.into_iter(), "test_*_x"), [4]);
}
