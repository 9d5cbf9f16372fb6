"use strict";
// Loaded before Playwright, in its main process and in its workers.

const { existsSync } = require("node:fs");
const { createRequire } = require("node:module");
const { dirname, join } = require("node:path");
const { isMainThread } = require("node:worker_threads");

const { arranged, supporting } = require("./playwright-order.cjs");

/** @typedef {import("./playwright-order.cjs").Entry} Entry */

const { FLAKESIFT_PLAYWRIGHT, FLAKESIFT_PATIENT, FLAKESIFT_TESTS, FLAKESIFT_WATCH } = process.env;

/** @param {number} millis */
const patiently = (millis) => 3 * millis + 3000;

/** The longest timeout of a test, as the project has it. */
let testTimeout = 0;
/** @type {WeakSet<Entry>} */
const lengthened = new WeakSet();

/** @param {Entry} test */
function lengthen(test) {
  if (test.timeout > 0 && !lengthened.has(test)) {
    lengthened.add(test);
    testTimeout = Math.max(testTimeout, test.timeout);
    test.timeout += 2 * patiently(test.timeout);
  }
}

/** @param {{ prototype: any }} Suite */
function imposeOrder({ prototype }) {
  const { allTests } = prototype;
  prototype.allTests = function () {
    /** @type {Entry[]} */
    const tests = allTests.call(this);
    // A file is loaded before it is bound to a project.
    if (tests.some((test) => test._projectId === undefined)) {
      return tests;
    }
    tests.filter(() => FLAKESIFT_PATIENT).forEach(lengthen);
    const project = this._fullProject;
    // A worker has been sent only what it is to run, and its suites have no project.
    const runsAnyway = !project || supporting(project.fullConfig.config.projects).has(project.project.name);
    return arranged(this, () => runsAnyway).tests;
  };
  const suites = /** @type {() => Entry[]} */ (Object.getOwnPropertyDescriptor(prototype, "suites")?.get);
  Object.defineProperty(prototype, "suites", {
    get() {
      const place = (/** @type {Entry} */ suite) => (this.type === "root" ? arranged(suite, () => false).place : 0);
      return suites.call(this).sort((a, b) => place(a) - place(b));
    },
  });
}

/**
 * A wait that has no limit gets one, as a test that runs out of time leaves no snapshot of its page.
 * @param {any} connection
 */
function lengthenWaits(connection) {
  const { sendMessageToServer } = connection;
  /** @type {(object: unknown, method: string, ...rest: any[]) => unknown} */
  connection.sendMessageToServer = function (object, method, ...rest) {
    if (typeof rest[0]?.selector === "string" || method === "setDefaultTimeoutNoReply") {
      // Which of them has the timeout depends on the version.
      for (const holder of rest.slice(0, 2).filter((one) => typeof one?.timeout === "number")) {
        holder.timeout = holder.timeout > 0 ? patiently(holder.timeout) : testTimeout + 3000;
      }
    }
    return sendMessageToServer.call(this, object, method, ...rest);
  };
}

const isPlaywright = /[\\/]playwright[\\/]/.test(process.argv[1] ?? "") || process.argv[1]?.endsWith("cli.js");
if (isMainThread && isPlaywright && FLAKESIFT_PLAYWRIGHT && FLAKESIFT_TESTS && !FLAKESIFT_WATCH) {
  const folder = dirname(createRequire(join(FLAKESIFT_PLAYWRIGHT, "cli.js")).resolve("playwright/package.json"));
  const own = createRequire(join(folder, "index.js"));
  const isBundled = !existsSync(join(folder, "lib/common/test.js"));
  imposeOrder(isBundled ? own("./lib/common/index.js").test.Suite : own("./lib/common/test.js").Suite);
  if (FLAKESIFT_PATIENT) {
    lengthenWaits(Object.getPrototypeOf(own("playwright-core").chromium._connection));
  }
}
