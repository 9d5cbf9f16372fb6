//! An id is a file, and then the titles of the blocks and of the test.

use std::path::Path;

use crate::runners::{
    naming::{Naming, Skip, is_in_changed_file, without_serial},
    node::title_pattern,
};

pub const NAMING: Naming = Naming {
    is_changed: is_in_changed_file,
    // Vitest's report has arrows between the titles, and Jest's has no file.
    own_id: |_, id| Some(if id.contains("::") { id.replace(" > ", "::") } else { format!(".::{id}") }),
    skip,
    // Jest ignores the case of a pattern.
    also_skips: |skipped, other| {
        let [skipped, other] =
            [skipped, other].map(|id| title_pattern(without_serial(id), " ").map(|own| own.to_lowercase()));
        skipped == other
    },
};

fn skip(_: &Path, ids: &[&str]) -> Skip {
    // A title may have a `::` of its own, or end as a namesake's id does.
    let pattern = |id: &&str| {
        let (own, serial) = id.split_at(without_serial(id).len());
        let serial = if serial.is_empty() { String::new() } else { format!("(?:{serial})?") };
        Some(title_pattern(own, "(?: | > |::)")? + &serial)
    };
    Skip {
        impossible: ids.iter().filter(|id| pattern(id).is_none()).map(|&id| id.to_owned()).collect(),
        ..Skip::by(["-t".into(), format!("^(?!(?:{})$)", ids.iter().filter_map(pattern).collect::<Vec<_>>().join("|"))])
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_number_at_the_end_may_be_the_titles_own() {
        let skip = super::skip("".as_ref(), &["a.test.js::fixes #123"]);
        assert_eq!(skip.arguments, ["-t", "^(?!(?:fixes(?: #123)?)$)"]);
    }
}
