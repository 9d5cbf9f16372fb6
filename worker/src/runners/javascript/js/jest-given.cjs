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
    const sorted = await sort.call(this, all);
    const { files, pattern } = whatIsLeft(sorted, (file) => nameOf(file.path, file.context.config), given);
    settings.testNamePattern = pattern;
    return files;
  };
}

/** @param {any} own */
function withListener(own) {
  const { isPartial, mayFailTheRun, repeatWholeNextTime, rerun } = require("./given.cjs");
  const listener = [join(__dirname, "jest-listener.cjs"), {}];
  const reporters = [...((!isPartial && own.reporters) || [["default", {}]]), listener];
  const endings = [own.globalTeardown, own.testResultsProcessor, ...(own.reporters ?? []).flat()];
  checksCoverage = !own.bail;
  if ((own.bail && own.collectCoverage && own.coverageThreshold) || endings.some(mayFailTheRun)) repeatWholeNextTime();
  const reports = { collectCoverage: false, json: false, outputFile: undefined, testResultsProcessor: undefined };
  const settings = { ...own, ...(isPartial && { ...reports, passWithNoTests: true }), reporters };
  // The first run has been held to it, with the tests that are now left out.
  if (rerun && checksCoverage) settings.coverageThreshold = undefined;
  if (rerun) leaveOutWhatIsDone(settings);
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
