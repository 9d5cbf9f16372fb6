//! Finds the file that has a test, from its id and the names of the project's files.

use std::collections::HashMap;

/// Whether the file may hold a test whose id does not name it.
pub fn may_hold_tests(file: &str) -> bool {
    let is_named_so = || ["test", "Test", "Spec", "IT."].iter().any(|word| file.contains(word));
    match file.rsplit_once('.').map_or("", |(_, ending)| ending) {
        "rs" => true,
        "py" | "java" | "kt" | "groovy" | "scala" => is_named_so(),
        _ => false,
    }
}

/// Paths from the project's folder, by their names without an ending.
#[derive(Default)]
pub struct TestFiles(HashMap<String, Vec<String>>);

fn without_ending(file: &str) -> &str {
    file.rsplit_once('.').map_or(file, |(start, _)| start)
}

fn stem(file: &str) -> &str {
    without_ending(file.rsplit('/').next().unwrap_or(file))
}

impl FromIterator<String> for TestFiles {
    fn from_iter<I: IntoIterator<Item = String>>(files: I) -> Self {
        let mut by_stem = HashMap::<_, Vec<_>>::new();
        files.into_iter().for_each(|file| by_stem.entry(stem(&file).to_owned()).or_default().push(file));
        Self(by_stem)
    }
}

impl TestFiles {
    /// `id` is a runner's, or a report's dotted name.
    pub fn file_of(&self, id: &str) -> Option<String> {
        let (place, title) = id.split_once("::").filter(|(place, _)| !place.contains('#')).unwrap_or(("", id));
        let place = place.strip_suffix(']').and_then(|named| named.rsplit_once('[')).map_or(place, |(path, _)| path);
        if place.ends_with(".rs") {
            return Some(self.innermost_module(place, title));
        }
        let is_file = place.rsplit('/').next().is_some_and(|name| name.contains('.'));
        self.declaring(place, title).or_else(|| is_file.then(|| place.trim_start_matches("./").to_owned()))
    }

    fn innermost_module(&self, root: &str, title: &str) -> String {
        let has = |file: &String| self.0.get(stem(file)).is_some_and(|all| all.contains(file));
        let (mut file, mut folder) = (root.to_owned(), root[..root.rfind('/').map_or(0, |at| at + 1)].to_owned());
        for module in title.rsplit_once("::").into_iter().flat_map(|(path, _)| path.split("::")) {
            folder += module.trim_start_matches("r#");
            file = [format!("{folder}.rs"), format!("{folder}/mod.rs")].into_iter().find(has).unwrap_or(file);
            folder.push('/');
        }
        file
    }

    /// The file of a class or a module with a dotted name. Kotlin needs no folders for a package.
    fn declaring(&self, module: &str, title: &str) -> Option<String> {
        let dotted = title.split(['#', '$', '[', '(']).next()?.rsplit('/').next()?;
        let (words, folder) = (Vec::from_iter(dotted.split('.')), format!("{module}/"));
        (1..=words.len()).rev().find_map(|length| {
            let namesakes = self.0.get(words[length - 1])?.iter();
            let namesakes = Vec::from_iter(namesakes.filter(|file| module.is_empty() || file.starts_with(&folder)));
            let path = format!("/{}", words[..length].join("/"));
            let exact = namesakes.iter().filter(|file| format!("/{}", without_ending(file)).ends_with(&path));
            let only = namesakes.first().filter(|file| namesakes.len() == 1 && file.ends_with(".kt"));
            exact.min_by_key(|file| file.len()).or(only).map(|&file| file.clone())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runners_id_leads_to_its_file() {
        let cases = [
            ("tests/test_a.py::TestA::test_p[a::b.c]", "tests/test_a.py"),
            ("tests.test_a.TestA.test_p[a.b]", "tests/test_a.py"),
            ("cart/cart_test.go::TestNew", "cart/cart_test.go"),
            ("e2e/a.spec.js[one]::cart::adds", "e2e/a.spec.js"),
            ("src/lib.rs::tests::cart", "src/lib.rs"),
            ("src/lib.rs[shop]::cart::r#type::tests::a", "src/cart/type/mod.rs"),
            ("shop-2.1::acme.CartTest$Empty#named[a::b]", "shop-2.1/src/test/java/acme/CartTest.java"),
            ("acme.CartTest#total", "src/test/java/acme/CartTest.java"),
            ("acme.All/acme.PayTest#total", "src/test/kotlin/PayTest.kt"),
        ];
        let files: TestFiles =
            cases.iter().map(|(_, file)| file.to_string()).filter(|own| may_hold_tests(own)).collect();
        for (id, file) in cases {
            assert_eq!(files.file_of(id).as_deref(), Some(file), "{id}");
        }
        assert_eq!(files.file_of("other.CartTest#total"), None);
    }
}
