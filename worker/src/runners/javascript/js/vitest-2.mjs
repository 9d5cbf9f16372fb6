// Gives what Vitest has before version 3 the form that it has from then on.

/**
 * @typedef {import("vitest/node").Vitest} Vitest
 * @typedef {import("vitest").RunnerTask} Task
 */

/** @type {Record<string, string>} */
const STATES = { pass: "passed", fail: "failed" };

/** @param {object} vitest */
export const isBefore3 = (vitest) => !("runTestSpecifications" in vitest);

/**
 * @param {any} vitest
 * @returns {Vitest}
 */
export function withPresentNames(vitest) {
  if (isBefore3(vitest)) {
    vitest.globTestSpecifications = vitest.globTestFiles;
    vitest.runTestSpecifications = async (/** @type {unknown[]} */ ...given) => {
      await vitest.runFiles(...given);
      return { unhandledErrors: vitest.state.getUnhandledErrors() };
    };
  }
  return vitest;
}

/**
 * A file, a block or a test, as a reporter gets it.
 * @param {Task} task
 * @param {any} [parent]
 * @returns {any}
 */
export function asReported(task, parent) {
  const { state = "", errors = [], startTime, duration = 0, retryCount = 0 } = task.result ?? {};
  const own = {
    name: task.name,
    type: parent ? ("tasks" in task ? "suite" : "test") : "module",
    moduleId: Reflect.get(task, "filepath"),
    project: { name: Reflect.get(task, "projectName") },
    options: task,
    parent,
    errors: () => errors,
    result: () => ({ state: STATES[state] ?? (state === "run" ? "pending" : "skipped"), errors }),
    diagnostic: () => (startTime && STATES[state] ? { startTime, duration, flaky: retryCount > 0 } : undefined),
    children: { array: () => children, allSuites: () => suites },
  };
  /** @type {any[]} */
  const children = "tasks" in task ? task.tasks.map((child) => asReported(child, own)) : [];
  /** @type {any[]} */
  const suites = children.flatMap((child) => (child.type === "suite" ? [child, ...child.children.allSuites()] : []));
  return own;
}
