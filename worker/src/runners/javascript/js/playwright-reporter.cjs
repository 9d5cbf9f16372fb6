"use strict";
// Lists Playwright's tests, or tells the driver how each ends.

const { relative } = require("node:path");

const { idOf, placeOf, supporting, surroundings } = require("./playwright-order.cjs");
const { describe, done, reportOutsideTests, send } = require("./reporting.cjs");

/**
 * @typedef {import("./playwright-order.cjs").Entry} Entry
 * @typedef {{ message?: string, stack?: string, value?: string, location?: { file: string } }} TestError
 * @typedef {{ startTime: Date, duration: number, parallelIndex: number }} Times
 * @typedef {Times & { status: string, errors: TestError[], attachments: { name: string, path?: string }[] }} Result
 */

const isListing = process.env.FLAKESIFT_TESTS === undefined;

/**
 * A test that runs out of time has one error for that, and one for the call that was waiting.
 * @param {TestError[]} errors
 */
function asError(errors) {
  const text = errors.map((error) => error.message ?? error.value ?? "").join("\n");
  const [, name = "", message = text] = /^(\w*Error): (.*)/s.exec(text) ?? [];
  return { name, message, stack: errors.map((error) => error.stack).join("\n") };
}

module.exports = class {
  /** @type {Set<string>} */
  supporting = new Set();
  hasBegun = false;

  printsToStdio() {
    return true;
  }

  /**
   * @param {{ projects: { dependencies: string[], teardown?: string }[], webServer: unknown }} config
   * @param {{ allTests(): Entry[] }} suite
   */
  onBegin(config, suite) {
    this.supporting = supporting(config.projects);
    const all = suite.allTests();
    this.hasBegun = all.length > 0;
    this.prepare(all, config);
  }

  /**
   * @param {Entry[]} all
   * @param {{ webServer: unknown }} [config]
   */
  prepare(all, config) {
    // A file's own setting would win over the command's.
    all.forEach((test) => Object.defineProperty(test, "retries", { get: () => 0, set() {} }));
    if (isListing) {
      all.filter((test) => !this.isSupport(test)).forEach(list);
      const timeout = all.reduce((longest, test) => Math.max(longest, test.timeout), 0);
      send("facts", { facts: { timeout, hasServer: hasServer(config), supporting: [...this.supporting].join(", ") } });
    }
  }

  /** @param {Entry} test */
  isSupport(test) {
    return this.supporting.has(test._projectId ?? "");
  }

  /** @param {Entry} test */
  onTestBegin(test) {
    if (!this.isSupport(test)) {
      this.began(test);
    }
  }

  /** @param {Entry} test */
  began(test) {
    send("start", { test: placeOf(test) ?? null });
  }

  /**
   * @param {Entry} test
   * @param {Result} result
   */
  onTestEnd(test, { status, errors, attachments }) {
    const hasFailed = status !== "skipped" && status !== test.expectedStatus;
    const error = asError(errors.length > 0 ? errors : [{ message: "It was expected to fail, and passed." }]);
    if (this.isSupport(test)) {
      if (hasFailed) {
        reportOutsideTests("shared_failure", idOf(test), error);
      }
      return;
    }
    const trace = attachments.find(({ name, path }) => name === "trace" && path);
    const outcome = status === "skipped" || status === "interrupted" ? "skipped" : hasFailed ? "failed" : "passed";
    this.ended(test, outcome, error, hasFailed || status === "passed" ? trace?.path : undefined);
  }

  /**
   * @param {Entry} test
   * @param {"passed" | "failed" | "skipped"} status
   * @param {unknown} error
   * @param {string} [trace]
   */
  ended(test, status, error, trace) {
    if (trace) {
      send("trace", { file: trace });
    }
    send("end", { status, ...(status === "failed" ? describe(error) : {}) });
    // A new worker or browser may have to start.
    send("loading");
  }

  /** @param {TestError} error */
  onError(error) {
    const file = error.location ? relative(process.cwd(), error.location.file) : "Playwright";
    if (!/^Error: No tests found/.test(error.message ?? "")) {
      reportOutsideTests(this.hasBegun ? "shared_failure" : "uncollected", file, asError([error]));
    }
  }

  /** @param {string | Buffer} chunk */
  onStdErr(chunk) {
    process.stderr.write(chunk);
  }

  onEnd() {
    done();
  }
};

/** @param {Entry} test */
function list(test) {
  const around = surroundings(test);
  const place = (/** @type {Entry} */ suite) => suite.parent?._entries?.indexOf(suite);
  const groups = around.map((_, depth) => [test._projectId, ...around.slice(0, depth + 1).map(place)].join("/"));
  const pin = groups[around.findIndex((suite) => suite._parallelMode === "serial")];
  send("test", { id: idOf(test), module: test._projectId || "Playwright", groups, pin });
}

/**
 * Several servers show only in the private part of the settings.
 * @param {any} config
 */
function hasServer(config) {
  const hidden = Object.getOwnPropertySymbols(config).flatMap((symbol) => config[symbol]?.webServers ?? []);
  return Boolean(config.webServer) || hidden.length > 0;
}
