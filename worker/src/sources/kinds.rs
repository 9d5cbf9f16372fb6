//! Tells by its name what part a file plays.

use std::path::Path;

const SOURCES: [&str; 41] = [
    "bash", "c", "cc", "cjs", "clj", "cpp", "cs", "cts", "dart", "erl", "ex", "exs", "feature", "go", "gradle",
    "groovy", "h", "hpp", "hs", "java", "js", "jsx", "kt", "kts", "lua", "mjs", "mts", "php", "pl", "pm", "py", "pyx",
    "rb", "rs", "scala", "sh", "svelte", "swift", "ts", "tsx", "vue",
];
const BINARIES: [&str; 7] = ["class", "dll", "dylib", "jar", "node", "pyd", "so"];
const SETTINGS: [&str; 5] = ["cfg", "env", "ini", "properties", "toml"];
const REPORTS: [&str; 3] = ["coverage", "junit", "report"];
const LOGS: [&str; 3] = ["log", "out", "pid"];
const INSTALLED: [&str; 7] =
    [".flakesift", ".nox", ".tox", "__pycache__", "dist-packages", "node_modules", "site-packages"];
const MARKS_OF_PACKAGES: [&str; 2] = ["pyvenv.cfg", "conda-meta"];

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending))
}

fn name(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

/// Editors put their lock files beside the code, with the same ending.
pub fn is_source(path: &Path) -> bool {
    has_ending(path, &SOURCES) && !name(path).starts_with(b".#")
}

pub fn is_code(path: &Path) -> bool {
    is_source(path) || has_ending(path, &BINARIES)
}

pub fn is_code_or_settings(path: &Path) -> bool {
    is_code(path) || has_ending(path, &SETTINGS) || name(path).starts_with(b".env")
}

/// Whether tools leave such a file as the user works, unless git tracks it. `path` is from the project's folder.
pub fn is_incidental(path: &Path) -> bool {
    let is_hidden = path.iter().any(|part| part.as_encoded_bytes().starts_with(b"."));
    let is_report = path.iter().count() == 1 && REPORTS.iter().any(|word| path.to_string_lossy().contains(word));
    !is_code_or_settings(path) && (is_hidden || is_report || has_ending(path, &LOGS) || name(path).ends_with(b"~"))
}

pub fn has_packages(folder: &Path) -> bool {
    let is_named = INSTALLED.iter().any(|installed| name(folder) == installed.as_bytes());
    is_named || MARKS_OF_PACKAGES.iter().any(|mark| folder.join(mark).exists())
}

/// Whether nothing in it is the project's own.
pub fn is_foreign(folder: &Path) -> bool {
    name(folder) == b".git" || has_packages(folder) || folder.join("CACHEDIR.TAG").exists()
}
