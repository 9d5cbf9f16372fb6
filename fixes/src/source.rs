//! A parsed source file, and edits to it that leave all else as it is.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    Java,
    JavaScript,
    Go,
    Rust,
}

pub struct Source<'a> {
    pub path: &'a str,
    pub text: &'a str,
    pub language: Language,
    tree: Tree,
}

/// The node and all inside it, in the order of the text.
pub fn descendants(node: Node<'_>) -> Vec<Node<'_>> {
    let (mut all, mut left) = (Vec::new(), vec![node]);
    while let Some(next) = left.pop() {
        all.push(next);
        left.extend(Vec::from_iter(next.named_children(&mut next.walk())).into_iter().rev());
    }
    all
}

pub fn ancestors(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    std::iter::successors(node.parent(), Node::parent)
}

/// Without comments.
pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| !child.kind().ends_with("comment")).collect()
}

/// A range of a file, and the text that takes its place.
pub type Splice = (Range<usize>, String);

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

fn is_body(node: Node) -> bool {
    ["block", "statement_block", "class_body", "declaration_list"].contains(&node.kind())
}

/// Of a function, or of the one that a call in JavaScript is given.
pub fn body_of(function: Node<'_>) -> Option<Node<'_>> {
    let given = || {
        children(function.child_by_field_name("arguments")?).into_iter().find_map(|own| own.child_by_field_name("body"))
    };
    function.child_by_field_name("body").or_else(given).filter(|body| is_body(*body))
}

pub fn statements(block: Node<'_>) -> Vec<Node<'_>> {
    let inside = children(block);
    inside.first().filter(|first| first.kind() == "statement_list").map_or(inside.clone(), |list| children(*list))
}

/// The name of the function or the title of the block that a test's id ends with.
pub fn name_in(id: &str, language: Language) -> &str {
    if language == Language::JavaScript {
        return id.rsplit("::").next().unwrap_or(id);
    }
    let after_file = id.split_once("::").filter(|(start, _)| !start.contains('#')).map_or(id, |(_, rest)| rest);
    let bare = after_file.split(['[', '(', ' ']).next().unwrap_or_default();
    bare.rsplit([':', '#']).next().unwrap_or_default()
}

impl<'a> Source<'a> {
    pub fn parse(path: &'a str, text: &'a str) -> Option<Self> {
        let (language, grammar) = match path.rsplit('.').next()? {
            "py" => (Language::Python, tree_sitter_python::LANGUAGE),
            "java" => (Language::Java, tree_sitter_java::LANGUAGE),
            "go" => (Language::Go, tree_sitter_go::LANGUAGE),
            "rs" => (Language::Rust, tree_sitter_rust::LANGUAGE),
            "ts" | "mts" | "cts" => (Language::JavaScript, tree_sitter_typescript::LANGUAGE_TYPESCRIPT),
            "js" | "mjs" | "cjs" | "jsx" | "tsx" => (Language::JavaScript, tree_sitter_typescript::LANGUAGE_TSX),
            _ => return None,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).ok()?;
        Some(Self { path, text, language, tree: parser.parse(text, None)? })
    }

    pub fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub fn of(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    /// Empty if the node has no such part.
    pub fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |part| self.of(part))
    }

    /// With its decorators or attributes.
    pub fn whole(&self, node: Node) -> Range<usize> {
        let node = node.parent().filter(|parent| parent.kind() == "decorated_definition").unwrap_or(node);
        let earlier = std::iter::successors(node.prev_named_sibling(), Node::prev_named_sibling);
        earlier.take_while(|one| one.kind() == "attribute_item").last().unwrap_or(node).start_byte()..node.end_byte()
    }

    /// What comes before the first word of the node's line.
    pub fn indent_of(&self, node: Node) -> &'a str {
        let line = &self.text[self.line_start(node.start_byte())..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// One level of the file's indentation.
    pub fn indent_unit(&self) -> &'a str {
        let blocks = descendants(self.root())
            .into_iter()
            .filter(|node| is_body(*node) && self.indent_of(node.parent().unwrap_or(*node)).is_empty());
        let indents = blocks.filter_map(|block| Some(self.indent_of(*statements(block).first()?)));
        let usual = match self.language {
            Language::Go => "\t",
            Language::JavaScript => "  ",
            _ => "    ",
        };
        { indents }.find(|indent| !indent.is_empty()).unwrap_or(usual)
    }

    pub fn line_start(&self, at: usize) -> usize {
        let start = self.text[..at].rfind('\n').map_or(0, |end| end + 1);
        start.max(self.root().start_byte().min(at).min(if self.text.starts_with('\u{feff}') { 3 } else { 0 }))
    }

    /// The start of the line after the one that has `at`.
    pub fn next_line(&self, at: usize) -> usize {
        self.text[at..].find('\n').map_or(self.text.len(), |end| at + end + 1)
    }

    /// Its text, without the indentation that all its lines share.
    pub fn dedented(&self, node: Node) -> String {
        let indent = self.indent_of(node);
        Vec::from_iter(self.of(node).lines().map(|line| line.strip_prefix(indent).unwrap_or(line))).join("\n")
    }

    /// Whole lines, to go in at the start of a line. A tab at the start of one stands for a level of indentation.
    pub fn lines_at(&self, at: usize, indent: &str, lines: &[String]) -> Splice {
        let unit = self.indent_unit();
        let line = |own: &str| match own.trim_start_matches('\t') {
            "" => "\n".to_owned(),
            rest => format!("{indent}{}{rest}\n", unit.repeat(own.len() - rest.len())),
        };
        let needs_break = at == self.text.len() && at > self.line_start(at);
        let lines = lines.iter().flat_map(|own| own.split('\n')).map(line);
        (at..at, needs_break.then(|| "\n".to_owned()).into_iter().chain(lines).collect())
    }

    /// Before the first statement of a function, and after any docstring. Nothing if that shares its line.
    pub fn at_start_of(&self, function: Node, lines: &[String]) -> Option<Splice> {
        let all = statements(body_of(function)?);
        let is_text = |node: &&Node| node.named_child(0).is_some_and(|inner| inner.kind() == "string");
        let (first, docstring) = (*all.first()?, all.first().filter(is_text));
        let start = self.line_start(first.start_byte());
        let comments = std::iter::successors(Some(start), |&at| {
            Some(self.line_start(at.checked_sub(1)?)).filter(|&line| line < at)
        });
        let is_comment = |at: &usize| {
            *at == start
                || ["#", "//"].iter().any(|mark| self.text[*at..].trim_start_matches([' ', '\t']).starts_with(mark))
        };
        let at = docstring.map_or(comments.take_while(is_comment).last()?, |text| self.next_line(text.end_byte()));
        let is_on_its_line = self.text[start..first.start_byte()].trim().is_empty();
        is_on_its_line.then(|| self.lines_at(at, self.indent_of(first), lines))
    }

    /// Nothing if the result would not parse as well as the file does. New lines end as the file's own do.
    pub fn spliced(&self, mut splices: Vec<Splice>) -> Option<String> {
        let (mut text, mut copied, is_windows) = (String::new(), 0, self.text.contains("\r\n"));
        splices.sort_by_key(|(range, _)| (range.start, range.end));
        for (range, new) in splices {
            text += self.text.get(copied..range.start)?;
            text += &if is_windows { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new };
            copied = range.end;
        }
        text += self.text.get(copied..)?;
        let is_sound = self.root().has_error() || !Source::parse(self.path, &text)?.root().has_error();
        is_sound.then_some(text)
    }

    /// `name`, with a number if the file has that word already.
    pub fn unused(&self, name: &str) -> String {
        let all = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}{number}")));
        { all }.find(|own| !words(self.text).any(|word| word == own)).unwrap_or_default()
    }

    /// Each definition of a test, with its name.
    pub fn tests(&self) -> Vec<(Node<'_>, &'a str)> {
        let name_of = |node: Node| {
            let (name, head) = (self.field(node, "name"), node.child_by_field_name("name").unwrap_or(node));
            let marks = || self.text.get(self.whole(node).start..head.start_byte()).unwrap_or_default();
            let is_test = match (self.language, node.kind()) {
                (Language::Python, "function_definition") => name.starts_with("test"),
                (Language::Java, "method_declaration") => name.starts_with("test") || marks().contains("Test"),
                (Language::Go, "function_declaration") => name.starts_with("Test") || name.starts_with("Example"),
                (Language::Rust, "function_item") => marks().contains("test"),
                (Language::JavaScript, "call_expression") => return self.title(node, &["test", "it"]),
                _ => false,
            };
            is_test.then_some(name)
        };
        descendants(self.root()).into_iter().filter_map(|node| Some((node, name_of(node)?))).collect()
    }

    /// Of a call in JavaScript that starts with one of these `functions`.
    pub fn title(&self, call: Node, functions: &[&str]) -> Option<&'a str> {
        let is_one = functions.contains(&self.field(call, "function").split(['.', '(']).next()?);
        let first = children(call.child_by_field_name("arguments").filter(|_| is_one)?).into_iter().next()?;
        let quoted = Some(self.of(first)).filter(|_| first.kind().ends_with("string"))?;
        quoted.get(1..quoted.len().checked_sub(1)?)
    }
}
