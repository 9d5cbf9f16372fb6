//! Runs the project's own `test` script, or just a pair of its tests in the tool's own workers.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Node, Tool};
use crate::{
    driver::{DriverFiles, Ended, Listener, NativeRun, OwnCommand},
    runners::{
        naming::{file_of, without_serial},
        node::{self, NativeNode},
    },
};

impl Node {
    fn injected_option(&self, name: &str, file: &str) -> String {
        format!("--{name}={}", self.injected.join(file).display())
    }

    /// The arguments that a user would not type.
    fn listening(&self, run: &NativeRun) -> Vec<String> {
        let mut words = match self.tool {
            Tool::Jest => vec![
                "--watchman=false".into(),
                "--reporters=default".into(),
                self.injected_option("reporters", "jest-listener.cjs"),
                format!("--cacheDirectory={}", self.cache.display()),
            ],
            Tool::Vitest => {
                vec!["--run".into(), "--reporter=dot".into(), self.injected_option("reporter", "vitest-listener.mjs")]
            }
        };
        let is_timed = run.delays().is_some();
        if self.tool == Tool::Jest {
            let is_alone = run.pairing().is_some() && run.tests.len() == 1;
            let is_reordered = is_timed || is_alone || run.shuffle_seed().is_some();
            words.extend(is_reordered.then(|| self.injected_option("testSequencer", "jest-shuffler.cjs")));
            words.extend(is_timed.then(|| self.injected_option("testRunner", "jest-meeting.cjs")));
        } else if let Some(seed) = run.shuffle_seed() {
            words.extend(["--sequence.shuffle.files".into(), format!("--sequence.seed={seed}")]);
        }
        words
    }

    /// A part of the suite cannot meet a threshold of coverage.
    fn no_coverage(&self) -> String {
        if self.tool == Tool::Jest { "--coverage=false" } else { "--coverage.enabled=false" }.into()
    }

    fn run_pair(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        let mut arguments =
            self.only(&run.tests.iter().map(|id| without_serial(id)).collect::<Vec<_>>()).unwrap_or_default();
        arguments.extend(["--maxWorkers=2".into(), self.no_coverage()]);
        // Jest runs files in turn once it knows them to be quick.
        arguments.extend((self.tool == Tool::Jest && run.delays().is_none()).then(|| "--no-cache".into()));
        let (project, mut variables) = (std::env::current_dir()?, self.variables.clone());
        let meeting = run.meeting(driver_files, |id| project.join(file_of(id)).display().to_string())?;
        variables.extend(meeting.map(|(name, folder)| (name.into(), folder.to_string_lossy().into())));
        let subject = run.tests.last().map(|id| project.join(file_of(id)).display().to_string());
        variables.extend(subject.map(|path| ("FLAKESIFT_SUBJECT".into(), path)));
        let program = self.package.join(if self.tool == Tool::Jest { "bin/jest.js" } else { "vitest.mjs" });
        let [node, program] = [&self.node, &program].map(|path| vec![path.display().to_string()]);
        let (tool, is_wrapped, injected) = (self.tool.name(), self.is_wrapped, &*self.injected);
        let (start, typed_start) = match is_wrapped {
            true => (&self.own_command, None),
            false => {
                (&[node, self.node_options.clone(), program].concat(), Some(format!("{} {tool}", self.typed_start)))
            }
        };
        let listening = self.listening(run);
        let native = NativeNode { tool, is_wrapped, start, typed_start, variables, injected, arguments, listening };
        node::run_natively(native, run, driver_files, listener)
    }
}

impl OwnCommand for Node {
    fn run_natively(&self, run: &NativeRun, driver_files: &DriverFiles, listener: &mut Listener) -> Result<Ended> {
        if run.pairing().is_some() {
            return self.run_pair(run, driver_files, listener);
        }
        let mut listening = self.listening(run);
        listening.extend((!run.is_whole && run.chosen().is_none()).then(|| self.no_coverage()));
        let as_filter = |id| {
            if self.tool == Tool::Jest { node::escaped(file_of(id)).replace(r"\.", ".") } else { file_of(id).into() }
        };
        let native = NativeNode {
            tool: self.tool.name(),
            is_wrapped: self.is_wrapped,
            start: &self.own_command,
            typed_start: None,
            variables: BTreeMap::from_iter(
                run.shuffle_seed().map(|seed| ("FLAKESIFT_SHUFFLE".into(), seed.to_string())),
            ),
            injected: &self.injected,
            arguments: [run.parts(as_filter), self.given.clone()].concat(),
            listening,
        };
        node::run_natively(native, run, driver_files, listener)
    }

    fn keeping_apart(&self) -> &'static str {
        "Or put both in one file, and mark neither as concurrent."
    }
}
