// The listener of `flakesift test`. Naming it on the command line has put the project's own reporters out, so it
// brings those back.

import { realpathSync } from "node:fs";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

import given from "./given.cjs";
import { moduleName, send } from "./reporting.cjs";
import Listener from "./vitest-listener.mjs";

/**
 * @param {any} vitest
 * @param {any} named an instance, a name, or a name with its options
 */
async function makeReporter(vitest, named) {
  const [name, options = {}] = [named].flat();
  if (typeof name !== "string") return name;
  const builtIn = (/** @type {string} */ file) =>
    import(new URL(`dist/${file}.js`, pathToFileURL(realpathSync(process.argv[1]))).href);
  const ReportersMap = (await builtIn("node")).ReportersMap ?? (await builtIn("reporters")).ReportersMap;
  const path = name.startsWith(".") ? resolve(vitest.config.root, name) : name.replace(/^html$/, "@vitest/ui/reporter");
  const load = () => (vitest.import ? vitest.import(path) : vitest.runner.executeId(path));
  return new (ReportersMap[name] ?? (await load()).default)(options);
}

/** @param {any} vitest */
async function restoreReporters(vitest) {
  const usual = ["default", ...(process.env.GITHUB_ACTIONS === "true" ? ["github-actions"] : [])];
  const own = [(vitest.vite ?? vitest.server).config.test?.reporters ?? []].flat();
  for (const named of own.length > 0 ? own : usual) {
    const reporter = await makeReporter(vitest, named);
    vitest.reporters.push(reporter);
    await reporter.onInit?.(vitest);
  }
}

/**
 * Vitest checks no coverage once a test has failed, and a rerun has too few tests for that.
 * @param {any} vitest
 */
function checkCoverage({ config, logger }) {
  const { error } = logger;
  config.coverage.reportOnFailure = true;
  logger.error = (/** @type {unknown[]} */ ...words) => {
    if (/^ERROR: (Coverage|Uncovered) /.test(String(words[0]))) {
      send("shared_failure", { name: "coverage", message: words[0] });
    }
    return error.apply(logger, words);
  };
}

/**
 * A reporter that is no file of its own has only its class to show.
 * @param {any} vitest
 */
function hasOwnCheck({ config, vite, server }) {
  const reporters = [config.reporters, (vite ?? server).config.test?.reporters].flat(2);
  const mayFail = (/** @type {any} */ own) =>
    typeof own === "string"
      ? given.mayFailTheRun(resolve(config.root, own))
      : own && /\b(exitCode|process\.exit)\b/.test([own.constructor, ...Object.values(own).filter(isCode)].join());
  return [config.globalSetup, reporters].flat().some(mayFail);
}

/** @param {unknown} value */
const isCode = (value) => typeof value === "function";

/** @param {any} vitest */
function leaveOutWhatIsDone({ config, projects }) {
  const { prototype } = config.sequence.sequencer;
  const { sort } = prototype;
  const settings = { skipsWhenStopped: config.bail > 0, pattern: config.testNamePattern?.source };
  // Before version 3, a file is a pair of its project and its path.
  const nameOf = (/** @type {any} */ file) =>
    moduleName(file.moduleId ?? file[1], file[0]?.getName?.() ?? file.project.name);
  config.passWithNoTests = true;
  prototype.sort = async function (/** @type {unknown[]} */ all) {
    const { files, pattern } = given.whatIsLeft(await sort.call(this, all), nameOf, settings);
    for (const own of [config, ...projects.map((/** @type {any} */ project) => project.config)]) {
      own.testNamePattern = pattern && new RegExp(pattern);
    }
    return files;
  };
}

export default class extends Listener {
  /**
   * @override
   * @param {any} vitest
   */
  async onInit(vitest) {
    super.onInit(vitest);
    const { bail, coverage } = vitest.config;
    const hasThreshold = coverage.enabled && coverage.thresholds;
    if (given.rerun) {
      leaveOutWhatIsDone(vitest);
    } else if ((hasThreshold && bail) || hasOwnCheck(vitest)) {
      given.repeatWholeNextTime();
    }
    if (hasThreshold && !bail && given.rerun) {
      coverage.thresholds = undefined;
    } else if (hasThreshold && !bail) {
      checkCoverage(vitest);
    }
    if (process.argv.filter((word) => /^--reporters?\b/.test(word)).length === 1) {
      await restoreReporters(vitest);
    }
  }
}
