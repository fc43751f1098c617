// Polls the server while the page is visible, and draws only when it has news.

import { call, forgetKey, hasKey, setKey } from "./api.js";
import { drawPeriod, drawTiers } from "./charts.js";
import { coloured, find } from "./dom.js";
import { startEditor } from "./editor.js";
import { chosenModel, drawModels } from "./models.js";
import { drawRequests } from "./requests.js";

const POLL_MILLISECONDS = 1000;
/** A server that takes longer counts as hung. */
const TIMEOUT_MILLISECONDS = 5000;

/** Names what is drawn, so that the server can answer that nothing has changed. */
let tag;
let timer;
let pending;

async function poll() {
  clearTimeout(timer);
  pending?.abort();
  if (document.hidden) return;
  pending = new AbortController();
  const { signal: replaced } = pending;
  const signal = AbortSignal.any([replaced, AbortSignal.timeout(TIMEOUT_MILLISECONDS)]);
  try {
    const seconds = find("#periods :checked").value;
    const query = chosenModel() && `?model=${encodeURIComponent(chosenModel())}`;
    const headers = tag && { "If-None-Match": tag };
    const response = await call(`dashboard/data/${seconds}${query}`, { headers, signal });
    if (response.status === 401) {
      tag = undefined;
      askForKey();
    } else if (response.status !== 304) {
      draw(await response.json());
      tag = response.headers.get("ETag");
    }
  } catch {
    if (replaced.aborted) return;
    tag = undefined;
    setStatus("offline", "No answer from the server");
  }
  timer = setTimeout(poll, POLL_MILLISECONDS);
}

function reload() {
  tag = undefined;
  poll();
}

function draw({ models, tiers, snapshots, period, recent }) {
  drawPeriod(period);
  drawTiers(tiers, snapshots);
  drawRequests(recent);
  drawModels(models);
  const failed = models.filter((model) => model.status === "failed").map((model) => model.name);
  if (failed.length > 0) setStatus("failed", `Failed: ${failed.join(", ")}`);
  else setStatus("live", "Live");
  setLocked(false);
}

function setStatus(colour, text) {
  announce(coloured(colour, find("#status")), text);
}

function announce(node, text) {
  // A screen reader would read out every rewrite.
  if (node.textContent !== text) node.textContent = text;
}

function setLocked(isLocked) {
  find("#sign-in").hidden = !isLocked;
  find("main").hidden = isLocked;
  find("#periods").hidden = isLocked;
  find("#forget").hidden = !hasKey();
}

function askForKey() {
  const wasOpen = find("#sign-in").hidden;
  setStatus("locked", "Locked");
  setLocked(true);
  announce(find("#refusal"), hasKey() ? "The server does not know that key." : "");
  if (wasOpen) find("#key").focus();
}

find("#sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(find("#key").value.trim());
  event.target.reset();
  reload();
});
find("#forget").addEventListener("click", () => {
  forgetKey();
  // Nothing that was shown or typed under the key stays in the page.
  location.reload();
});
find("#periods").addEventListener("change", reload);
find("#models").addEventListener("change", reload);
document.addEventListener("visibilitychange", poll);
startEditor(poll);
poll();
