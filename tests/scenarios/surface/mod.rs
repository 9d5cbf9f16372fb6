//! What users and their programs rely on, as recorded in `tests/surface`. `UPDATE_EXPECT=1` records it anew, and the
//! diff may then only add to what was released.

mod json;
mod rust;

use expect_test::expect_file;
pub use json::assert_shape;

use crate::history::bare;

#[track_caller]
fn assert_recorded(name: &str, actual: &str) {
    expect_file![format!("{}/tests/surface/{name}", env!("CARGO_MANIFEST_DIR"))].assert_eq(actual);
}

fn help(command: &[&str]) -> String {
    let output =
        bare().flakesift(command).arg("--help").env("COLUMNS", "200").env_remove("FLAKESIFT_TLS_CA").output().unwrap();
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Each as its words, from the script that completes them.
fn commands() -> Vec<Vec<String>> {
    let script = bare().ask(&["completions", "elvish"]).stdout;
    let paths = script.lines().filter_map(|line| line.trim().strip_prefix("&'flakesift;")?.strip_suffix("'= {"));
    paths.filter(|path| !path.contains("help")).map(|path| path.split(';').map(Into::into).collect()).collect()
}

#[test]
fn the_first_page_of_help_fits_a_screen_leads_with_run_and_names_every_command() {
    let page = help(&[]);
    assert!(page.lines().count() < 24 && page.lines().all(|line| line.len() <= 80), "{page}");
    let words: Vec<&str> =
        page.split_once("\nFind").unwrap().1.split([' ', ',', '\n']).filter(|word| !word.is_empty()).collect();
    assert_eq!(words[0], "run");
    for command in commands() {
        assert!(words.contains(&&*command[0]), "{command:?}");
    }
}

#[test]
fn the_commands_and_flags_are_as_recorded() {
    let mut pages = help(&[]);
    for command in commands() {
        let words: Vec<&str> = command.iter().map(String::as_str).collect();
        pages += &format!("\n==== flakesift {}\n{}", words.join(" "), help(&words));
    }
    assert_recorded("help.txt", &pages.lines().map(|line| line.trim_end().to_owned() + "\n").collect::<String>());
}

#[test]
fn the_docs_name_only_commands_and_flags_that_exist() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        std::fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path()).chain([root.join("README.md")]);
    let text: String = pages.filter_map(|page| std::fs::read_to_string(page).ok()).collect();
    let (commands, mut checked) = (commands(), 0);
    let in_blocks = text.split("```sh").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines());
    let in_blocks = in_blocks.chain(text.lines().filter_map(|line| line.strip_prefix("$ ")));
    for line in in_blocks
        .chain(text.split('`'))
        .filter_map(|line| line.strip_prefix("flakesift "))
        .filter(|line| !line.contains('\n'))
    {
        let words = shlex::split(line).unwrap();
        let words: Vec<&str> = words.iter().map(String::as_str).take_while(|word| *word != "--").collect();
        let is_its = |command: &&Vec<String>| command.iter().eq(words.iter().take(command.len()));
        let command = commands.iter().rfind(is_its).unwrap_or_else(|| panic!("no command for {line:?}"));
        let page = help(&words[..command.len()]);
        let is_unknown = |word: &&&str| word.starts_with("--") && !page.split([' ', '\n']).any(|known| known == **word);
        assert_eq!(words.iter().find(is_unknown), None, "{line}");
        checked += 1;
    }
    assert!(checked > 30, "{checked}");
}

#[test]
fn the_settings_are_as_recorded_and_the_reference_has_each() {
    let refusal = bare().file("flakesift.toml", "unheard-of = 1").ask(&["run"]).stderr;
    let keys: Vec<&str> = refusal.split_once("expected one of ").unwrap().1.split('`').skip(1).step_by(2).collect();
    assert_recorded("settings.txt", &(keys.join("\n") + "\n"));
    let reference = include_str!("../../../docs/reference.md");
    assert_eq!(keys.iter().find(|key| !reference.contains(&format!("`{key}`"))), None);
}
