"use strict";
// Chooses Jest's files and their order.

const { arrangeFiles, moduleName } = require("./reporting.cjs");

/** @typedef {import("@jest/test-result").Test} File */

module.exports = class Sequencer {
  /** @param {File[]} files */
  sort(files) {
    return arrangeFiles(files, (file) => moduleName(file.path, file.context.config.displayName?.name));
  }

  /** @param {File[]} files */
  allFailedTests(files) {
    return files;
  }

  cacheResults() {}
};
