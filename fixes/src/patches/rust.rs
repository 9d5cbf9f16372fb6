//! Patches for Rust's test harness, which has no teardown but a value's `drop`.

use flakesift_core::report::{Change, StateKind};
use heck::ToSnakeCase;

use super::{Located, Proposal, Scope, Step, gathered, indented, quoted};
use crate::source::Splice;

const GUARD: &str = "struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
\tfn drop(&mut self) {
\t\tself.0();
\t}
}
";

pub(super) fn undo(at: &Located, changes: &[Change]) -> Vec<Step> {
    // From the edition of 2024 on, changing a variable is unsafe.
    let call = |own: String| {
        if at.source.text.contains("unsafe") {
            format!("unsafe {{ std::env::{own} }}")
        } else {
            format!("std::env::{own}")
        }
    };
    let undo = |change: &Change| {
        let (name, old) = (quoted(&change.name)?, format!("original_{}", change.name.to_snake_case()));
        let (read, after) = match change.kind {
            StateKind::Variable => {
                let (set, remove) = (call(format!("set_var({name}, value)")), call(format!("remove_var({name})")));
                (
                    format!("var_os({name})"),
                    format!("match &{old} {{\n\tSome(value) => {set},\n\tNone => {remove},\n}}"),
                )
            }
            StateKind::WorkingFolder => {
                ("current_dir().unwrap()".into(), format!("std::env::set_current_dir(&{old}).unwrap();"))
            }
            _ => return None,
        };
        Some(Step { before: vec![format!("let {old} = std::env::{read};")], after: vec![after], ..Step::default() })
    };
    changes.iter().filter_map(undo).collect()
}

pub(super) fn apart(own: &Located, other: &Located) -> Proposal {
    let name = own.source.unused("SHARED_STATE");
    let step = Step {
        needs: vec![format!("static {name}: std::sync::Mutex<()> = std::sync::Mutex::new(());\n")],
        before: vec![format!("let _lock = {name}.lock().unwrap_or_else(|poisoned| poisoned.into_inner());")],
        ..Step::default()
    };
    let tests = vec![own.id.to_owned(), other.id.to_owned()];
    Proposal { tests, ..own.proposal(format!("keeps it apart from {}", other.id), Scope::Test, vec![step]) }
}

pub(super) fn render(at: &Located, steps: &[Step]) -> Option<Vec<Splice>> {
    let (source, test, after) = (&at.source, at.test()?, gathered(steps, |step| &step.after));
    let (mut lines, mut items) = (gathered(steps, |step| &step.before), gathered(steps, |step| &step.needs));
    if !after.is_empty() {
        lines.extend(
            ["let _restore = OnDrop(move || {".into()].into_iter().chain(indented(after)).chain(["});".into()]),
        );
        items.push(GUARD.into());
    }
    let module = source.of(test.parent()?);
    items.retain(|item| item.lines().next().is_some_and(|head| !module.contains(head)));
    let above = source.lines_at(source.line_start(source.whole(test).start), source.indent_of(test), &items);
    Some(vec![above, source.at_start_of(test, &lines)?])
}
