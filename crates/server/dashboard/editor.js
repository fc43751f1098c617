// A small editor that asks `/infill` on every keystroke. The text area is transparent, and lies over a mirror that
// draws its text with the suggestion in it.

import { stream } from "./api.js";
import { element, find } from "./dom.js";
import { count, duration } from "./format.js";
import { chosenModel } from "./models.js";

const LIMITS = { n_predict: 64, t_max_predict_ms: 500, stop: ["\n\n"], temperature: 0 };
const KEYWORDS = "class|const|def|else|fn|for|from|function|if|import|in|let|not|pub|return|while";
const SYNTAX = new RegExp(`("""[^]*?"""|".*?"|\\b(?:${KEYWORDS})\\b)`);

const [code, mirror, outcome, accept] = ["#code", "#mirror", "#outcome", "#accept"].map((selector) => find(selector));
let suggestion = "";
/** The request for the cursor as it stands. */
let pending;

/** `onReply` is called when a suggestion is complete. */
export function startEditor(onReply) {
  const ask = () => suggest().then(onReply);
  const cursor = () => `${code.selectionStart} ${code.selectionEnd}`;
  code.setSelectionRange(code.value.length, code.value.length);
  let askedAt = cursor();
  // A keystroke fires both `input` and `selectionchange`.
  const follow = (event) => {
    if (event.type === "selectionchange" && cursor() === askedAt) return;
    askedAt = cursor();
    ask();
  };
  code.addEventListener("input", follow);
  code.addEventListener("focus", follow);
  document.addEventListener("selectionchange", follow);
  code.addEventListener("keydown", onKey);
  accept.addEventListener("click", () => insert(suggestion));
  for (const selector of ["#path", "#use-cache"]) find(selector).addEventListener("change", ask);
  show("");
}

function onKey(event) {
  if (event.isComposing || event.shiftKey) return;
  if (event.key === "Escape") {
    dismiss();
  } else if (event.key === "Tab" && suggestion) {
    event.preventDefault();
    insert(suggestion);
  } else if (event.key === "Enter") {
    event.preventDefault();
    const line = code.value.slice(0, code.selectionStart).split("\n").at(-1);
    insert(`\n${line.match(/^\s*/)[0]}${/[:{]$/.test(line) ? "    " : ""}`);
  }
}

function insert(text) {
  code.focus();
  // Nothing newer keeps the undo history.
  document.execCommand("insertText", false, text);
}

function dismiss() {
  pending?.abort();
  show("");
}

async function suggest() {
  dismiss();
  if (code.selectionStart !== code.selectionEnd) return;
  pending = new AbortController();
  const { signal } = pending;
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
  try {
    for await (const { content, timings } of stream("infill", request, signal)) {
      signal.throwIfAborted();
      show(suggestion + content);
      if (timings) report(timings);
    }
  } catch (error) {
    if (!signal.aborted) outcome.textContent = `No suggestion: ${error.message}`;
  }
}

function aroundCursor() {
  return [code.value.slice(0, code.selectionStart), code.value.slice(code.selectionStart)];
}

function show(text) {
  suggestion = text;
  accept.disabled = !text;
  const [before, after] = aroundCursor();
  // A last line that is empty would have no height.
  mirror.replaceChildren(...highlight(before), element("ins", "", text), ...highlight(`${after}\n`));
}

function highlight(text) {
  const mark = (piece) => element("span", piece.startsWith('"') ? "string" : "keyword", piece);
  return text.split(SYNTAX).map((piece, index) => (index % 2 ? mark(piece) : piece));
}

function report({ cache_n: reused, prompt_n: computed, prompt_ms: wait }) {
  const bold = (text) => element("b", "", text);
  const tokens = [bold(count(reused)), " reused, ", bold(count(computed)), " computed"];
  outcome.replaceChildren(...tokens, ", first token in ", bold(duration(wait / 1000)));
}
