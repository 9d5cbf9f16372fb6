"use strict";
// The listener of `flakesift test`, beside the project's own reporters.

const { rerun } = require("./given.cjs");
const Listener = require("./playwright-listener.cjs");
const { idOf } = require("./playwright-order.cjs");

// A Playwright that a test starts is not to get this reporter.
delete process.env.PW_TEST_REPORTER;

module.exports = class extends Listener {
  /** @override */
  printsToStdio() {
    return false;
  }

  /** @override */
  onStdErr() {}

  /**
   * Playwright starts no worker for a file whose tests are all to be skipped.
   * @override
   * @param {import("./playwright-order.cjs").Entry[]} all
   */
  prepare(all) {
    const done = new Set(rerun?.done);
    all.filter((test) => done.has(idOf(test))).forEach((test) => (test.expectedStatus = "skipped"));
  }
};
