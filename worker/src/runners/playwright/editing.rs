//! Puts replacements into the source of a run's own view of the project.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use anyhow::Result;
use flakesift_core::{
    browser::{Line, Replacement},
    report::Edit,
};

use super::tokens::{Kind, Token, tokens};

const LARGEST_SOURCE: u64 = 4 << 20;
const MOST_IMPORTED: usize = 200;
const ENDINGS: [&str; 9] = ["", ".ts", ".js", ".tsx", ".jsx", ".mjs", ".cjs", "/index.ts", "/index.js"];

/// One way in which the source may spell a locator.
struct Form {
    tokens: Vec<Kind>,
    replacement: String,
}

/// The whole chain, then its ever shorter ends, as its start may be in a variable, and then its last selector alone.
fn forms(Replacement { locator, code, selector, is_in_frame, .. }: &Replacement) -> Vec<Form> {
    let all: Vec<Kind> = tokens(locator).into_iter().map(|token| token.kind).collect();
    let (mut starts, mut depth) = (Vec::new(), 0_usize);
    for (at, kind) in all.iter().enumerate() {
        match kind {
            Kind::Mark('(') => depth += 1,
            Kind::Mark(')') => depth = depth.saturating_sub(1),
            Kind::Word(word) if depth == 0 && *is_in_frame && ["contentFrame", "frameLocator"].contains(&&**word) => {
                starts.clear()
            }
            Kind::Word(word) if depth == 0 && (word == "locator" || word.starts_with("getBy")) => starts.push(at),
            _ => {}
        }
    }
    let mut forms: Vec<Form> =
        starts.iter().map(|&at| Form { tokens: all[at..].to_vec(), replacement: code.clone() }).collect();
    if let Some([Kind::Word(word), _, text @ Kind::Text(_), _]) = starts.last().map(|&at| &all[at..])
        && word == "locator"
        && !selector.is_empty()
    {
        let replacement = format!("'{}'", selector.replace('\\', r"\\").replace('\'', r"\'"));
        forms.push(Form { tokens: vec![text.clone()], replacement });
    }
    forms
}

struct Source {
    text: String,
    tokens: Vec<Token>,
}

/// A form, in a file.
struct Match {
    bytes: Range<usize>,
    /// Of its statement.
    lines: Range<u32>,
    /// It is given a name or returned, and so may be used elsewhere.
    is_kept: bool,
    replacement: String,
}

impl Source {
    fn new(text: String) -> Self {
        Self { tokens: tokens(&text), text }
    }

    fn occurrences(&self, form: &Form) -> Vec<Match> {
        let windows = self.tokens.windows(form.tokens.len()).enumerate();
        let found = windows.filter(|(_, window)| window.iter().map(|token| &token.kind).eq(&form.tokens));
        let occurrence = |(at, window): (usize, &[Token])| {
            let (first, last) = (&window[0], &window[window.len() - 1]);
            let is_chained = |pair: &[Token]| {
                pair[0].line == pair[1].line
                    || [&pair[0], &pair[1]].iter().any(|token| matches!(token.kind, Kind::Mark('.' | '(' | ')' | '=')))
            };
            let is_inside = |pair: &&[Token]| {
                is_chained(pair)
                    && !matches!(pair[0].kind, Kind::Mark(';' | '{'))
                    && pair[1].kind != Kind::Word("await".into())
            };
            let before: Vec<&Token> =
                self.tokens[..=at].windows(2).rev().take_while(is_inside).map(|pair| &pair[0]).collect();
            let is_going_on = |pair: &&[Token]| {
                pair[0].kind != Kind::Mark(';')
                    && (pair[0].line == pair[1].line || matches!(pair[1].kind, Kind::Mark('.' | ')')))
            };
            let after = self.tokens[at + window.len() - 1..].windows(2).take_while(is_going_on).last();
            // A prettier's double quotes are kept, where nothing would need escaping.
            let is_double = window.iter().any(|token| self.text[token.bytes.clone()].starts_with('"'))
                && !form.replacement.contains(['"', '\\']);
            Match {
                bytes: first.bytes.start..last.bytes.end,
                lines: before.last().unwrap_or(&first).line..after.map_or(last, |pair| &pair[1]).line + 1,
                is_kept: before.iter().any(|token| {
                    matches!(token.kind, Kind::Mark('=' | ':')) || token.kind == Kind::Word("return".into())
                }),
                replacement: if is_double { form.replacement.replace('\'', "\"") } else { form.replacement.clone() },
            }
        };
        found.map(occurrence).collect()
    }

