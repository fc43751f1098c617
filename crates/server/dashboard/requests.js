// The recent requests. Each prompt is a bar, cut into files or messages and coloured by where its tokens came from.

import { coloured, element, explained, find, swatch, titled, weighted } from "./dom.js";
import { clock, count, counted, duration, name } from "./format.js";

let drawn;

const origin = (source) => (source === "computed" ? source : `from ${name(source)}`);

export function drawRequests(requests) {
  // Drawing the same again would drop the reader's selection.
  const fingerprint = JSON.stringify(requests);
  if (fingerprint === drawn) return;
  drawn = fingerprint;

  const models = new Set(requests.map((request) => request.model));
  const tiers = new Set(requests.flatMap((request) => request.sources.map(([source]) => source)));
  tiers.delete("computed");
  const legend = [...[...tiers].sort(), "computed"].map((source) => swatch(source, origin(source)));
  find("#sources").replaceChildren(...legend);
  find("#requests").replaceChildren(...requests.map((request) => row(request, models.size > 1)));
  find("#no-requests").hidden = requests.length > 0;
}

function row(request, namesModel) {
  const { ended_milliseconds: ended, route, reason, place, sources } = request;
  const wait = titled("Time to the first token", element("b", "wait", duration(request.first_token_seconds)));
  const caption = element(
    "div",
    "caption",
    element("time", "", clock(ended)),
    element("code", "", namesModel ? `${route} ${request.model}` : route),
    explained(reason, coloured(reason, element("span", "reason", name(reason)))),
    element("span", "reuse", element("span", "sources", ...sources.flatMap(share)), wait),
  );
  return element("li", "", caption, ...(place ? [element("p", "place", `at ${place}`)] : []), bar(request));
}

function share([source, tokens], index) {
  return [index > 0 ? ", " : "", element("b", "", count(tokens)), ` ${origin(source)}`];
}

function bar({ sources, parts, prompt }) {
  const fills = sources.map(([source, tokens]) => weighted(tokens, coloured(source, element("i", ""))));
  // A request that was cut short never reached the rest.
  const unreached = sources.reduce((left, [, tokens]) => left - tokens, prompt);
  const part = ([label, tokens]) => {
    const text = element("span", "", label.split(/[\\/]/).at(-1));
    return titled(`${label}: ${counted(tokens, "token")}`, weighted(tokens, element("div", "", text)));
  };
  return element(
    "div",
    "bar",
    element("div", "fills", ...fills, weighted(unreached, element("i", ""))),
    element("div", "parts", ...parts.map(part)),
  );
}
