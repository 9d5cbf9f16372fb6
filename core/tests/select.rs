//! The names that other tools' reports give to tests.

use flakesift_core::{
    select::Selection,
    suite::{Abilities, ModuleIx, Suite, Test},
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
    let question = Selection { order, ..Selection::default() }.apply(suite).unwrap();
    assert_eq!(question.order, question.suite.indices().rev().collect::<Vec<_>>());
    assert!(question.notes[0].contains("\"elsewhere.TestTotal\" (2 in all)"), "{:?}", question.notes);
}
