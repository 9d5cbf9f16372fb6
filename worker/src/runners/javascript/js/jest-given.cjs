"use strict";
// What `flakesift test` changes in Jest's packages once they are loaded, by their names.

const { join } = require("node:path");

/** @typedef {import("@jest/test-result").Test} File */

let checksCoverage = false;

/** @param {any} settings Jest reads them again once its files are sorted */
function leaveOutWhatIsDone(settings) {
  const { whatIsLeft } = require("./given.cjs");
  const { nameProjects } = require("./reporting.cjs");
  const sequencer = require(settings.testSequencer);
  const { prototype } = sequencer.default ?? sequencer;
  const { sort } = prototype;
  prototype.sort = async function (/** @type {File[]} */ all) {
    const nameOf = nameProjects(all);
    const given = { skipsWhenStopped: false, pattern: settings.testNamePattern };
    const { files, pattern } = whatIsLeft(all, (file) => nameOf(file.path, file.context.config), given);
    settings.testNamePattern = pattern;
    return sort.call(this, files);
  };
}

/** @param {any} own */
function withListener(own) {
  const [{ rerun }, listener] = [require("./given.cjs"), [join(__dirname, "jest-listener.cjs"), {}]];
  const reporters = [...((!rerun && own.reporters) || [["default", {}]]), listener];
  checksCoverage = !own.bail;
  if (own.bail && own.collectCoverage && own.coverageThreshold) require("./given.cjs").leaveNothingOutNextTime();
  if (!rerun) return { ...own, reporters };
  const reports = { collectCoverage: false, json: false, outputFile: undefined, testResultsProcessor: undefined };
  const settings = { ...own, ...reports, reporters, passWithNoTests: true };
  leaveOutWhatIsDone(settings);
  return settings;
}

module.exports = {
  /** @param {any} loaded */
  "jest-config"(loaded) {
    const { readConfigs } = loaded;
    Reflect.set(loaded, "readConfigs", async (/** @type {unknown[]} */ ...given) => {
      const read = await readConfigs(...given);
      return { ...read, globalConfig: withListener(read.globalConfig) };
    });
  },

  /**
   * A rerun would not show that the coverage is too low.
   * @param {any} loaded
   */
  "@jest/reporters"(loaded) {
    const prototype = loaded.CoverageReporter?.prototype ?? {};
    const { _setError } = prototype;
    prototype._setError = function (/** @type {Error} */ error) {
      if (checksCoverage) {
        require("./reporting.cjs").reportOutsideTests("shared_failure", "coverage", error);
      }
      _setError.call(this, error);
    };
  },
};
