"use strict";
// Runs a file of a pair with jest-circus as ever, and holds its tests until their set time.

const { circus, handleEvents } = require("./jest-adapter.cjs");
const { meet } = require("./meeting.cjs");

/** @type {(...given: Parameters<typeof import("./jest-adapter.cjs")>) => unknown} */
module.exports = (globalConfig, config, environment, runtime, path, ...rest) => {
  handleEvents(environment, (event) => (event.name === "run_start" ? meet(path) : undefined));
  return circus()(globalConfig, config, environment, runtime, path, ...rest);
};
