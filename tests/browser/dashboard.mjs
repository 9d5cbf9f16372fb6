// Goes through the dashboard in Chromium. The scenario that starts it gives the part to run, and sets up the data.
// With SCREENSHOTS set to a folder, it keeps a picture of each page there.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(`${process.cwd()}/`);
const { chromium } = require("playwright-core");
const axe = readFileSync(require.resolve("axe-core/axe.min.js"), "utf8");

const { CHROMIUM, SITE, SUBMIT_TOKEN, READ_TOKEN, REPORT, SCREENSHOTS } = process.env;
const VICTIM = "test_a.py::test_victim[<script>]";
const LOOKS = [
  ["wide", { width: 1280, height: 800 }, "light"],
  ["narrow", { width: 360, height: 740 }, "dark"],
];

const browser = await chromium.launch({ executablePath: CHROMIUM });
const complaints = [];

async function visitor() {
  const context = await browser.newContext({ baseURL: SITE });
  context.setDefaultTimeout(300_000);
  context.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`) && dialog.dismiss());
  context.on("weberror", (error) => complaints.push(error.error().message));
  context.on("console", (line) => /Content Security Policy/.test(line.text()) && complaints.push(line.text()));
  context.on("request", (request) => {
    if (![SITE, "file:"].some((own) => request.url().startsWith(own))) complaints.push(`it loads ${request.url()}`);
  });
  return context.newPage();
}

async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

const shows = (page, text) => page.locator("main").getByText(text).first().waitFor();
const follow = (page, name) => page.getByRole("link", { name }).first().click();
const rows = (page) => page.locator("tbody th > a.test").allTextContents();

/** What must hold of every page, in each look. */
async function inspect(page, name) {
  await page.waitForLoadState();
  await page.evaluate(axe);
  for (const [look, size, colorScheme] of LOOKS) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${look}.png`, fullPage: true });
    const found = await page.evaluate(async () => ({
      overflow: document.documentElement.scrollWidth - innerWidth,
      injected: document.querySelectorAll("body script, body img").length,
      violations: (await window.axe.run({ resultTypes: ["violations"] })).violations.map(
        (violation) => `${violation.id}: ${violation.nodes[0].html}`,
      ),
    }));
    assert.deepEqual(found, { overflow: 0, injected: 0, violations: [] }, `${name}, ${look}: ${JSON.stringify(found)}`);
  }
  await page.setViewportSize(LOOKS[0][1]);
}

async function empty() {
  const page = await visitor();
  await page.goto("/workers");
  await signIn(page, "wrong-0123456789abcdef");
  await shows(page, "does not know that token");
  await inspect(page, "sign-in");
  await signIn(page, READ_TOKEN);
  await shows(page, "No workers");
  await inspect(page, "workers-empty");
  for (const [section, words] of [["Jobs", "No jobs"], ["Flaky tests", "No results"], ["Settings", "No projects"]]) {
    await follow(page, section);
    await shows(page, words);
    await inspect(page, `${section.toLowerCase().replace(" ", "-")}-empty`);
  }
  await page.goto("/jobs/7");
  await shows(page, "no job 7");
  await inspect(page, "missing");
}

async function flakyTests(page) {
  await shows(page, "pollutes 2 tests");
  await inspect(page, "flaky-tests");
  const ranked = await rows(page);
  assert.deepEqual(ranked.slice(0, 2), ["<script>", "test_a.py::test_polluter"]);
  assert.deepEqual(ranked.slice(2, 4).sort(), [VICTIM, "test_a.py::test_victim[plain]"]);

  await page.keyboard.press("/");
  await page.keyboard.type("<SCRIPT>\n");
  await page.waitForURL(/q=%3CSCRIPT%3E/);
  await follow(page, /^OD/);
  await page.waitForURL(/state=od/);
  const shared = await page.context().newPage();
  await shared.goto(page.url());
  assert.deepEqual(await rows(shared), [VICTIM]);
  await shared.goto("/tests");
  await follow(shared, /^Test$/);
  await follow(shared, /^Test$/);
  await shared.waitForURL(/sort=name&reverse=true/);
  assert.equal((await rows(shared)).at(-1), "<script>");
  await follow(shared, /^<script>$/);
  await shows(shared, "<img src=x onerror=alert(<*>)>");
  await shows(shared, "2 earlier commits");
  await inspect(shared, "test-imported");
  await shared.close();
}

