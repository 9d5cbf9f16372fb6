//! The tokens of JavaScript and TypeScript, by which to find a locator in the source, whatever its quotes and layout.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};
use tree_sitter_typescript::{LANGUAGE_TSX, LANGUAGE_TYPESCRIPT};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Word(String),
    /// By its value.
    Text(String),
    /// A regular expression, or a template with a substitution.
    Opaque(String),
    Mark(char),
}

pub struct Token {
    pub kind: Kind,
    pub bytes: Range<usize>,
    /// From 1.
    pub line: u32,
}

/// Only one of the grammars has JSX, and only the other has casts in angle brackets.
fn parse(source: &str) -> Option<Tree> {
    let trees = [LANGUAGE_TSX, LANGUAGE_TYPESCRIPT].into_iter().filter_map(|language| {
        let mut parser = Parser::new();
        parser.set_language(&language.into()).ok()?;
        parser.parse(source, None)
    });
    trees.min_by_key(|tree| tree.root_node().has_error())
}

/// The value of a string, whatever its quotes.
fn value_of(string: Node, source: &str) -> String {
    let part = |part: Node| match (part.kind(), &source[part.byte_range()]) {
        ("escape_sequence", r"\n") => "\n",
        ("escape_sequence", escaped) => &escaped[1..],
        (_, plain) => plain,
    };
    string.named_children(&mut string.walk()).map(part).collect()
}

/// Without comments, and without the commas before closing brackets.
pub fn tokens(source: &str) -> Vec<Token> {
    let (tree, mut all) = (parse(source), Vec::<Token>::new());
    let mut nodes: Vec<Node> = tree.iter().map(Tree::root_node).collect();
    while let Some(node) = nodes.pop() {
        let (bytes, line) = (node.byte_range(), node.start_position().row as u32 + 1);
        let text = source.get(bytes.clone()).unwrap_or_default();
        let kinds = match node.kind() {
            "comment" => Vec::new(),
            "regex" => vec![Kind::Opaque(text.into())],
            "template_string" if text.contains("${") => vec![Kind::Opaque(text.into())],
            "string" | "template_string" if node.is_named() => vec![Kind::Text(value_of(node, source))],
            _ if node.child_count() > 0 => {
                nodes.extend(node.children(&mut node.walk()).collect::<Vec<_>>().into_iter().rev());
                continue;
            }
            _ if text.contains(|letter: char| letter.is_alphanumeric() || "_$".contains(letter)) => {
                vec![Kind::Word(text.into())]
            }
            _ => text.trim().chars().map(Kind::Mark).collect(),
        };
        if matches!(kinds[..], [Kind::Mark(')' | '}' | ']')]) {
            all.pop_if(|last| last.kind == Kind::Mark(','));
        }
        all.extend(kinds.into_iter().map(|kind| Token { kind, bytes: bytes.clone(), line }));
    }
    all
}
