//! Borrows statements from the tests that clean up after a polluter, or that set up what a brittle test needs.

use std::{collections::HashSet, sync::LazyLock};

use regex::Regex;
use tree_sitter::Node;

use super::{Located, Proposal, Scope, Step};
use crate::{
    review::compiled,
    source::{Language, Source, ancestors, body_of, children, descendants, statements, words},
};

const MOST_STATEMENTS: usize = 30;
/// Of statements that are tried by themselves.
const MOST_ALONE: usize = 8;
const FUNCTIONS: [&str; 4] = ["function_definition", "method_declaration", "function_declaration", "function_item"];
const CALLS: [&str; 3] = ["call", "call_expression", "method_invocation"];

static CHECK: LazyLock<Regex> =
    LazyLock::new(|| compiled(r"(?i)\bassert|\b(expect|verify|raises|fail)\(|\bt\.(error|fatal|fail)|\brequire\."));
/// No patch may wait, skip or leave a test early.
static FORBIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    compiled(r"(?i)sleep|skip|xfail|\bassume|\bsuper\b|setTimeout|\bParallel\b|^(return|yield|pass|print)\b")
});
static SET_UP: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?i)\bset_?up|@Before|\bbefore(Each|All)\b"));
static TEARDOWN: LazyLock<Regex> = LazyLock::new(|| compiled(r"(?i)\btear_?down|@After|\bafter(Each|All)\b"));

/// Steps for the start of `test`.
pub(super) fn set_ups(test: &Located, helpers: &[Located]) -> Vec<Proposal> {
    let purpose = |helper: &Located| format!("gives it the set-up that it got from {}", helper.id);
    let of_helper = |helper| proposals(test, helper).map(move |steps| (purpose(helper), steps));
    let mut all = Vec::from_iter(helpers.iter().flat_map(of_helper));
    if let [first, _, ..] = helpers {
        all.push((
            purpose(first),
            helpers.iter().filter_map(|helper| proposals(test, helper).last()).flatten().collect(),
        ));
    }
    // The helper may reach the state through functions that only its own class has, and other tests more directly.
    for helper in helpers.iter().take(1) {
        let source = &helper.source;
        let own = test.test().filter(|_| test.source.path == source.path).map(|node| node.start_byte());
        let others = source.tests().into_iter().map(|(node, _)| node).filter(|node| Some(node.start_byte()) != own);
        let calls =
            others.flat_map(|node| usable(source, node).into_iter().filter(move |own| stands_alone(source, node, own)));
        let calls = calls.filter(|own| own.ends_with([')', ';'])).take(MOST_ALONE);
        all.extend(
            calls.map(|own| ("gives it the set-up that it got from other tests".into(), vec![step(test, helper, own)])),
        );
    }
    let proposal = |(purpose, steps): (String, Vec<Step>)| Proposal {
        is_padded: steps.len() > 1,
        ..test.proposal(purpose, Scope::Test, steps)
    };
    all.into_iter().map(proposal).collect()
}

/// Steps for the end of `polluter`.
pub(super) fn teardowns(polluter: &Located, scope: Scope, cleaner: &Located) -> Vec<Proposal> {
    let at_the_end = |steps: Vec<Step>| {
        let steps = Vec::from_iter(steps.into_iter().map(|own| Step { after: own.before, before: Vec::new(), ..own }));
        let purpose = format!("has {} clean up as {} does", polluter.id, cleaner.id);
        Proposal { is_padded: steps.len() > 1, ..polluter.proposal(purpose, scope, steps) }
    };
    proposals(polluter, cleaner).filter(|_| scope <= Scope::File).map(at_the_end).collect()
}