    fn imports(&self) -> impl Iterator<Item = &str> {
        self.tokens.iter().filter_map(|token| match &token.kind {
            Kind::Text(path) if path.starts_with("./") || path.starts_with("../") => Some(&**path),
            _ => None,
        })
    }
}

/// The files that have been read, by their paths from the project's folder.
struct Sources<'a> {
    project: &'a Path,
    shared: &'a [PathBuf],
    files: BTreeMap<PathBuf, Source>,
}

impl Sources<'_> {
    /// Nothing for a file whose change would not be undone with the run.
    fn open(&mut self, path: &Path) -> Option<PathBuf> {
        let real = fs::canonicalize(self.project.join(path)).ok()?;
        let name = real.strip_prefix(self.project).ok()?.to_owned();
        let device = |folder: &Path| folder.metadata().map(|found| found.dev()).ok();
        let is_own = device(real.parent()?) == device(self.project)
            && !self.shared.iter().any(|shared| real.starts_with(shared))
            && !name.iter().any(|part| part == "node_modules");
        real.metadata().ok().filter(|found| is_own && found.is_file() && found.len() <= LARGEST_SOURCE)?;
        if !self.files.contains_key(&name) {
            self.files.insert(name.clone(), Source::new(fs::read_to_string(real).ok()?));
        }
        Some(name)
    }

    /// The trace may be from a machine that had the project elsewhere.
    fn open_traced(&mut self, file: &str) -> Option<PathBuf> {
        let file = file.replace('\\', "/");
        let parts: Vec<_> = Path::new(&file).components().filter(|part| matches!(part, Component::Normal(_))).collect();
        let ends = (0..parts.len()).map(|start| parts[start..].iter().collect::<PathBuf>());
        let found = [PathBuf::from(&file)]
            .into_iter()
            .filter(|own| own.starts_with(self.project))
            .chain(ends)
            .find(|end| self.project.join(end).is_file());
        self.open(&found?)
    }

    /// These files, and those that they lead to by relative imports.
    fn with_imported(&mut self, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
        let mut next = 0;
        while let Some(file) = files.get(next).filter(|_| files.len() < MOST_IMPORTED).cloned() {
            let named: Vec<String> =
                self.files[&file].imports().map(|path| path.trim_end_matches(".js").to_owned()).collect();
            for path in named {
                let found = ENDINGS
                    .iter()
                    .find_map(|ending| self.open(&file.with_file_name("").join(format!("{path}{ending}"))));
                files.extend(found.filter(|found| !files.contains(found)));
            }
            next += 1;
        }
        files
    }

    /// Where the locator of a call is written: in a statement of its stack, or else where it was given a name.
    fn find(&mut self, forms: &[Form], stack: &[Line]) -> Option<(PathBuf, Match)> {
        let stack: Vec<(PathBuf, u32)> =
            stack.iter().filter_map(|Line { file, line }| Some((self.open_traced(file)?, *line))).collect();
        let reachable = self.with_imported(stack.iter().map(|(file, _)| file.clone()).collect());
        let all = |form, file: &PathBuf| {
            self.files[file].occurrences(form).into_iter().map(|found| (file.clone(), found)).collect::<Vec<_>>()
        };
        let in_a_call = |form| {
            stack
                .iter()
                .find_map(|(file, line)| all(form, file).into_iter().find(|(_, found)| found.lines.contains(line)))
        };
        let named_above = |form| {
            stack.iter().find_map(|(file, line)| {
                all(form, file).into_iter().rfind(|(_, found)| found.is_kept && found.lines.start <= *line)
            })
        };
        let named_once = |form| {
            let mut kept: Vec<_> =
                reachable.iter().flat_map(|file| all(form, file)).filter(|(_, found)| found.is_kept).collect();
            kept.dedup_by_key(|(file, found)| (file.clone(), found.bytes.start));
            kept.pop().filter(|_| kept.is_empty())
        };
        forms
            .iter()
            .find_map(in_a_call)
            .or_else(|| forms.iter().find_map(|form| named_above(form).or_else(|| named_once(form))))
    }
}

