"use strict";
// Tells the driver how each test of the project's own command ends, and changes nothing.

const { Tree, moduleName, nameProjects, reportOutcome, reportOutsideTests, send } = require("./reporting.cjs");

/**
 * @typedef {import("@jest/test-result").Test} File
 * @typedef {import("@jest/test-result").TestResult} Result
 * @typedef {{ name: string, children?: Node[], result?: Result["testResults"][number] }} Node
 */

/** @param {File} file */
const labelOf = (file) => moduleName(file.path, file.context.config.displayName?.name);

/** @param {string} text as Jest has formatted it */
function asError(text) {
  const [, name = "", message = text] = /^(\w*Error): (.*)/s.exec(text) ?? [];
  return { name, message: message.split(/\n\s+at /)[0], stack: text };
}

module.exports = class Listener {
  /** @type {{ file: File, result: Result }[]} */
  #ended = [];
  #running = 0;

  /** @param {{ randomize?: boolean }} settings */
  constructor(settings) {
    if (settings.randomize) {
      send("differs");
    }
  }

  onTestFileStart() {
    if (++this.#running > 1) {
      send("differs");
    }
  }

  /**
   * From a worker, the news of a test can come too late to say which one ended it. So only its file is named.
   * @param {File} file
   */
  onTestCaseStart(file) {
    send("began", { id: labelOf(file) });
  }

  /**
   * @param {File} file
   * @param {Result} result
   */
  onTestFileResult(file, { testResults, testExecError }) {
    this.#running--;
    this.#ended.push({ file, result: /** @type {Result} */ ({ testResults, testExecError }) });
    send("paused", { id: labelOf(file) });
  }

  /** Only now is it known which projects share a file. */
  onRunComplete() {
    const nameOf = nameProjects(this.#ended.map(({ file }) => file));
    this.#ended.splice(0).forEach(({ file, result }) => report(nameOf(file.path, file.context.config), result));
    const seconds = Number(process.env.FLAKESIFT_GRACE);
    const giveUp = () => {
      const open = [...new Set(process.getActiveResourcesInfo?.())].join(", ");
      const message = `Jest did not exit within ${seconds} s of its last test. Still open: ${open}`;
      send("shared_failure", { name: "", message });
      process.exit(1);
    };
    // A process that has nothing else to wait for ends without this.
    setTimeout(giveUp, seconds * 1000).unref();
  }

  getLastError() {}
};

/**
 * @param {string} module
 * @param {Result} result
 */
function report(module, { testResults, testExecError }) {
  if (testExecError) {
    const hasLoaded = testResults.length > 0 || /worker/i.test(testExecError.message);
    reportOutsideTests(hasLoaded ? "shared_failure" : "uncollected", module, testExecError);
  }
  const children = testResults.map((result) => ({ name: [...result.ancestorTitles, result.title].join("::"), result }));
  const tree = new Tree(module, /** @type {Node} */ ({ name: "", children }), (node) => node.children);
  for (const [{ result }, { id }] of tree.tests) {
    const { status = "", invocations = 1, retryReasons = [], failureMessages = [] } = result ?? {};
    if (invocations > 1 && status === "passed") {
      reportOutcome(id, "failed", asError(retryReasons[0] ?? "It passed only on a retry."));
    }
    const outcome = status === "passed" || status === "failed" ? status : "skipped";
    reportOutcome(id, outcome, asError(failureMessages[0] ?? ""));
  }
}
