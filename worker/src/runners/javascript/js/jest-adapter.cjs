"use strict";
// Runs a file with jest-circus as ever, and listens through the project's own environment.

const { createRequire } = require("node:module");
const { beginTest, endTest, seedGenerator, watch } = require("./conditions.cjs");
const { inspect } = require("./inspecting.cjs");
const { Tree, isWatching, nameProjects, reportOutsideTests, send } = require("./reporting.cjs");

/**
 * @typedef {import("@jest/types").Circus.DescribeBlock | import("@jest/types").Circus.TestEntry} Node
 * @typedef {import("@jest/environment").JestEnvironment} Environment
 */

const RETRY_TIMES = Symbol.for("RETRY_TIMES");

/** The modules that have been loaded to their end. */
const reached = new Set();

/** The sequencer replaces it, once it has seen every project's files. */
const naming = { nameOf: nameProjects(/** @type {import("@jest/test-result").Test[]} */ ([])) };

/** Package managers need not put it beside Jest. */
function circus() {
  const steps = ["jest", "jest-cli", "jest-config"];
  const project = createRequire(`${process.cwd()}/package.json`);
  const from = steps.reduce((outer, name) => createRequire(outer.resolve(`${name}/package.json`)), project);
  const loaded = from("jest-circus/runner");
  return loaded.default ?? loaded;
}

/**
 * As Jest's -t sees it.
 * @param {Node} node
 * @returns {string[]}
 */
const titles = (node) => (node.parent ? [...titles(node.parent), node.name] : []);

/**
 * @param {string} module
 * @param {Environment} environment
 */
function listener(module, environment) {
  /** @type {InstanceType<typeof Tree<Node>> | undefined} */
  let tree;
  let isInTest = false;
  /**
   * @param {import("@jest/types").Circus.Event} event
   * @param {import("@jest/types").Circus.State} state
   */
  return (event, state) => {
    if (event.name === "setup") {
      watch(/** @type {typeof globalThis} */ (/** @type {unknown} */ (environment.global)));
    } else if (event.name === "run_start") {
      reached.add(module);
      const timers = [environment.fakeTimersModern, environment.fakeTimers];
      const useRealTimers = () => timers.forEach((one) => one?.useRealTimers());
      inspect({ owner: "jest", global: environment.global, mocker: environment.moduleMocker, useRealTimers });
      const top = /** @type {Node} */ (state.rootDescribeBlock);
      tree = new Tree(module, top, (node) => (node.type === "describeBlock" ? node.children : undefined));
      tree.prepare((test) => state.testNamePattern?.test(titles(test).join(" ")) ?? true);
      if (!isWatching) {
        Object.assign(state, { describeRetryOptions: new WeakMap() });
        tree.tests.forEach((_, test) => Object.assign(test, { concurrent: false }));
      }
    } else if (event.name === "hook_start" && event.hook.type === "beforeAll") {
      tree?.started(event.hook.parent);
    } else if (event.name === "hook_failure" && event.hook.type === "afterAll") {
      reportOutsideTests("shared_failure", module, event.error);
    } else if (event.name === "error" && !isInTest) {
      reportOutsideTests("shared_failure", module, event.error);
    } else if (event.name === "test_start") {
      tree?.started(event.test);
      beginTest();
    } else if (event.name === "test_skip" || event.name === "test_todo") {
      tree?.finished(event.test, "skipped");
    } else if (event.name === "test_done") {
      const [{ errors }, activity] = [event.test, endTest()];
      if (activity) {
        send("activity", activity);
      }
      // An error may come with a second one, which only marks where the test is.
      tree?.finished(event.test, errors.length > 0 ? "failed" : "passed", errors.flat()[0]);
    }
    isInTest = event.name === "test_start" || (isInTest && !/^test_(done|skip|todo)$/.test(event.name));
    if (!isWatching) {
      Reflect.deleteProperty(environment.global, RETRY_TIMES);
    }
  };
}

/**
 * Has `handle` hear each event before the environment's own handler does.
 * @param {Environment} environment
 * @param {(...given: Parameters<ReturnType<typeof listener>>) => Promise<void> | void} handle
 */
function handleEvents(environment, handle) {
  const own = environment.handleTestEvent?.bind(environment);
  /** @type {(...given: Parameters<typeof handle>) => unknown} */
  const handleTestEvent = (event, state) => {
    const passOn = () => Reflect.apply(own ?? (() => {}), undefined, [event, state]);
    return handle(event, state)?.then(passOn) ?? passOn();
  };
  Object.assign(environment, { handleTestEvent });
}

/**
 * @param {import("@jest/types").Config.GlobalConfig} globalConfig
 * @param {import("@jest/types").Config.ProjectConfig} config
 * @param {Environment} environment
 * @param {unknown} runtime
 * @param {string} path
 * @param {unknown[]} rest
 */
function runFile(globalConfig, config, environment, runtime, path, ...rest) {
  seedGenerator(environment.global.Math);
  handleEvents(environment, listener(naming.nameOf(path, config), environment));
  const settings = isWatching ? globalConfig : { ...globalConfig, randomize: false };
  return circus()(settings, config, environment, runtime, path, ...rest);
}

module.exports = Object.assign(runFile, { circus, handleEvents, naming, reached });
