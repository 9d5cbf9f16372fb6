//! Which tool wrote a report, what it calls a test, and which of its cases are no tests.

use super::document::{Case, Suite};
use crate::Outcome;

const SCRIPT_ENDINGS: [&str; 8] = [".js", ".ts", ".jsx", ".tsx", ".mjs", ".mts", ".cjs", ".cts"];
/// What stands for a test's name when a build, a package or a class has failed.
const STAND_INS: [&str; 7] = [
    "[build failed]",
    "[setup failed]",
    "[no test files]",
    "initializationError",
    "executionError",
    "classMethod",
    "Test suite failed to run",
];

/// Only the tools whose habits change what a case means.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Producer {
    #[default]
    Other,
    Pytest,
    Go,
    Nextest,
    TestNg,
    Playwright,
    Vitest,
    JestOrMocha,
}

impl Producer {
    pub fn of_root(name: &str, has_id: bool) -> Option<Self> {
        Some(match name {
            "pytest tests" | "pytest" => Self::Pytest,
            "nextest-run" => Self::Nextest,
            "vitest tests" => Self::Vitest,
            "jest tests" | "Mocha Tests" => Self::JestOrMocha,
            _ if has_id => Self::Playwright,
            _ => return None,
        })
    }

    pub fn of_suite(self, name: &str) -> Self {
        match self {
            Self::Playwright if !is_script(name) => Self::Other,
            Self::Other => Self::of_root(name, false).unwrap_or(self),
            _ => self,
        }
    }

    /// Whether two of its tests can have one name. None of these reports a retry by repeating a case.
    pub fn has_namesakes(self) -> bool {
        matches!(self, Self::TestNg | Self::Playwright | Self::Vitest | Self::JestOrMocha)
    }
}

fn is_script(name: &str) -> bool {
    SCRIPT_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

impl Suite {
    /// Playwright puts its project, such as a browser, where others put the machine.
    pub fn machine(&self) -> &str {
        if self.producer == Producer::Playwright { "" } else { &self.host }
    }

    /// The same for each of nextest's stress iterations.
    pub fn own_name(&self) -> &str {
        self.name.rsplit_once("@stress-").map_or(&self.name, |(name, _)| name)
    }
}

impl Case {
    pub fn id(&self, suite: &Suite) -> String {
        let name = if self.name.is_empty() { "(unnamed)" } else { self.method().unwrap_or(&self.name) };
        let class = [&*self.class, &self.file, suite.own_name()].into_iter().find(|class| !class.is_empty());
        let Some(class) = class else { return name.to_owned() };
        if self.name.is_empty() && !self.class.is_empty() {
            return class.to_owned();
        }
        // Some put the title, or a part of it, in both.
        let is_inside = name.strip_prefix(class).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
            || name.strip_suffix(class).is_some_and(|rest| rest.ends_with(' '));
        match suite.producer {
            Producer::Playwright if !suite.host.is_empty() => format!("{class}[{}]::{name}", suite.host),
            Producer::Go => [class, ".", name].concat(),
            _ if is_script(class) => [class, "::", name].concat(),
            _ if is_inside => name.to_owned(),
            Producer::Nextest => [class, "::", name].concat(),
            _ if memchr::memchr3(b' ', b'/', b':', class.as_bytes()).is_some() => [class, "::", name].concat(),
            _ => [class, ".", name].concat(),
        }
    }

    /// The test of an invocation such as `total(String)[2]`, which is how Surefire names those of JUnit 5.
    pub fn method(&self) -> Option<&str> {
        let (method, rest) = self.name.contains('[').then(|| self.name.split_once(['(', '{']))??;
        let index = rest.split_once([')', '}'])?.1.strip_prefix('[')?.split_once(']')?.0;
        let is_identifier = method.chars().all(|letter| letter.is_alphanumeric() || "_$".contains(letter));
        (is_identifier && !method.is_empty() && index.parse::<u32>().is_ok()).then_some(method)
    }

    /// go-junit-report names itself only if it is asked to.
    pub fn is_of_go(&self, suite: &Suite) -> bool {
        let is_named_so = ["Test", "Example", "Fuzz", "Benchmark"].iter().any(|start| self.name.starts_with(start));
        is_named_so && self.class == suite.name && suite.is_numbered && !self.name.contains([' ', '('])
    }

    /// Gradle names an invocation without its method, as in `[2] "a"`.
    pub fn lacks_own_name(&self) -> bool {
        self.name.is_empty() || self.name.strip_prefix('[').is_some_and(|rest| rest.starts_with(char::is_numeric))
    }

    pub fn has_failed(&self) -> bool {
        self.attempts.last().is_some_and(Outcome::is_failure)
    }

    pub fn is_test(&self, suite: &Suite) -> bool {
        let (class, name) = (&*self.class, &*self.name);
        let stands_for_its_file = name == class && class == suite.name && !name.is_empty() && self.status.is_empty();
        let is_hook = || ["\"before all\" hook", "\"after all\" hook"].iter().any(|hook| name.contains(hook));
        let is_never_a_test = class.starts_with("@setup-script:")
            || STAND_INS.iter().any(|&stand_in| name == stand_in || class == stand_in)
            || (suite.producer == Producer::Pytest && self.label.starts_with("collection "));
        let is_shared_failure = || {
            stands_for_its_file
                || is_hook()
                || name.starts_with("Test execution failure:")
                || (name.is_empty() && !class.is_empty())
                || (name == "TestMain" && suite.producer == Producer::Go)
                || (suite.producer == Producer::Go && self.label == "Runtime error")
                || (class, name) == ("pytest", "internal")
                || class.ends_with("loader._FailedTest")
        };
        !(is_never_a_test || (self.has_failed() && is_shared_failure()))
    }

    /// CTest skips a test whose program was not built, and fails the run for it.
    pub fn lacks_its_program(&self) -> bool {
        self.label == "Unable to find executable"
    }
}