/// Changes nothing, and gives nothing, unless each replacement has a place.
pub fn apply(replacements: &[Replacement], project: &Path, shared: &[PathBuf]) -> Result<Option<Vec<Edit>>> {
    let mut sources = Sources { project, shared, files: BTreeMap::new() };
    let mut changes: BTreeMap<PathBuf, BTreeMap<usize, Match>> = BTreeMap::new();
    for replacement in replacements {
        let forms = forms(replacement);
        for stack in &replacement.stacks {
            let Some((file, found)) = sources.find(&forms, stack) else { return Ok(None) };
            changes.entry(file).or_default().insert(found.bytes.start, found);
        }
    }
    let mut edits = Vec::new();
    for (file, occurrences) in changes {
        let (before, path) = (&sources.files[&file].text, project.join(&file));
        let (mut after, mut end) = (before.clone(), before.len());
        for Match { bytes, replacement, .. } in occurrences.into_values().rev() {
            if bytes.end <= std::mem::replace(&mut end, bytes.start) {
                after.replace_range(bytes, &replacement);
            }
        }
        // A new file, since the old one may be a hard link to the user's.
        let mut new = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        new.write_all(after.as_bytes())?;
        new.persist(path)?;
        edits.push(Edit::between(&file.to_string_lossy(), Some(before), &after));
    }
    Ok(Some(edits))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: &str = "getByRole('button', { name: 'Buy' })";

    /// The call is on the last line of `a.spec.ts`. Gives the lines that were added.
    fn edited(locator: &str, test: &str, other: &str) -> Option<String> {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path().canonicalize().unwrap();
        fs::write(project.join("a.spec.ts"), test).unwrap();
        fs::write(project.join("cart.ts"), other).unwrap();
        let replacement = Replacement {
            locator: locator.into(),
            code: NEW.into(),
            selector: "role=button[name=\"Buy\"]".into(),
            is_in_frame: locator.contains("contentFrame"),
            stacks: vec![vec![Line { file: "/ci/build/a.spec.ts".into(), line: test.lines().count() as u32 }]],
        };
        assert!(apply(std::slice::from_ref(&replacement), &project, std::slice::from_ref(&project)).unwrap().is_none());
        let diff: String = apply(&[replacement], &project, &[]).unwrap()?.into_iter().map(|edit| edit.diff).collect();
        Some(
            diff.lines()
                .filter(|line| !line.starts_with("+++"))
                .filter_map(|line| line.strip_prefix('+'))
                .collect::<String>()
                .replace(NEW, "NEW"),
        )
    }

    #[test]
    fn a_locator_is_found_however_it_is_written() {
        let buy = "locator('#buy')";
        for (locator, test, other, expected) in [
            (
                buy,
                "await page.locator('#buy').hover()\nawait page.locator('#buy').click()\n",
                "",
                "await page.NEW.click()",
            ),
            (buy, "await page\n  .locator(\n    `#buy`,\n  )\n  .click();\n", "", "  .NEW"),
            (
                buy,
                "// page.locator('#buy')\nconst b = page.locator('#buy');\nawait b.click();\n",
                "",
                "const b = page.NEW;",
            ),
            (
                buy,
                "const r = /'/; await page.click('#buy');\n",
                "",
                "const r = /'/; await page.click('role=button[name=\"Buy\"]');",
            ),
            (
                buy,
                "import { Cart } from './cart';\nawait cart.buy.click();\n",
                "this.buy = page.locator('#buy');\n",
                "this.buy = page.NEW;",
            ),
            (
                buy,
                "await page.locator(\"#buy\").click();\n",
                "",
                "await page.getByRole(\"button\", { name: \"Buy\" }).click();",
            ),
            (
                "locator('main').getByText('L\\'a')",
                "await main.getByText(`L'a`).click();\n",
                "",
                "await main.NEW.click();",
            ),
            (
                "locator('iframe').contentFrame().locator('#buy')",
                "await page.frameLocator('iframe').locator('#buy').click();\n",
                "",
                "await page.frameLocator('iframe').NEW.click();",
            ),
        ] {
            assert_eq!(edited(locator, test, other).as_deref(), Some(expected), "{test}");
        }
    }

    #[test]
    fn one_that_is_computed_or_in_doubt_is_left_alone() {
        assert_eq!(
            edited(
                "locator('#buy')",
                "await page.locator('#buy').hover();\nawait page.locator(`#${id}`).click();\n",
                ""
            ),
            None
        );
        let twice = "const a = page.locator('#buy');\nconst b = page.locator('#buy');\n";
        assert_eq!(edited("locator('#buy')", "import './cart';\nawait a.click();\n", twice), None);
    }
}
