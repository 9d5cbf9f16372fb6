//! `flakesift init`.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use flakesift_coordinator::store::Store;
use flakesift_proto::v1::Execution;

use crate::{
    exit::Exit,
    flags::{
        provenance::ProjectFlag,
        settings::{DEFAULT_STORE, FILE_NAME, Settings},
    },
    git::Repository,
    output::{self, text::clean},
    owners::is_on_gitlab,
};

/// The recipes are whole workflows for a Python project. Other projects get their own lines in the place of these.
const SET_UP: &str = "python3 -m venv .venv && .venv/bin/pip install pytest --editable .";
const TEST: &str = ".venv/bin/python -m pytest";
const FOLDER: &str = "PROJECT_FOLDER: \".\"";
const BRANCH: &str = "branches: [main]";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Service {
    Github,
    Gitlab,
}

#[derive(Args)]
pub struct Arguments {
    /// The project's folder
    #[arg(default_value = ".")]
    dir: PathBuf,

    /// The service to write a workflow for [default: GitLab if the repository looks to be there, and else GitHub]
    #[arg(long, value_name = "SERVICE")]
    ci: Option<Service>,

    /// The test framework [default: detected]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::PossibleValuesParser::new(flakesift_worker::runner_names()))]
    runner: Option<String>,

    /// Your test command [default: the usual one of the framework]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

fn set_up_python(project: &Path) -> String {
    let has = |file: &&str| project.join(file).exists();
    if has(&"uv.lock") {
        return "pipx run uv sync --all-extras".into();
    }
    let lists = [
        "requirements.txt",
        "requirements-dev.txt",
        "requirements-test.txt",
        "test-requirements.txt",
        "requirements/test.txt",
    ];
    let mut line = SET_UP.trim_end_matches(" --editable .").to_owned();
    line.extend(lists.into_iter().filter(has).map(|file| format!(" -r {file}")));
    let manifest: toml::Table =
        fs::read_to_string(project.join("pyproject.toml")).unwrap_or_default().parse().unwrap_or_default();
    let named = |table: Option<&toml::Value>| {
        ["test", "tests", "testing", "dev"].into_iter().find(|name| table.is_some_and(|own| own.get(name).is_some()))
    };
    if has(&"setup.py") || ["project", "build-system"].iter().any(|table| manifest.contains_key(*table)) {
        let extra = named(manifest.get("project").and_then(|own| own.get("optional-dependencies")));
        line += &extra.map_or(" --editable .".into(), |name| format!(" --editable '.[{name}]'"));
    }
    let group = named(manifest.get("dependency-groups"));
    line + &group
        .map(|name| format!(" && .venv/bin/pip install --upgrade pip && .venv/bin/pip install --group {name}"))
        .unwrap_or_default()
}

/// The lines that set a project up and test it, as such projects usually have them.
fn usual_commands(runner: &str, project: &Path) -> Option<(String, &'static str)> {
    let has = |file: &str| project.ancestors().take(4).any(|folder| folder.join(file).exists());
    let (set_up, test) = match runner {
        "pytest" => return Some((set_up_python(project), TEST)),
        "go" => ("go mod download", "go test ./..."),
        "cargo" => ("cargo fetch", "cargo test --workspace"),
        "junit" if project.join("mvnw").exists() => ("./mvnw --version", "./mvnw --batch-mode verify"),
        "junit" if project.join("pom.xml").exists() => ("mvn --version", "mvn --batch-mode verify"),
        "junit" if project.join("gradlew").exists() => ("./gradlew --version", "./gradlew test"),
        "junit" => ("gradle --version", "gradle test"),
        "playwright" => ("npm ci && npx playwright install --with-deps", "npx playwright test"),
        "command" => return None,
        _ if has("pnpm-lock.yaml") => ("corepack enable && pnpm install --frozen-lockfile", "pnpm test"),
        _ if has("yarn.lock") => ("corepack enable && yarn install", "yarn test"),
        _ if has("package-lock.json") => ("npm ci", "npm test"),
        _ => ("npm install", "npm test"),
    };
    Some((set_up.into(), test))
}

/// It never replaces a file, and says what it did.
fn create(path: &Path, top: &Path, text: &str) -> Result<String> {
    let shown = clean(&path.strip_prefix(top).unwrap_or(path).display().to_string());
    if path.exists() {
        return Ok(format!("Kept {shown}, which exists. Remove it to get a new one.\n"));
    }
    let written =
        fs::create_dir_all(path.with_file_name("")).and_then(|()| File::create_new(path)?.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(format!("Wrote {shown}\n"))
}

pub fn init(Arguments { dir, ci, runner, command }: Arguments) -> Result<Exit> {
    let project = dir.canonicalize().with_context(|| format!("cannot open the project folder {}", dir.display()))?;
    let (repository, settings) = (Repository::of(&project)?, Settings::of_project(&project)?);
    let runner = runner.or(settings.runner.clone()).unwrap_or_default();
    let runner = flakesift_worker::runner_of(&project, &Execution { runner, ..Execution::default() })?;
    let (set_up, usual) = usual_commands(runner, &project)
        .context("`flakesift test` cannot hear that runner. Use `flakesift triage` on its reports")?;
    let given = Some(shlex::try_join(command.iter().map(String::as_str))?).filter(|line| !line.is_empty());
    anyhow::ensure!(
        !given.iter().any(|line| line.contains('\n')),
        "the command has several lines. Put them in a script"
    );
    let test = given.as_deref().unwrap_or(usual);

    let known = Store::open(&project.join(DEFAULT_STORE)).and_then(|store| store.projects()).unwrap_or_default();
    let name = ProjectFlag::default().resolve(None, &project, Some(&repository), &known).project;
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let mut file = format!("# Every clone and fork adds to one history by this name.\nproject = {}\n", quoted(&name));
    file += &format!("runner = {}\n", quoted(runner));
    file.extend(given.iter().map(|line| format!("native-command = {}\n", quoted(line))));

    let (top, folder) = (&repository.top, repository.prefix.trim_end_matches('/'));
    let is_gitlab = is_on_gitlab(top) || repository.origin().is_some_and(|(url, _)| url.contains("gitlab"));
    let (recipe, place, next) = match ci.unwrap_or(if is_gitlab { Service::Gitlab } else { Service::Github }) {
        Service::Github => (
            include_str!("../../deploy/ci/github.yml"),
            ".github/workflows/flakesift.yml",
            "Set the repository's variables FLAKESIFT_GIT and FLAKESIFT_REV to flakesift's git URL and a commit of it.",
        ),
        Service::Gitlab => (
            include_str!("../../deploy/ci/gitlab.yml"),
            ".gitlab/flakesift.yml",
            "Set the variable FLAKESIFT_IMAGE to an image with flakesift, git and your toolchain, and add a nightly schedule.",
        ),
    };
    let main = repository.main_branch().or(Some(repository.branch("HEAD")).filter(|own| !own.is_empty()));
    let recipe = recipe
        .replace(FOLDER, &format!("PROJECT_FOLDER: {:?}", if folder.is_empty() { "." } else { folder }))
        .replace(BRANCH, &format!("branches: [{:?}]", main.as_deref().unwrap_or("main")))
        .replace(SET_UP, &set_up)
        .replace(TEST, test);
    let mut text = create(&project.join(FILE_NAME), top, &file)? + &create(&top.join(place), top, &recipe)?;
    if place.starts_with(".gitlab") {
        let (main, line) = (top.join(".gitlab-ci.yml"), format!("include: {place}"));
        text += &if main.exists() {
            format!("Add this to .gitlab-ci.yml: {line}\n")
        } else {
            create(&main, top, &(line + "\n"))?
        };
    }
    text += &format!(
        "\nThe workflow sets the project up and tests it with these lines. Change them there if they are wrong:\n  {set_up}\n  flakesift test -- {}\n",
        clean(test)
    );
    text += &format!("\n{next}\nTo send findings to their owners, also set the secret FLAKESIFT_WEBHOOK.\n");
    output::print(&text).map(|()| Exit::Success)
}
