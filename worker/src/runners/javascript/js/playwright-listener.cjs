"use strict";
// Tells the driver how each test of the project's own command ends, and changes nothing.

const { idOf } = require("./playwright-order.cjs");
const Reporter = require("./playwright-reporter.cjs");
const { reportOutcome, send } = require("./reporting.cjs");

/** @typedef {import("./playwright-order.cjs").Entry} Entry */

module.exports = class Listener extends Reporter {
  /** @override */
  prepare() {}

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
