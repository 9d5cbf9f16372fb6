//! Finds why pytest's process ended or failed in the end of its output.

use crate::tail::few_last_lines;

const MOST_STACK_LINES: usize = 8;

pub fn of(output: &str) -> String {
    at_timeout(output).or_else(|| dumped_stack(output)).unwrap_or_else(|| after_tests(output))
}

/// pytest-timeout prints each thread's stack, innermost frame last, before it ends the process.
fn at_timeout(output: &str) -> Option<String> {
    let (_, stack) = output.rsplit_once(" Stack of MainThread ").filter(|_| output.contains("+ Timeout +"))?;
    let lines: Vec<&str> = stack.lines().skip(1).take_while(|line| line.starts_with("  ")).collect();
    let own = lines.rsplit(|line| line.contains("/_pytest/")).next()?;
    let frames = own.iter().rev().filter(|line| line.starts_with("  File ")).take(MOST_STACK_LINES);
    Some(["pytest-timeout ended it, at:"].iter().chain(frames).copied().collect::<Vec<_>>().join("\n"))
}

/// The test's own frames of the stack that `faulthandler` printed last.
fn dumped_stack(output: &str) -> Option<String> {
    let (_, dump) = output.rsplit_once("Current thread 0x").or_else(|| output.rsplit_once("Stack (most recent"))?;
    let frames = dump.lines().skip(1).take_while(|line| line.starts_with("  File ") && !line.contains("/_pytest/"));
    Some(frames.take(MOST_STACK_LINES).collect::<Vec<_>>().join("\n"))
}

/// After its last test, all but pytest's own headings is from whatever has failed the run.
fn after_tests(output: &str) -> String {
    let lines = output.rsplit_once("[100%]").map_or("", |(_, rest)| rest).lines();
    few_last_lines(&lines.filter(|line| !line.starts_with("==")).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_plugins_timeout_keeps_its_reason_and_the_tests_frames() {
        let output = "a.py +++ Timeout +++\n~~ Stack of MainThread (1) ~~\n  File \"/_pytest/python.py\"\n    call()\n  \
                      File \"a.py\", line 2\n    wait()\n  File \"b.py\", line 7\n    sleep(9)\n+++ Timeout +++";
        assert_eq!(super::of(output), "pytest-timeout ended it, at:\n  File \"b.py\", line 7\n  File \"a.py\", line 2");
    }
}
