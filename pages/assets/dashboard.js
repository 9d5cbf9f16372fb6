// Comforts: every page works without them.

const REFRESH_MILLIS = 1500;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const pause = document.getElementById("pause");
let isPaused = false;

/** @param {HTMLElement} command */
function addCopyButton(command) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    const code = /** @type {HTMLElement} */ (command.querySelector("code"));
    try {
      await navigator.clipboard.writeText(code.textContent ?? "");
      button.textContent = "Copied";
    } catch {
      // Plain HTTP has no clipboard.
      getSelection()?.selectAllChildren(code);
      button.textContent = "Selected";
    }
  });
  command.append(button);
}

/** @param {Element} part */
function enhance(part) {
  /** @type {NodeListOf<HTMLElement>} */ (part.querySelectorAll(".command")).forEach(addCopyButton);
}

/** @param {Element} element */
const identity = (element) => element.id || element.getAttribute("href");

/** What each part of the page was when it came, before it was enhanced. */
let sources = [...main.children].map((part) => part.outerHTML);

/**
 * Replaces the parts that have changed, and keeps the keyboard's place.
 * @param {HTMLElement} fresh
 */
function update(fresh) {
  const focused = document.activeElement;
  const [before, after] = [[...main.children], [...fresh.children]];
  const known = sources;
  sources = after.map((part) => part.outerHTML);
  after.forEach((part, at) => {
    if (sources[at] === known[at]) return;
    enhance(part);
    if (before[at]) before[at].replaceWith(part);
    else main.append(part);
  });
  before.slice(after.length).forEach((part) => part.remove());
  if (focused && !focused.isConnected) {
    const controls = /** @type {NodeListOf<HTMLElement>} */ (main.querySelectorAll("a, button"));
    const twin = [...controls].find((control) => identity(control) === identity(focused));
    (twin ?? main).focus({ preventScroll: true });
  }
  main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
}

/** @returns {Promise<boolean>} Whether the server answered with the page. */
async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(60_000) });
    if (response.status === 401) location.reload();
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (response.ok && fresh && !isPaused) update(fresh);
    return response.ok;
  } catch {
    return false;
  }
}

/** @param {HTMLElement} button */
async function stayLive(button) {
  const label = () => (isPaused ? "Resume updates" : "Pause updates");
  button.hidden = false;
  button.addEventListener("click", () => {
    isPaused = !isPaused;
    button.textContent = label();
  });
  while (main.hasAttribute("data-live")) {
    await new Promise((wake) => setTimeout(wake, REFRESH_MILLIS));
    const isSelecting = getSelection()?.isCollapsed === false;
    if (isPaused || isSelecting || document.hidden) continue;
    button.textContent = (await refresh()) ? label() : "Reconnecting…";
  }
  button.hidden = true;
}

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  const isTyping = event.target instanceof Element && event.target.matches("input, select");
  if (event.key === "/" && search && !isTyping && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});

enhance(main);
if (pause) stayLive(pause);
