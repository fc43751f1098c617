// The headline figures, the tiers, and three charts over the same buckets of time.

import { coloured, element, explained, find, swatch, titled, weighted } from "./dom.js";
import { bytes, count, counted, duration, NOTHING, name, percent } from "./format.js";

const sum = (counts) => counts.reduce((total, [, number]) => total + number, 0);
const requestsOf = (tally) => sum(Object.entries(tally.reasons));
const missesOf = (tally) => Object.entries(tally.reasons).filter(([reason]) => reason !== "hit");

export function drawPeriod(period) {
  drawHeadline(period.total);
  drawHitRate(period);
  drawMisses(period);
  drawLookup(period);
}

export function drawTiers(tiers, snapshots) {
  const cells = ({ name: tier, used_bytes: used, capacity_bytes: capacity }) => {
    const level = element("i", "");
    level.style.width = `${Math.min(100, (100 * used) / capacity)}%`;
    const held = snapshots.filter((group) => group.tier === tier).reduce((total, group) => total + group.count, 0);
    const states = held > 0 ? `, with ${counted(held, "snapshot")}` : "";
    const amount = element("span", "note", element("b", "", bytes(used)), ` of ${bytes(capacity)}${states}`);
    const title = explained(tier, element("h2", "", name(tier)));
    return [title, coloured(tier, element("div", "meter", ...(used ? [level] : []))), amount];
  };
  find("#tiers").replaceChildren(...tiers.flatMap(cells));
}

function drawHeadline(total) {
  const { reused, computed, first_token: wait } = total;
  find("#reused").textContent = count(reused);
  find("#reused-note").textContent = `of ${counted(reused + computed, "prompt token")}`;
  find("#first-token").textContent = wait ? duration(wait.median_seconds) : NOTHING;
  find("#first-token-note").textContent = `median of ${counted(requestsOf(total), "request")}`;
}

function drawHitRate(period) {
  const { reused, computed, without_snapshot: repeated } = period.total;
  drawChart("#hit-rate", period, {
    figure: [percent(reused, reused + computed), "of prompt tokens"],
    ticks: ["0", "50%", "100%"],
    legend: [
      swatch("reused", "reused", count(reused)),
      swatch("computed", "computed", count(computed)),
      ...(repeated > 0 ? [swatch("no_snapshot", "of those, for lack of a snapshot", count(repeated))] : []),
    ],
    stack: (tally) => [
      ["reused", tally.reused],
      ["no_snapshot", tally.without_snapshot],
      ["computed", tally.computed - tally.without_snapshot],
    ],
    describe: (tally) => `${percent(tally.reused, tally.reused + tally.computed)} reused`,
  });
}

function drawMisses(period) {
  const misses = missesOf(period.total).sort(([, a], [, b]) => b - a);
  const most = Math.max(1, ...period.buckets.filter(Boolean).map((tally) => sum(missesOf(tally))));
  // Twice a round number, so that the middle line has a round one too.
  const unit = 2 * 10 ** Math.floor(Math.log10(Math.ceil(most / 2)));
  const top = Math.ceil(most / unit) * unit;
  drawChart("#misses", period, {
    figure: [count(sum(misses)), `of ${counted(requestsOf(period.total), "request")}`],
    ticks: [0, top / 2, top].map(count),
    legend: misses.map(([reason, requests]) => swatch(reason, name(reason), count(requests))),
    stack: (tally) => [...missesOf(tally), ["none", top - sum(missesOf(tally))]],
    describe: (tally) =>
      Object.entries(tally.reasons)
        .map(([reason, requests]) => `${count(requests)} ${name(reason)}`)
        .join(", "),
  });
}

/** The scale is logarithmic, since RAM takes microseconds and a disk milliseconds. */
function drawLookup(period) {
  const { lookup } = period.total;
  const power = (seconds) => Math.log10(Math.max(seconds, 1e-6)) + 6;
  const slowest = Math.max(1e-2, ...period.buckets.map((tally) => tally?.lookup.p99_seconds ?? 0));
  const top = 2 * Math.ceil(power(slowest) / 2);
  drawChart("#lookup", period, {
    figure: [lookup ? duration(lookup.median_seconds) : NOTHING, "median"],
    ticks: [0, top / 2, top].map((tick) => duration(Number(`1e${tick - 6}`))),
    legend: [swatch("median", "median"), swatch("tail", "99th percentile", lookup ? duration(lookup.p99_seconds) : "")],
    stack: ({ lookup: { median_seconds: median, p99_seconds: tail } }) => [
      ["none", power(median)],
      ["median", 0],
      ["tail", power(tail) - power(median)],
      ["none", top - power(tail)],
    ],
    describe: ({ lookup }) => `median ${duration(lookup.median_seconds)}, 99% within ${duration(lookup.p99_seconds)}`,
  });
}

/** `stack` gives a bucket's colours from the bottom up, with amounts that share its column's height. */
function drawChart(selector, { buckets, bucket_seconds: width }, { figure, ticks, legend, stack, describe }) {
  const ago = (index) => (index < buckets.length ? `${duration((buckets.length - index) * width)} ago` : "now");
  const column = (tally, index) => {
    if (!tally) return element("div", "");
    const layers = stack(tally).map(([colour, amount]) => weighted(amount, coloured(colour, element("i", ""))));
    return titled(`${ago(index + 1)}: ${describe(tally)}`, element("div", "", ...layers));
  };
  const labels = (className, texts) => element("div", className, ...texts.map((text) => element("span", "", text)));
  const chart = find(selector);
  find(".figure", chart).replaceChildren(figure[0], element("span", "note", figure[1]));
  find(".legend", chart).replaceChildren(...legend);
  find(".plot", chart).replaceChildren(
    labels("ticks", ticks),
    element("div", "columns", ...buckets.map(column)),
    labels("times", [0, buckets.length].map(ago)),
  );
}
