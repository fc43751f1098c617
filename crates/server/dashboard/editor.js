// A small editor that asks `/infill` on every keystroke. The text area is transparent, and lies over a mirror that
// draws its text and the suggestion. A suggestion never moves the mirror's text, so a click lands on what it points at.

import { stream } from "./api.js";
import { element, find } from "./dom.js";
import { count, duration } from "./format.js";
import { chosenModel } from "./models.js";

const LIMITS = { n_predict: 64, t_max_predict_ms: 500, stop: ["\n\n"], temperature: 0 };
const KEYWORDS = "class|const|def|else|fn|for|from|function|if|import|in|let|not|pub|return|while";
const SYNTAX = new RegExp(`("""[^]*?"""|".*?"|\\b(?:${KEYWORDS})\\b)`);

const [code, mirror, outcome, working, accept] = ["#code", "#mirror", "#outcome", "#working", "#accept"].map((id) =>
  find(id),
);
let suggestion = "";
/** The text and the selection as they were last seen. */
let seen;
/** The request for them. */
let pending;
/** Escape lets the next Tab leave the editor. */
let tabLeaves = false;

/** `onReply` is called when a suggestion is complete. */
export function startEditor(onReply) {
  const ask = () => {
    dismiss();
    if (code.selectionStart !== code.selectionEnd) return;
    pending = new AbortController();
    const { signal } = pending;
    // One keystroke or click fires several events, so the request waits until the cursor has come to rest.
    setTimeout(async () => {
      follow();
      if (!signal.aborted) await suggest(signal);
      if (!signal.aborted) onReply();
    });
  };
  const follow = () => {
    const state = `${code.selectionStart} ${code.selectionEnd} ${code.value}`;
    if (document.activeElement !== code || state === seen) return;
    seen = state;
    ask();
  };
  code.setSelectionRange(code.value.length, code.value.length);
  // `selectionchange` comes late, and a key must not accept the suggestion for another place.
  for (const type of ["input", "focus", "keydown"]) code.addEventListener(type, follow);
  document.addEventListener("selectionchange", follow);
  code.addEventListener("input", () => find(".cursor", mirror).scrollIntoView({ block: "nearest" }));
  code.addEventListener("keydown", onKey);
  code.addEventListener("blur", () => {
    tabLeaves = false;
  });
  accept.addEventListener("click", () => insert(suggestion));
  for (const selector of ["#path", "#use-cache"]) find(selector).addEventListener("change", ask);
  show("");
}

function onKey(event) {
  if (event.isComposing || event.shiftKey) return;
  if (event.key === "Escape") {
    dismiss();
  } else if (event.key === "Tab" && !tabLeaves) {
    event.preventDefault();
    if (suggestion) insert(suggestion);
  } else if (event.key === "Enter") {
    event.preventDefault();
    const line = lastLine(aroundCursor()[0]);
    insert(`\n${line.match(/^\s*/)[0]}${/[:{]$/.test(line) ? "    " : ""}`);
  }
  tabLeaves = event.key === "Escape";
}

function insert(text) {
  code.focus();
  // Nothing newer keeps the undo history.
  document.execCommand("insertText", false, text);
}

function dismiss() {
  pending?.abort();
  working.hidden = true;
  show("");
}

async function suggest(signal) {
  const [before, after] = aroundCursor();
  const request = {
    ...LIMITS,
    model: chosenModel() || null,
    input_prefix: before,
    input_suffix: after,
    path: find("#path").value || null,
    cache_prompt: find("#use-cache").checked,
    response_fields: ["content", "timings"],
  };
  let text = "";
  working.hidden = false;
  try {
    for await (const { content, timings } of stream("infill", request, signal)) {
      signal.throwIfAborted();
      text += content;
      // Tab must not insert what cannot be seen.
      if (text.trim()) show(text);
      if (timings) report(timings);
    }
  } catch (error) {
    if (!signal.aborted) outcome.textContent = `No suggestion: ${error.message}`;
  }
  if (!signal.aborted) working.hidden = true;
}

const lastLine = (text) => text.slice(text.lastIndexOf("\n") + 1);

function aroundCursor() {
  return [code.value.slice(0, code.selectionStart), code.value.slice(code.selectionStart)];
}

function show(text) {
  suggestion = text;
  accept.disabled = !text;
  const [before, after] = aroundCursor();
  const ghost = element("ins", "", text);
  // Text after the cursor would have to make room, so there the suggestion floats under the line, and repeats it.
  const drawn = text && after.trim() ? element("span", "floating", lastLine(before), ghost) : ghost;
  // A last line that is empty would have no height.
  mirror.replaceChildren(...highlight(before), element("span", "cursor"), drawn, ...highlight(`${after}\n`));
}

function highlight(text) {
  const mark = (piece) => element("span", piece.startsWith('"') ? "string" : "keyword", piece);
  return text.split(SYNTAX).map((piece, index) => (index % 2 ? mark(piece) : piece));
}

function report({ cache_n: reused, prompt_n: computed, prompt_ms: wait }) {
  const bold = (text) => element("b", "", text);
  const tokens = [bold(count(reused)), " reused, ", bold(count(computed)), " computed"];
  outcome.replaceChildren(
    suggestion ? "" : "No suggestion. ",
    ...tokens,
    ", first token in ",
    bold(duration(wait / 1000)),
  );
}
