"use strict";
// Reports what happens outside a file's tests.

const { naming, reached } = require("./jest-adapter.cjs");
const { done, reportOutsideTests, send } = require("./reporting.cjs");

module.exports = class Reporter {
  onTestStart() {
    send("loading");
  }

  /**
   * @param {import("@jest/test-result").Test} file
   * @param {import("@jest/test-result").TestResult} result
   */
  onTestResult(file, result) {
    const module = naming.nameOf(file.path, file.context.config);
    // Jest also has an error for a file whose tests were all left out.
    if (result.testExecError && !reached.has(module)) {
      reportOutsideTests("uncollected", module, result.testExecError);
    }
  }

  onRunComplete() {
    done();
  }

  getLastError() {}
};
