// Keeps the page in step with the daemon. The address bar holds the whole selection; the daemon
// turns it into escaped HTML and chart descriptions, so nothing is computed here.
import { enableActions } from "./actions.js";
import { patch } from "./patch.js";

const POLL_MS = 1500;
const PATIENCE_MS = 8000;
const TYPING_MS = 120;
const AIMING_MS = 500;
const LONGEST_AIM_MS = 3000;

const byId = (id) => document.getElementById(id);
const pause = (ms) => new Promise((done) => setTimeout(done, ms));
const pointer = { down: false, aimedAt: -Infinity };
let request, timer, lastHeard, destination;

function show(view, asked) {
  lastHeard = new Date();
  const fresh = document.createElement("template");
  fresh.innerHTML = view.html;
  const held = patch(byId("page"), fresh.content, !asked);
  byId("page").className = view.stale ? "stale" : "";
  byId("held").hidden = !held;
  document.title = view.title;
  byId("icon").href = byId("icon").dataset[view.level];
  if (byId("spoken").textContent !== view.headline) byId("spoken").textContent = view.headline;
  if ((location.search || "?") !== view.address) history.replaceState(null, "", view.address);
  const search = byId("search");
  if (search && search !== document.activeElement) search.value = search.defaultValue;
  charts.draw(view.figures);
  byId(destination)?.scrollIntoView({ block: "nearest" });
  destination = null;
}

// Nothing that was last heard may go on looking like the present.
function showOffline(reason) {
  document.title = "Disconnected · stream-topk";
  byId("icon").href = byId("icon").dataset.unknown;
  byId("page").className = "stale offline";
  byId("connection").textContent = byId("spoken").textContent = "Disconnected";
  for (const tab of document.querySelectorAll("#streams a")) {
    tab.className = tab.querySelector(".sign").ariaLabel = "unknown";
  }
  const age = lastHeard ? `The figures below are from ${lastHeard.toISOString().slice(11, 19)} UTC. ` : "";
  const status = byId("offline").content.cloneNode(true);
  status.querySelector("p").textContent = `${reason} ${age}Trying again.`;
  patch(byId("status"), status);
}

// A row that moved between a press and its release would lose the click, and one that moved just
// before the press would give it to its neighbour. What the reader asked for waits
// only for the release.
async function pointerAtRest(asked) {
  const began = performance.now();
  const aiming = (now) => now - pointer.aimedAt < AIMING_MS && now - began < LONGEST_AIM_MS;
  const pressing = (now) => pointer.down && now - began < PATIENCE_MS;
  while (pressing(performance.now()) || (!asked && aiming(performance.now()))) await pause(30);
}

async function refresh(asked = false) {
  cancel();
  const mine = (request = new AbortController());
  const started = performance.now();
  let wait = POLL_MS;
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const response = await fetch(api(`view${location.search}`), { signal });
    const view = response.ok && (await response.json());
    // A daemon that is slow to answer is asked less often.
    wait = Math.max(POLL_MS, 2 * (performance.now() - started));
    await pointerAtRest(asked);
    if (mine.signal.aborted) return;
    if (view) show(view, asked);
    else showOffline(`The daemon answered ${response.status} ${response.statusText}.`);
  } catch {
    if (mine.signal.aborted) return;
    showOffline("The daemon does not answer.");
  }
  timer = setTimeout(refresh, document.hidden ? 4 * wait : wait);
}

function cancel() {
  clearTimeout(timer);
  request?.abort();
}

// Built on the origin, because fetch refuses an address that holds a password.
const api = (path) => new URL(`api/v1/${path}`, location.origin + location.pathname);

// Changes apply to the address bar, not to the page last drawn, so that quick clicks add up.
function changed(changes) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of changes) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return `?${query}`;
}

function turned({ turn, by, last }) {
  const now = Math.min(Number(new URLSearchParams(location.search).get(turn)) || 1, last);
  return [[turn, String(Math.max(1, Math.min(now + Number(by), last)))]];
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-change], a[data-turn]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { dataset } = link;
  history.pushState(null, "", changed(dataset.turn ? turned(dataset) : new URLSearchParams(dataset.change)));
  destination = dataset.drill === "" ? "over-time" : dataset.drill;
  refresh(true);
});

document.addEventListener("input", ({ target }) => {
  if (target.id !== "search") return;
  history.replaceState(null, "", changed([["search", target.value], ["page", ""]]));
  cancel();
  timer = setTimeout(refresh, TYPING_MS, true);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, dialog") || !byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});

for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(type, (event) => {
    pointer.down = event.buttons > 0 && ["pointerdown", "pointermove"].includes(type);
    if (event.target.closest?.("a, button, tr, li")) pointer.aimedAt = performance.now();
  });
}

addEventListener("popstate", () => {
  document.activeElement.closest("#search")?.blur();
  refresh(true);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
enableActions(api, () => refresh(true));
refresh(true);
