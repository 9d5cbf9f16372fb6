//! What a CI service says of its run, in the variables that it sets.

fn first_of(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// A commit is checked out by its hash there, so git knows no branch.
pub fn branch() -> Option<String> {
    first_of(&[
        "GITHUB_HEAD_REF",
        "GITHUB_REF_NAME",
        "CI_COMMIT_REF_NAME",
        "BUILDKITE_BRANCH",
        "CIRCLE_BRANCH",
        "BRANCH_NAME",
    ])
}

/// A shallow checkout does not know it. GitHub has it only in the event that started the run.
pub fn main_branch() -> Option<String> {
    first_of(&["CI_DEFAULT_BRANCH", "BUILDKITE_PIPELINE_DEFAULT_BRANCH"]).or_else(|| {
        let event = std::fs::read(first_of(&["GITHUB_EVENT_PATH"])?).ok()?;
        let event: serde_json::Value = serde_json::from_slice(&event).ok()?;
        event["repository"]["default_branch"].as_str().map(str::to_owned)
    })
}

pub fn is_pull_request() -> bool {
    let targets = ["CHANGE_TARGET", "BUILDKITE_PULL_REQUEST_BASE_BRANCH", "SYSTEM_PULLREQUEST_TARGETBRANCH"];
    base().or_else(|| first_of(&targets)).is_some()
}

/// For a step that has no checkout.
pub fn commit() -> Option<String> {
    first_of(&["GITHUB_SHA", "CI_COMMIT_SHA", "CIRCLE_SHA1"])
}

/// The branch or the commit that a pull request is for. GitLab's merged results have their target's latest commit in them.
pub fn base() -> Option<String> {
    first_of(&["GITHUB_BASE_REF"])
        .map(|branch| format!("origin/{branch}"))
        .or_else(|| first_of(&["CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA"]))
}
