// Vitest's own runner, which also orders a file's tests and reports on them.

import * as vitest from "vitest";
import { beginTest, endTest, repeats, seedGenerator, watch } from "./conditions.cjs";
import { inspect } from "./inspecting.cjs";
import { Tree, isWatching, moduleName, reportOutsideTests, send } from "./reporting.cjs";

/**
 * @typedef {import("vitest").RunnerTask} Task
 * @typedef {import("vitest").RunnerTestSuite} Suite
 * @typedef {import("vitest").RunnerTestCase} Test
 */

// It moved in 4.1.
const Base = vitest.TestRunner ?? (await import("vitest/runners")).VitestTestRunner;

/**
 * As Vitest's -t sees it.
 * @param {Task | undefined} task
 * @returns {string[]}
 */
const titles = (task) => (task && task !== task.file ? [...titles(task.suite), task.name] : []);

/** @param {Task} task */
function runPlainly(task) {
  Object.assign(task, { retry: 0, repeats, concurrent: false, shuffle: false });
  if (task.type === "suite") {
    task.tasks.forEach(runPlainly);
  }
}

export default class Runner extends Base {
  /** @type {InstanceType<typeof Tree<Task>> | undefined} */
  #tree;
  /**
   * No hook tells of a test that skips itself, so it ends when something else begins.
   * @type {Test | undefined}
   */
  #running;

  onBeforeCollect() {
    send("loading");
    seedGenerator(Math);
    watch(globalThis);
    inspect({ owner: "vi", global: globalThis, mocker: vitest.vi, useRealTimers: vitest.vi.useRealTimers });
  }

  /** @param {Suite} suite */
  async onBeforeRunSuite(suite) {
    this.#settle();
    if (suite === suite.file) {
      this.#prepare(suite.file);
    }
    await super.onBeforeRunSuite(suite);
    if (suite.mode === "skip" || suite.mode === "todo") {
      this.#tree?.left(suite).forEach((test) => this.#tree?.finished(test, "skipped"));
    } else if (suite.result?.state === "fail") {
      this.#failInside(suite);
    } else {
      this.#tree?.started(suite);
    }
  }

  /** @param {import("vitest").RunnerTestFile} file */
  #prepare(file) {
    const module = moduleName(file.filepath, file.projectName);
    const [error] = file.result?.errors ?? [];
    if (error) {
      reportOutsideTests("uncollected", module, error);
      file.tasks.length = 0;
    }
    const top = /** @type {Task} */ (file);
    this.#tree = new Tree(module, top, (task) => (task.type === "suite" ? task.tasks : undefined));
    const pattern = this.config.testNamePattern;
    this.#tree.prepare((test) => !pattern || pattern.test(titles(test).join(process.env.FLAKESIFT_JOINER)));
    if (!isWatching) {
      runPlainly(file);
    }
    // Its hooks would otherwise run for nothing.
    file.mode = file.tasks.length === 0 ? "skip" : file.mode;
  }

  /** @param {Test} test */
  async onBeforeRunTask(test) {
    this.#settle();
    this.#tree?.started(test);
    this.#running = test;
    await super.onBeforeRunTask(test);
    beginTest();
    if (test.mode === "skip" || test.mode === "todo") {
      this.#settle();
    }
  }

  /** @param {Test} test */
  async onAfterRunTask(test) {
    await super.onAfterRunTask(test);
    this.#settle();
  }

  /** @param {Suite} suite */
  async onAfterRunSuite(suite) {
    this.#settle();
    this.#failInside(suite);
    await super.onAfterRunSuite(suite);
  }

  /**
   * Vitest calls the tests skipped when the set-up of their block has failed.
   * @param {Suite} suite
   */
  #failInside(suite) {
    const [tree, error] = [this.#tree, suite.result?.errors?.[0]];
    if (tree && error && tree.tests.size > 0) {
      const left = tree.left(suite);
      left.forEach((test) => tree.finished(test, test.mode === "todo" ? "skipped" : "failed", error));
      if (left.length === 0) {
        reportOutsideTests("shared_failure", tree.module, error);
      }
    }
  }

  #settle() {
    const test = this.#running;
    this.#running = undefined;
    const activity = endTest();
    if (test) {
      if (activity) {
        send("activity", activity);
      }
      const state = test.result?.state;
      const status = state === "pass" ? "passed" : state === "fail" ? "failed" : "skipped";
      this.#tree?.finished(test, status, test.result?.errors?.[0]);
    }
  }
}
