//! A damaged store is named as that, and left as it is.

use std::fs;

use super::{assert_unchanged, contents};
use crate::{cluster::harness::assert_refused, stores::with_store};

const PAGE: usize = 4096;

#[test]
fn a_damaged_store_is_refused_untouched_whichever_page_is_hit() {
    let project = with_store("store.redb.gz").file("test_a.py", "");
    let (store, intact) = (project.path().join(".flakesift"), project.ask(&["report", "1", "--json", "-"]));
    let whole = fs::read(store.join("store.redb")).unwrap();
    let used = whole.chunks(PAGE).enumerate().filter(|(_, page)| page.iter().any(|&byte| byte != 0));
    let zeroed = used.map(|(number, _)| [&whole[..number * PAGE], &[0; PAGE], &whole[(number + 1) * PAGE..]].concat());
    let mut refusals = 0;
    for damaged in [Vec::new(), whole[..whole.len() / 2].to_vec()].into_iter().chain(zeroed.take(40)) {
        fs::write(store.join("store.redb"), &damaged).unwrap();
        let (before, ran) = (contents(&store), project.ask(&["report", "1", "--json", "-"]));
        // A page may be free.
        if damaged.len() == whole.len() && (ran.status, &ran.stdout) == (intact.status, &intact.stdout) {
            continue;
        }
        assert_refused(&ran, "is damaged");
        assert_refused(&project.ask(&["run"]), "flakesift backup");
        assert_unchanged(&before, &contents(&store), "a command that refused it");
        refusals += 1;
    }
    assert!(refusals > 5);
}
