//! A CODEOWNERS file, in GitHub's dialect or in GitLab's.
//!
//! In both, the last rule that matches a file decides. GitLab applies that to each section, and joins their owners.

use glob::{MatchOptions, Pattern};

const AS_PATHS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

struct Rule {
    patterns: Vec<Pattern>,
    owners: Vec<String>,
    /// It takes its files out of the section, whatever the other rules say.
    excludes: bool,
}

/// Each section's name in small letters, with its rules.
#[derive(Default)]
pub struct CodeOwners(Vec<(String, Vec<Rule>)>);

/// Takes "^[Docs][2] @writers", and gives the section's name and what follows.
fn heading(line: &str) -> Option<(&str, &str)> {
    let (name, rest) = line.strip_prefix('^').unwrap_or(line).strip_prefix('[')?.split_once(']')?;
    let rest = rest.strip_prefix('[').and_then(|approvals| approvals.split_once(']')).map_or(rest, |(_, rest)| rest);
    (rest.is_empty() || rest.starts_with(char::is_whitespace)).then_some((name, rest))
}

/// Whether the text can only be in GitLab's dialect.
pub fn has_sections(text: &str) -> bool {
    text.lines().any(|line| heading(line.trim()).is_some())
}

/// GitLab reads on past a `#`.
fn owners_in(text: &str, is_gitlab: bool) -> Vec<String> {
    let words = text.split_whitespace().take_while(|word| is_gitlab || !word.starts_with('#'));
    let names = words.map(|word| word.trim_matches([',', '#'])).filter(|word| word.contains('@') && word.len() > 1);
    names.map(str::to_owned).collect()
}

/// Gives a rule's path as a glob, and the rest of its line.
fn split_rule(line: &str, is_gitlab: bool) -> (String, &str) {
    let (mut glob, mut letters) = (String::new(), line.chars());
    while let Some(letter) = letters.next().filter(|letter| !letter.is_whitespace()) {
        match letter {
            '\\' => glob += &Pattern::escape(&String::from_iter(letters.next())),
            '[' | ']' if !is_gitlab => glob += &Pattern::escape(&letter.to_string()),
            _ => glob.push(letter),
        }
    }
    let plain_part = |part: &str| if part == "**" { part.to_owned() } else { part.replace("**", "*") };
    (Vec::from_iter(glob.split('/').map(plain_part)).join("/"), letters.as_str())
}

/// The globs for whole paths from the top of the repository.
fn patterns(path: &str, is_gitlab: bool) -> Vec<Pattern> {
    let inner = path.trim_matches('/');
    let is_anchored = path.starts_with('/') || (!is_gitlab && inner.contains('/'));
    let own = if is_anchored { inner.to_owned() } else { format!("**/{inner}") };
    let as_file = (!path.ends_with('/')).then(|| own.clone());
    let is_folder = path.ends_with('/') || (!is_gitlab && !path.ends_with("/*"));
    let as_folder = is_folder.then(|| format!("{own}/**/*").trim_start_matches('/').to_owned());
    // Both services pass over a line that they cannot read.
    as_file.into_iter().chain(as_folder).filter_map(|glob| Pattern::new(&glob).ok()).collect()
}

impl CodeOwners {
    pub fn parse(text: &str, is_gitlab: bool) -> Self {
        let (mut sections, mut present, mut usual) = (vec![(String::new(), Vec::new())], 0, Vec::new());
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if let Some((name, rest)) = heading(line).filter(|_| is_gitlab) {
                let name = name.to_lowercase();
                present = sections.iter().position(|(other, _)| *other == name).unwrap_or(sections.len());
                sections.extend((present == sections.len()).then_some((name, Vec::new())));
                usual = owners_in(rest, is_gitlab);
                continue;
            }
            let excluded = line.strip_prefix('!').filter(|_| is_gitlab);
            let (path, rest) = split_rule(excluded.unwrap_or(line), is_gitlab);
            let owners =
                Some(owners_in(rest, is_gitlab)).filter(|own| !own.is_empty()).unwrap_or_else(|| usual.clone());
            sections[present].1.push(Rule {
                patterns: patterns(&path, is_gitlab),
                owners,
                excludes: excluded.is_some(),
            });
        }
        Self(sections)
    }

    /// Those of every rule.
    pub fn all(&self) -> Vec<String> {
        self.0.iter().flat_map(|(_, rules)| rules).flat_map(|rule| rule.owners.clone()).collect()
    }

    /// `path` is from the top of the repository.
    pub fn of(&self, path: &str) -> Vec<String> {
        let mut owners = Vec::new();
        for (_, rules) in &self.0 {
            let matching = rules.iter().filter(|rule| rule.patterns.iter().any(|own| own.matches_with(path, AS_PATHS)));
            let deciding = matching.max_by_key(|rule| rule.excludes).filter(|rule| !rule.excludes);
            for owner in deciding.iter().flat_map(|rule| &rule.owners) {
                owners.extend((!owners.contains(owner)).then(|| owner.clone()));
            }
        }
        owners
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, cases: &[(&str, &str)]) {
        let owners = CodeOwners::parse(text, has_sections(text));
        for (path, expected) in cases {
            assert_eq!(owners.of(path).join(" "), *expected, "{path}");
        }
    }

    #[test]
    fn on_github_the_last_rule_decides() {
        let text = "* @all\r\n*.js @web # not @this\r\n/docs/* a@b.example\nsrc/pay @pay\nlogs/ @ops\n/vendor\n\
                    /app/[id]/ @routes\nmy\\ tests/ @spaced\n";
        let cases = [
            ("a/b.py", "@all"),
            ("a/b.js", "@web"),
            ("docs/a.py", "a@b.example"),
            ("docs/deep/a.py", "@all"),
            ("src/pay/deep/a.js", "@pay"),
            ("old/src/pay/a.py", "@all"),
            ("a/logs/b/c.py", "@ops"),
            ("vendor/a.js", ""),
            ("app/[id]/a.js", "@routes"),
            ("my tests/a.py", "@spaced"),
        ];
        check(text, &cases);
    }

    #[test]
    fn on_gitlab_each_section_adds_its_owners() {
        let text =
            "* @all\n[Pay][2] @pay\nsrc/pay/\n!src/pay/old.py\n^[Quality]\n*_test.py @qa\n[PAY]\n*.py @py\n/lib @lib\n";
        let cases = [
            ("old/src/pay/a.rb", "@all @pay"),
            ("src/pay/a_test.py", "@all @py @qa"),
            ("src/pay/old.py", "@all"),
            ("lib/a.rb", "@all"),
        ];
        check(text, &cases);
    }
}
