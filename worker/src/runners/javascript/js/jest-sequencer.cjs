"use strict";
// Chooses Jest's files and their order.

const { naming } = require("./jest-adapter.cjs");
const { arrangeFiles, nameProjects } = require("./reporting.cjs");

/** @typedef {import("@jest/test-result").Test} File */

module.exports = class Sequencer {
  /** @param {File[]} files */
  sort(files) {
    naming.nameOf = nameProjects(files);
    return arrangeFiles(files, (file) => naming.nameOf(file.path, file.context.config));
  }

  /** @param {File[]} files */
  allFailedTests(files) {
    return files;
  }

  cacheResults() {}
};
