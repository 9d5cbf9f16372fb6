"use strict";
// Tells the driver how each test of the project's own command ends, and changes nothing.

const os = require("node:os");

const reporting = require("./reporting.cjs");

const { Tree, moduleName, nameProjects, reportOutcome, reportOutsideTests, reportTimes, send } = reporting;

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
  /** @type {Set<string> | undefined} The files that have begun, until the run is over. */
  #begun = new Set();

  /** @param {{ randomize?: boolean, maxWorkers: number }} settings */
  constructor(settings) {
    if (settings.randomize) {
      send("differs");
    }
    // Jest leaves one core free, so on two it has one worker unless it is told otherwise.
    const isToldOne = /(^| )(--runInBand|-i|(--maxWorkers|-w)[= ]1)( |$)/.test(process.argv.join(" "));
    if (settings.maxWorkers > 1 || (!isToldOne && (os.availableParallelism?.() ?? os.cpus().length) <= 2)) {
      send("concurrency", { concurrency: "across_modules" });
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
    if (this.#begun?.add(labelOf(file))) send("began", { id: labelOf(file) });
  }

  /**
   * @param {File} file
   * @param {Result} result
   */
  onTestFileResult(file, { testResults, testExecError, perfStats }) {
    this.#running--;
    this.#ended.push({ file, result: /** @type {Result} */ ({ testResults, testExecError, perfStats }) });
    send("paused", { id: labelOf(file) });
  }

  /** Only now is it known which projects share a file. */
  onRunComplete() {
    // With `bail`, Jest has started further files by now, and ends them itself.
    this.#begun?.forEach((id) => send("paused", { id }));
    this.#begun = undefined;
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
function report(module, { testResults, testExecError, perfStats }) {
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
  // Before version 30 a result has no start, so the tests are taken to have run up to the end of their file.
  const ran = [...tree.tests].filter(([{ result }]) => ["passed", "failed"].includes(result?.status ?? "")).reverse();
  let start = perfStats.end;
  const timed = ran.map(([{ result }, { id }]) => {
    const duration = result?.duration ?? 0;
    start = result?.startAt ?? start - duration;
    return { id, start, duration };
  });
  reportTimes(module, perfStats, timed.reverse());
}
