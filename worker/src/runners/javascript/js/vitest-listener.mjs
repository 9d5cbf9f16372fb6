// Tells the driver how each test of the project's own command ends, and changes nothing.

import { fileURLToPath } from "node:url";

import { Tree, moduleName, reportOutcome, reportOutsideTests, reportTimes, send } from "./reporting.cjs";
import { asReported, isBefore3 } from "./vitest-2.mjs";

/**
 * @typedef {import("vitest/node").TestModule} Module
 * @typedef {import("vitest/node").TestSuite} Suite
 * @typedef {import("vitest/node").TestCase} Test
 * @typedef {{ name: string, own: Module | Suite | Test }} Node
 */

/** @param {Module} module */
const nameOf = (module) => moduleName(module.moduleId, module.project.name);

/**
 * The innermost block that has an error of its own.
 * @param {Module | Suite} block
 * @returns {Module | Suite | undefined}
 */
const failedBlock = (block) =>
  block.errors().length > 0 ? block : block.type === "suite" ? failedBlock(block.parent) : undefined;

export default class Listener {
  /** @type {Map<string, number>} */
  #starts = new Map();

  /** @param {import("vitest/node").Vitest} vitest */
  onInit(vitest) {
    const { config, projects } = vitest;
    if (isBefore3(vitest)) {
      this.#hearAsBefore3(vitest);
    }
    for (const project of process.env.FLAKESIFT_MEETING ? projects : []) {
      project.config.setupFiles.push(fileURLToPath(new URL("vitest-meeting.mjs", import.meta.url)));
    }
    if (Reflect.get(config, "fileParallelism") !== false && config.maxWorkers !== 1) {
      send("concurrency", { concurrency: "across_modules" });
    }
  }

  /** @param {import("vitest/node").Vitest} vitest */
  #hearAsBefore3({ state }) {
    /** @typedef {import("vitest").RunnerTestFile} File */
    const ended = new Set();
    const end = (/** @type {File} */ file) => {
      if (!ended.has(file.id)) {
        ended.add(file.id);
        this.onTestModuleEnd(asReported(file));
      }
    };
    const hear = (/** @type {[string]} */ [id]) => {
      const task = state.idMap.get(id);
      if (task && "filepath" in task && ["pass", "fail"].includes(task.result?.state ?? "")) {
        end(task);
      } else if (task?.file && !ended.has(task.file.id)) {
        this.onTestCaseResult(/** @type {any} */ ({ module: asReported({ ...task.file, tasks: [] }), options: task }));
      }
    };
    Object.assign(this, {
      onCollected: (/** @type {File[]} */ files) => {
        // It first tells of every file, without its tests.
        const collected = files.filter((file) => file.tasks.length > 0 && !ended.has(file.id));
        collected.forEach((file) => this.onTestModuleCollected(asReported(file)));
      },
      onTaskUpdate: (/** @type {[string][]} */ updates) => updates.forEach(hear),
      onFinished: (/** @type {File[]} */ files = [], /** @type {unknown[]} */ errors = []) => {
        files.forEach(end);
        this.onTestRunEnd([], errors);
      },
    });
  }

  /**
   * A worker reports in batches, and loses the last one when it dies. So only a file is said to be running.
   * @param {Module} module
   */
  onTestModuleCollected(module) {
    send("began", { id: nameOf(module) });
    this.#starts.set(nameOf(module), Date.now());
  }

  /** @param {Test} test */
  onTestCaseResult(test) {
    send("began", { id: nameOf(test.module) });
    if (test.options.concurrent || test.options.shuffle) {
      send("differs");
    }
  }

  /** @param {Module} module */
  onTestModuleEnd(module) {
    const name = nameOf(module);
    send("paused", { id: name });
    const inside = (/** @type {Node} */ { own }) =>
      own.type === "test" ? undefined : own.children.array().map((child) => ({ name: child.name, own: child }));
    const { tests } = new Tree(name, /** @type {Node} */ ({ name, own: module }), inside);
    const unexplained = new Set([module, ...module.children.allSuites()].filter((block) => block.errors().length > 0));
    const all = [...tests].map(([{ own }, { id }]) => ({ id, test: /** @type {Test} */ (own) }));
    const startOf = (/** @type {Test} */ test) => test.diagnostic()?.startTime ?? Number.MAX_VALUE;
    for (const { id, test } of all.sort((a, b) => startOf(a.test) - startOf(b.test))) {
      const [{ state, errors }, block] = [test.result(), failedBlock(test.parent)];
      if (state === "skipped" && block && !test.diagnostic() && test.options.mode !== "todo") {
        // Vitest calls the tests skipped when the set-up of their block has failed.
        unexplained.delete(block);
        reportOutcome(id, "failed", block.errors()[0]);
      } else if (state !== "pending") {
        if (state === "passed" && test.diagnostic()?.flaky) {
          reportOutcome(id, "failed", errors?.[0]);
        }
        reportOutcome(id, state, errors?.[0]);
      }
    }
    const timed = all.flatMap(({ id, test }) => {
      const times = test.diagnostic();
      return times ? { id, start: times.startTime, duration: times.duration } : [];
    });
    const start = Math.min(this.#starts.get(name) ?? Date.now(), timed[0]?.start ?? Date.now());
    reportTimes(name, { start, end: Date.now() }, timed);
    const event = tests.size > 0 ? "shared_failure" : "uncollected";
    unexplained.forEach((block) => reportOutsideTests(event, name, block.errors()[0]));
  }

  /**
   * @param {readonly Module[]} modules
   * @param {readonly unknown[]} errors
   */
  onTestRunEnd(modules, errors) {
    modules.forEach((module) => send("paused", { id: nameOf(module) }));
    errors.forEach((error) => reportOutsideTests("shared_failure", "Vitest", error));
  }
}