/// Each statement of the helper that needs no other, and then all of them.
fn proposals(target: &Located, helper: &Located) -> impl Iterator<Item = Vec<Step>> + use<> {
    let (source, mut alone, mut all) = (&helper.source, Vec::new(), Vec::new());
    let test = helper.test().filter(|_| source.language == target.source.language);
    for function in test.into_iter().flat_map(|test| with_its_hooks(source, test)) {
        for statement in usable(source, function) {
            alone.extend(
                stands_alone(source, function, &statement).then(|| vec![step(target, helper, statement.clone())]),
            );
            all.push(step(target, helper, statement));
        }
    }
    all.truncate(MOST_STATEMENTS);
    alone.into_iter().take(MOST_ALONE).chain([all])
}

/// The set-ups beside it, the test, and the teardowns beside it.
fn with_its_hooks<'a>(source: &'a Source, test: Node<'a>) -> Vec<Node<'a>> {
    let holders = Vec::from_iter(ancestors(test));
    let is_beside = |node: &Node| {
        let holder = ancestors(*node).find(|own| ["block", "class_body", "statement_block"].contains(&own.kind()));
        let is_function = FUNCTIONS.contains(&node.kind())
            || source.language == Language::JavaScript && node.kind() == "call_expression";
        is_function && *node != test && holder.is_none_or(|holder| holders.contains(&holder))
    };
    let beside = Vec::from_iter(descendants(source.root()).into_iter().filter(is_beside));
    let hooks = |pattern: &Regex| {
        let head = |node: &Node| Some(&source.text[node.start_byte()..body_of(*node)?.start_byte()]);
        let is_test = |node: &Node| source.tests().iter().any(|(own, _)| own == node);
        Vec::from_iter(
            beside
                .iter()
                .copied()
                .filter(|node| head(node).is_some_and(|head| pattern.is_match(head)) && !is_test(node)),
        )
    };
    [hooks(&SET_UP), vec![test], hooks(&TEARDOWN)].concat()
}

/// Its statements. Of one that checks something, only the calls inside are kept.
fn usable(source: &Source, function: Node) -> Vec<String> {
    let end = if [Language::Python, Language::Go].contains(&source.language) { "" } else { ";" };
    let (mut found, mut left) = (Vec::new(), body_of(function).map(statements).unwrap_or_default());
    left.reverse();
    while let Some(node) = left.pop() {
        let (text, is_call) = (source.of(node), CALLS.contains(&node.kind()));
        let is_statement =
            node.parent().is_some_and(|own| own.kind().ends_with("block") || own.kind() == "statement_list");
        if CHECK.is_match(text) || !is_statement && !is_call {
            left.extend(children(node).into_iter().rev());
        } else if !FORBIDDEN.is_match(text) && !text.starts_with(['"', '\'']) {
            found.push(source.dedented(node) + if is_statement { "" } else { end });
        }
    }
    found
}

/// Whether it uses none of the function's own variables, and makes none.
fn stands_alone(source: &Source, function: Node, statement: &str) -> bool {
    let bound = descendants(function).into_iter().flat_map(|node| match node.kind() {
        "parameters" | "formal_parameters" | "parameter_list" => Some(node),
        "assignment" | "short_var_declaration" | "for_statement" => {
            node.child_by_field_name("left").filter(|own| !source.of(*own).contains(['.', '[']))
        }
        "variable_declarator" | "function_definition" | "class_definition" => node.child_by_field_name("name"),
        "let_declaration" => node.child_by_field_name("pattern"),
        "as_pattern_target" => Some(node),
        _ => None,
    });
    let bound: HashSet<&str> = bound.flat_map(|node| words(source.of(node))).collect();
    !words(statement).any(|word| bound.contains(word))
}

/// With the imports and the fixtures that the statement has in the helper's file.
fn step(target: &Located, helper: &Located, statement: String) -> Step {
    let (source, used) = (&helper.source, HashSet::<&str>::from_iter(words(&statement)));
    let (imports, needs) = match source.language {
        Language::Python => (super::python::imports_for(source, &used), super::python::fixtures_of(helper, &used)),
        Language::Java => (super::java::imports_for(source, &target.source, &used), Vec::new()),
        _ => Default::default(),
    };
    let imports = if source.path == target.source.path { Vec::new() } else { imports };
    Step { imports, needs, before: vec![statement.clone()], ..Step::default() }
}