async function victim(page) {
  await follow(page, VICTIM);
  await shows(page, "It passes alone, and fails after its polluter");
  await inspect(page, "test");
  assert.equal(await page.locator("h1 .name").textContent(), VICTIM);
  const [failing, passing] = await page.locator(".order").allInnerTexts();
  assert.match(failing, /test_polluter\s+polluter[^]*\[<script>\]\s+✕ failed/);
  assert.doesNotMatch(passing, /polluter[^]*✓ passed/);
  assert.equal(await page.getByRole("img", { name: /posterior/ }).count(), 1);
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.getByRole("button", { name: "Copy" }).press("Enter");
  await shows(page, "Copied");
  assert.match(await page.evaluate(() => navigator.clipboard.readText()), /pytest.*test_polluter.*\[<script>\]/);
}

async function polluter(page) {
  await follow(page, "test_a.py::test_polluter");
  await shows(page, "It pollutes 2 tests");
  await follow(page, VICTIM);
}

async function endedJob(page) {
  await follow(page, "Job 1");
  await shows(page, "failed at least once");
  await inspect(page, "job");
  const row = page.getByRole("row").filter({ hasText: VICTIM });
  assert.match(await row.getByRole("img").getAttribute("aria-label"), /^Failed [1-9]\d* and passed [1-9]/);
  const [download] = await Promise.all([page.waitForEvent("download"), follow(page, "CSV")]);
  assert.ok(readFileSync(await download.path(), "utf8").includes(`${VICTIM},od,true,victim`));
}

async function settings(page, reader) {
  await follow(page, "Settings");
  await page.getByLabel("Stability window").fill("7");
  await page.getByLabel("Stability threshold").fill("0.5");
  await page.keyboard.press("Enter");
  await shows(page, "Saved");
  await inspect(page, "settings");
  await reader.goto("/settings");
  const field = reader.getByLabel("Stability window");
  assert.deepEqual([await field.inputValue(), await field.isDisabled()], ["7", true]);
}

async function liveJob(page, reader) {
  await follow(page, "Workers");
  await shows(page, "1 of 1 slot busy");
  await inspect(page, "workers");
  await follow(page, "Jobs");
  await inspect(page, "jobs");
  assert.doesNotMatch(await page.getByRole("row").filter({ hasText: "Job 2" }).innerText(), /–/);
  await follow(page, "Job 2");
  await shows(page, "Outcome matrix");
  await inspect(page, "job-live");

  await reader.goto("/jobs/2");
  assert.equal(await reader.getByRole("button", { name: "Cancel job" }).count(), 0);
  await reader.getByRole("link", { name: VICTIM }).focus();
  await reader.evaluate(() => (window.isSameLoad = true));

  // A form on another origin of the same site gets the cookie sent along.
  const other = await page.context().newPage();
  await other.route("**/lure", (route) => route.fulfill({
    contentType: "text/html",
    body: `<form method="post" action="${SITE}/jobs/2/cancel"><button>Win</button></form>`,
  }));
  await other.goto(`${SITE.replace(/\d+$/, "1024")}/lure`);
  await other.getByRole("button").click();
  await shows(other, "another site cannot change anything");
  assert.match(complaints.pop(), /lure$/);

  await page.getByRole("button", { name: "Cancel job" }).click();
  await shows(reader, /^interrupted$/);
  const kept = await reader.evaluate(() => [window.isSameLoad, document.activeElement.textContent]);
  assert.deepEqual(kept, [true, VICTIM]);
}

async function full() {
  const [page, reader] = [await visitor(), await visitor()];
  for (const [own, token] of [[page, SUBMIT_TOKEN], [reader, READ_TOKEN]]) {
    await own.goto("/");
    await signIn(own, token);
    await shows(own, "Needs attention");
  }
  await flakyTests(page);
  await victim(page);
  await polluter(page);
  await endedJob(page);
  await settings(page, reader);
  await liveJob(page, reader);
  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Token").waitFor();
  assert.equal((await page.goto("/jobs")).status(), 401);

  await page.goto(`file://${REPORT}`);
  await follow(page, VICTIM);
  assert.match(await page.locator(":target").innerText(), /\[<script>\][^]*Polluter\s+test_a.py::test_polluter/);
  await inspect(page, "report");
}

try {
  await { empty, full }[process.argv[2]]();
  assert.deepEqual(complaints, []);
} finally {
  await browser.close();
}
