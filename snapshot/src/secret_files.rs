//! Tells the files that look as if they hold keys or passwords.

use std::{fs::File, io::Read, path::Path};

use wildmatch::WildMatch;

const NAMES: [&str; 24] = [
    "*.env",
    "*.jks",
    "*.kdbx",
    "*.key",
    "*.keystore",
    "*.p12",
    "*.pfx",
    "*.ppk",
    "*.tfstate*",
    "*.tfvars",
    "*credentials",
    "*kubeconfig",
    ".dev.vars",
    ".env.*",
    ".env-*",
    ".env_*",
    ".envrc",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".secret*",
    ".vault*",
];
const FOLDERS: [&str; 5] = [".aws", ".gnupg", ".kube", ".secrets", ".ssh"];
/// A file of settings is a secret if one of these is a word of its name.
const WORDS: [&str; 7] = ["credential", "credentials", "password", "passwords", "secret", "secrets", "token"];
/// Source code is left alone whatever it holds, since the tests cannot do without it.
const SETTINGS: [&str; 12] =
    ["", "asc", "cfg", "conf", "ini", "json", "pem", "properties", "toml", "txt", "yaml", "yml"];
const EXAMPLES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];
const SEARCHED_BYTES: u64 = 32 << 10;

/// `path` is from the `project`'s folder.
pub fn looks_secret(project: &Path, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let has_word = |words: &[&str]| name.split(['.', '-', '_']).any(|word| words.contains(&word));
    let is_settings = SETTINGS.iter().any(|ending| path.extension().unwrap_or_default().eq_ignore_ascii_case(ending));
    let is_named =
        NAMES.iter().any(|pattern| WildMatch::new(pattern).matches(&name)) || (is_settings && has_word(&WORDS));
    (is_named && !has_word(&EXAMPLES))
        || path.iter().any(|part| FOLDERS.iter().any(|folder| part == *folder))
        || (is_settings && has_private_key(&project.join(path)))
}

fn has_private_key(file: &Path) -> bool {
    let mut start = Vec::new();
    File::open(file).and_then(|file| file.take(SEARCHED_BYTES).read_to_end(&mut start)).ok();
    let text = String::from_utf8_lossy(&start);
    ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"].iter().any(|mark| text.contains(mark))
}
