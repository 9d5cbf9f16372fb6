"use strict";
// Tells the driver how each test of the project's own command ends, and changes nothing.

const { idOf } = require("./playwright-order.cjs");
const Reporter = require("./playwright-reporter.cjs");
const { reportOutcome, send } = require("./reporting.cjs");

/** @typedef {import("./playwright-order.cjs").Entry} Entry */

module.exports = class Listener extends Reporter {
  /**
   * @override
   * @param {Entry[]} _all
   * @param {{ webServer: unknown, workers?: number }} [config]
   */
  prepare(_all, config) {
    if (Number(config?.workers) > 1) {
      send("concurrency", { concurrency: "across_modules" });
    }
  }

  /**
   * @override
   * @param {Entry} test
   * @param {Parameters<InstanceType<typeof Reporter>["onTestEnd"]>[1]} result
   */
  onTestEnd(test, result) {
    if (!this.isSupport(test)) {
      const [start, host] = [result.startTime.getTime() / 1000, String(result.parallelIndex)];
      // Its times are rounded, and must not reach into those of the worker's next test.
      send("ran", { id: idOf(test), host, start, end: start + (result.duration - 2) / 1000 });
    }
    super.onTestEnd(test, result);
  }

  /**
   * @override
   * @param {Entry} test
   */
  began(test) {
    send("began", { id: idOf(test) });
  }

  /**
   * @override
   * @param {Entry} test
   * @param {"passed" | "failed" | "skipped"} status
   * @param {unknown} error
   */
  ended(test, status, error) {
    reportOutcome(idOf(test), status, error);
  }

  /** @override */
  onEnd() {}
};
