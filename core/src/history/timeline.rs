//! Puts a project's recordings in the order of their commits, whenever they were made.

use std::collections::HashMap;

const SHORT_COMMIT: usize = 10;

/// The code that tests ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Revision {
    /// Empty if it is not known.
    pub commit: String,
    /// Names the uncommitted changes, if there were any.
    pub uncommitted: String,
    pub branch: String,
    pub commit_unix_millis: Option<u64>,
    /// Orders commits of the same second.
    pub depth: u32,
}

impl Revision {
    /// For a sentence.
    pub fn name(&self) -> String {
        let is_hash = self.commit.len() >= 40 && self.commit.bytes().all(|byte| byte.is_ascii_hexdigit());
        let commit = if is_hash { &self.commit[..SHORT_COMMIT] } else { &self.commit };
        match (commit, self.uncommitted.is_empty()) {
            ("", _) => "an unknown commit".into(),
            (_, true) => commit.into(),
            (_, false) => format!("{commit} with changes"),
        }
    }
}

pub struct RevisionTime<'a> {
    pub revision: &'a Revision,
    /// Of its first run.
    pub unix_millis: u64,
    /// Without a commit, only recordings of one batch are known to be of the same code.
    pub batch: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Code<'a> {
    Commit(&'a str),
    Batch(u64),
}

/// A rank for each, from 0, which is equal for the same code. `times` are in the order that they were recorded.
///
/// A commit whose own time is not known stands where it was first tested. Of one commit's revisions, the latest is the
/// one that was tested last, since an edit may have been discarded.
pub fn ranks(times: &[RevisionTime]) -> Vec<u32> {
    let code = |at: usize| match &*times[at].revision.commit {
        "" => Code::Batch(times[at].batch),
        commit => Code::Commit(commit),
    };
    let (mut commits, mut revisions) = (HashMap::new(), HashMap::new());
    for (at, &RevisionTime { revision, unix_millis, .. }) in times.iter().enumerate() {
        let own = (
            revision.commit_unix_millis.is_none(),
            revision.commit_unix_millis.unwrap_or(unix_millis),
            revision.depth,
            at,
        );
        commits.entry(code(at)).and_modify(|best| *best = own.min(*best)).or_insert(own);
        let last = revisions.entry((code(at), &revision.uncommitted)).or_insert((unix_millis, at));
        *last = (unix_millis, at).max(*last);
    }
    let key = |at: usize| {
        let ((_, time, depth, first), uncommitted) = (commits[&code(at)], &times[at].revision.uncommitted);
        (time, depth, first, revisions[&(code(at), uncommitted)])
    };
    let keys: Vec<_> = (0..times.len()).map(key).collect();
    let mut ranked = keys.clone();
    ranked.sort_unstable();
    ranked.dedup();
    keys.iter().map(|key| ranked.partition_point(|earlier| earlier < key) as u32).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_keep_their_order_whenever_they_are_tested() {
        let at = |commit: &str, uncommitted: &str, commit_unix_millis, depth| Revision {
            commit: commit.into(),
            uncommitted: uncommitted.into(),
            commit_unix_millis,
            depth,
            ..Revision::default()
        };
        let revisions = [
            at("c", "edited", Some(20), 2),
            at("c", "", Some(20), 2),
            at("b", "", None, 0),
            at("b", "", Some(20), 1),
            at("a", "", Some(10), 1),
            at("", "", None, 0),
            at("", "", None, 0),
        ];
        let times: Vec<_> = (100..)
            .zip(&revisions)
            .map(|(number, revision)| RevisionTime { revision, unix_millis: number, batch: number })
            .collect();
        assert_eq!(ranks(&times), [2, 3, 1, 1, 0, 4, 5]);
    }
}
