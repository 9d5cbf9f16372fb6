// Starts Vitest as its own command would, but with one file at a time, in our order and with our runner.

import { fileURLToPath } from "node:url";
import * as api from "vitest/node";
import { withPresentNames } from "./vitest-2.mjs";
import { arrangeFiles, done, isWatching, moduleName, reportOutsideTests, send } from "./reporting.cjs";

/** @typedef {import("vitest/node").TestSpecification} File */

const { createVitest, parseCLI, version } = api;

/**
 * Up to Vitest 2.0, it is a list of the project and the path.
 * @param {File} file
 */
const projectOf = (file) => file.project ?? Reflect.get(file, 0);

/** @param {File} file */
const nameOf = (file) => moduleName(file.moduleId ?? Reflect.get(file, 1), projectOf(file).config.name);

class Sequencer {
  /** @param {File[]} files */
  async sort(files) {
    return arrangeFiles(files, nameOf);
  }

  /** @param {File[]} files */
  async shard(files) {
    return files;
  }
}

Object.assign(process.env, { TEST: "true", VITEST: "true", NODE_ENV: process.env.NODE_ENV ?? "test" });
// The runner needs to know how -t joins titles.
process.env.FLAKESIFT_JOINER = parseInt(version) >= 5 ? " > " : " ";
if (!isWatching) {
  delete process.env.VITEST_MAX_WORKERS;
}
const { filter, options } = parseCLI(["vitest", ...process.argv.slice(2)]);
/** @type {import("vitest/node").CliOptions} */
const serial = { fileParallelism: false, bail: 0, coverage: { enabled: false }, typecheck: { enabled: false } };
const quiet = { run: true, watch: false, passWithNoTests: true, reporters: [{}] };
const vitest = withPresentNames(await createVitest("test", { ...options, ...(isWatching ? {} : serial), ...quiet }));

for (const { config } of vitest.projects) {
  if (config.runner || config.browser.enabled) {
    console.error("flakesift cannot run Vitest in a browser, or with a runner of the project's own.");
    process.exit(2);
  }
  config.runner = fileURLToPath(new URL("vitest-runner.mjs", import.meta.url));
  if (!isWatching) {
    config.sequence.shuffle = false;
    Object.assign(config, { maxWorkers: 1, minWorkers: 1, fileParallelism: false });
  }
}
vitest.config.sequence.sequencer = Sequencer;

// Newer versions call it standalone.
await (vitest.standalone ?? vitest.init).call(vitest);
const files = arrangeFiles(await vitest.globTestSpecifications(filter), nameOf);
// Projects with different pools would run at once, so each stretch of one project's files has a run of its own.
while (files.length > 0) {
  const other = files.findIndex((file) => projectOf(file) !== projectOf(files[0]) || file.pool !== files[0].pool);
  const stretch = files.splice(0, other < 0 ? files.length : other);
  const { unhandledErrors } = await vitest.runTestSpecifications(stretch, filter.length === 0);
  // First, in case a test has ended its worker.
  send("loading");
  unhandledErrors.forEach((error) => reportOutsideTests("shared_failure", "Vitest", error));
}
done();
await vitest.exit(true);
