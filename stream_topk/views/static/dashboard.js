// Keeps the page in step with the daemon. The address bar holds the whole selection; the daemon
// turns it into escaped HTML and chart descriptions, so nothing is computed here.
"use strict";

const POLL_MS = 1500;
const PATIENCE_MS = 8000;
const byId = (id) => document.getElementById(id);
const shown = new Map();
let request, timer, lastHeard;

function swap(id, html) {
  if (shown.get(id) === html) return;
  shown.set(id, html);
  const panel = byId(id);
  const focused = panel.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = panel.querySelector(".scroll")?.scrollLeft;
  panel.innerHTML = html;
  panel.hidden = !html.trim();
  if (scrolled) panel.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused) {
    const again = panel.querySelector(`[data-key="${CSS.escape(focused)}"]`);
    (again ?? panel.querySelector("a"))?.focus({ preventScroll: true });
  }
}

function show(view) {
  lastHeard = new Date();
  document.title = view.title;
  document.body.classList.toggle("stale", view.stale);
  byId("connection").textContent = view.clock;
  if (byId("spoken").textContent !== view.headline) byId("spoken").textContent = view.headline;
  byId("offline").hidden = true;
  byId("live").hidden = false;
  byId("figures").hidden = view.empty;
  for (const [id, html] of Object.entries(view.panels)) swap(id, html);
  charts.draw(view.figures);
}

function showOffline(reason) {
  document.title = "Disconnected · stream-topk";
  document.body.classList.add("stale");
  byId("connection").textContent = "Disconnected";
  const age = lastHeard ? `The figures below are from ${lastHeard.toLocaleTimeString()}. ` : "";
  byId("offline-detail").textContent = `${reason} ${age}Trying again.`;
  byId("offline").hidden = false;
  byId("live").hidden = true;
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const started = performance.now();
  try {
    const signal = AbortSignal.any([mine.signal, AbortSignal.timeout(PATIENCE_MS)]);
    // Built on the origin, because fetch refuses an address that holds a password.
    const address = new URL(`api/v1/view${location.search}`, location.origin + location.pathname);
    const response = await fetch(address, { signal });
    if (response.ok) show(await response.json());
    else showOffline(`The daemon answered ${response.status} ${response.statusText}.`);
  } catch {
    if (mine.signal.aborted) return;
    showOffline("The daemon does not answer.");
  }
  // A daemon that is slow to answer is asked less often, and a hidden tab asks rarely.
  const wait = Math.max(POLL_MS, 2 * (performance.now() - started));
  timer = setTimeout(refresh, document.hidden ? 10 * POLL_MS : wait);
}

function follow() {
  byId("search").value = new URLSearchParams(location.search).get("search") ?? "";
  refresh();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='?']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", link.getAttribute("href"));
  if ("drill" in link.dataset) byId("controls").scrollIntoView({ block: "nearest" });
  follow();
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});

byId("search").addEventListener("input", (event) => {
  const query = new URLSearchParams(location.search);
  query.set("search", event.target.value);
  query.delete("page");
  history.replaceState(null, "", `?${query}`);
  clearTimeout(timer);
  timer = setTimeout(refresh, 120);
});

addEventListener("popstate", follow);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
follow();
