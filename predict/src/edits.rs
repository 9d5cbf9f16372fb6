//! How often each line of a project was edited, from its patches.

use std::{
    collections::BTreeMap,
    io::{self, BufRead},
};

/// Covered Changes counts the edits of so many commits.
pub const COMMITS: usize = 75;
/// No source file is longer.
const MOST_LINES: usize = 1 << 22;

/// For each file, a count for each line, up to the last that was edited.
#[derive(Debug, Default)]
pub struct Edits(pub BTreeMap<String, Vec<u32>>);

struct Hunk {
    /// The lines before it, once the earlier hunks are applied.
    after: usize,
    removed: usize,
    added: usize,
}

impl Hunk {
    fn parse(header: &str) -> Option<Self> {
        let range = |range: &str| {
            let (start, length) = range.split_once(',').unwrap_or((range, "1"));
            Some((start.parse::<usize>().ok()?, length.parse::<usize>().ok()?))
        };
        let (old, new) = header.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
        let ((_, removed), (start, added)) = (range(old)?, range(new)?);
        Some(Self { after: if added == 0 { start } else { start.checked_sub(1)? }, removed, added })
    }

    fn apply(&self, counts: &mut Vec<u32>, weight: u32) {
        if self.after.max(self.removed).max(self.added) > MOST_LINES {
            return;
        }
        let replaced = self.after..self.after + self.removed;
        counts.resize(counts.len().max(replaced.end), 0);
        let earlier = counts[replaced.clone()].to_vec();
        counts.splice(replaced, (0..self.added).map(|line| earlier.get(line).unwrap_or(&0).saturating_add(weight)));
    }
}

impl Edits {
    /// Takes git's patches without context or prefixes, oldest first. With a `weight` of 0 they only move the lines.
    pub fn apply(&mut self, patches: impl BufRead, weight: u32) -> io::Result<()> {
        let (mut file, mut lines_of_hunk) = (String::new(), 0_usize);
        for line in patches.split(b'\n') {
            let line = line?;
            if lines_of_hunk > 0 {
                // A backslash starts a remark on a missing newline.
                lines_of_hunk -= usize::from(!line.starts_with(b"\\"));
                continue;
            }
            let line = String::from_utf8_lossy(&line);
            let name_after = |start| line.strip_prefix(start).map(|name: &str| name.trim_end_matches('\t').to_owned());
            if let Some(old) = name_after("rename from ").or_else(|| name_after("--- ")) {
                file = old;
            } else if let Some(new) = name_after("rename to ") {
                let counts = self.0.remove(&file).unwrap_or_default();
                self.0.insert(new, counts);
            } else if let Some(new) = name_after("+++ ") {
                file = if new == "/dev/null" { file } else { new };
            } else if let Some(hunk) = Hunk::parse(&line) {
                hunk.apply(self.0.entry(file.clone()).or_default(), weight);
                lines_of_hunk = hunk.removed.saturating_add(hunk.added);
            }
        }
        self.0.retain(|_, counts| counts.iter().any(|&count| count > 0));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_follow_their_lines_through_edits_and_renames() -> io::Result<()> {
        let commits = "--- a.py\n+++ a.py\n@@ -2 +2 @@ def f():\n-x\n+y\n@@ -4,0 +5,2 @@\n+z\n+++ b.py\n\
            rename from a.py\nrename to my b.py\n--- a.py\n+++ my b.py\t\n@@ -1 +0,0 @@\n-w\n@@ -5 +4 @@\n-z\n\
            \\ No newline at end of file\n+zz\n\
            --- /dev/null\n+++ c.py\n@@ -0,0 +1 @@\n+c\n--- c.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-c\n";
        let mut edits = Edits::default();
        edits.apply(commits.as_bytes(), 1)?;
        assert_eq!(edits.0, [("my b.py".into(), vec![1, 0, 0, 2, 1])].into());
        edits.apply(&b"--- my b.py\n+++ my b.py\n@@ -0,0 +1 @@\n+new\n"[..], 0)?;
        assert_eq!(edits.0["my b.py"], [0, 1, 0, 0, 2, 1]);
        Ok(())
    }
}
