// Draws status.json once a second. Names come from users' data, so they only ever enter the page
// as text nodes: nothing here parses HTML.
"use strict";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;

function bytes(count) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log10(count) / 3)));
  return `${brief(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${whole(Math.max(0, seconds) / length)} ${unit}`;
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function card(title, ...children) {
  return element("section", "", element("h2", "", title), ...children);
}

// Each column is [heading, key] for text, or [heading, key, format] for numbers.
function table(columns, rows) {
  if (!rows.length) return element("p", "quiet", "None yet.");
  const heading = ([title, , format]) => element("th", format && "number", title);
  const cell = (row, [, key, format]) =>
    element("td", format && "number", row[key] == null ? "" : (format ?? String)(row[key]));
  const line = (row) => element("tr", "", ...columns.map((column) => cell(row, column)));
  return element("table", "", element("tr", "", ...columns.map(heading)), ...rows.map(line));
}

// Draws [x, y] points as a line, filled to zero.
function chart(points) {
  const shape = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const svg = shape("svg");
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  if (points.length < 2) return svg;
  const [left, right] = [points[0][0], points.at(-1)[0]];
  const heights = points.map(([, y]) => y);
  const [low, high] = [Math.min(0, ...heights), Math.max(0, ...heights)];
  const place = ([x, y]) =>
    `${(100 * (x - left)) / (right - left)},${100 - (100 * (y - low)) / (high - low || 1)}`;
  const outlines = { polygon: [[left, 0], ...points, [right, 0]], polyline: points };
  for (const [tag, outline] of Object.entries(outlines)) {
    svg.appendChild(shape(tag)).setAttribute("points", outline.map(place).join(" "));
  }
  return svg;
}

function rates({ samples, totals }) {
  const rate = (title, key, format) => {
    const latest = samples.slice(-3).map((sample) => sample[key]);
    const mean = latest.reduce((sum, value) => sum + value, 0) / (latest.length || 1);
    const isRate = key in totals;
    return card(
      title,
      element("p", "figure", isRate ? `${format(mean)}/s` : format(latest.at(-1) ?? 0)),
      element("p", "quiet", isRate ? `${format(totals[key])} in all` : "records to go"),
      chart(samples.map((sample, index) => [index, sample[key]])),
    );
  };
  return [
    rate("Throughput", "bytes", bytes),
    rate("Records", "records", brief),
    rate("Matches", "matches", brief),
    rate("Updates", "updates", brief),
    rate("Lag", "lag", brief),
  ];
}

function tables({ rules, recent, rejected, inputs }) {
  const matchColumns = [["stream", "stream"], ["rule", "rule"], ["end", "end", whole]];
  const counts = ["partitions", "streams", "lag"].map((key) => [key, key, whole]);
  return [
    rules.length && card("Top rules", table([["rule", 0], ["matches", 1, whole]], rules)),
    recent.length && card("Recent matches", table(matchColumns, recent)),
    card("Inputs", table([["topic", "topic"], ...counts], inputs)),
    rejected.length && card("Rejected", table([["reason", 0], ["records", 1, whole]], rejected)),
  ].filter(Boolean);
}

function model({ name, algorithm, version, updates, states, published, diverged, curve, policy }) {
  const age = published ? `, ${duration((Date.now() - published) / 1000)} old` : "";
  const facts = [algorithm, `${whole(updates)} updates`, `${whole(states)} states`];
  const reward = (when, point) => element("span", "", point ? `${when} ${precise(point[1])}` : "");
  const ends = [reward("at first", curve[0]), "mean reward", reward("now", curve.at(-1))];
  const byState = (a, b) => a.state.localeCompare(b.state, "en", { numeric: true });
  const columns = [["state", "state"], ["best action", "best"], ["value", "value", precise]];
  return card(
    name,
    element("p", "quiet", [...facts, `policy ${version ?? 0}${age}`].join(" · ")),
    diverged ? element("p", "bad", "Its values diverged, so it is no longer published.") : "",
    chart(curve),
    element("p", "quiet ends", ...ends),
    table([...columns, ["visits", "visits", whole]], policy.sort(byState)),
  );
}

function fill(id, children) {
  document.getElementById(id).replaceChildren(...children);
}

function showState(text) {
  fill("state", [text]);
  document.getElementById("state").classList.toggle("ready", text === "ready");
}

function draw(status) {
  showState(status.waiting_for ?? "ready");
  fill("uptime", [`up ${duration(status.uptime)}`]);
  const problem = (text) => card("The old rules are still in use", element("pre", "", text));
  fill("problems", status.problems.map(problem));
  fill("rates", rates(status));
  fill("tables", tables(status));
  fill("models", status.models.map(model));
}

async function refresh() {
  setTimeout(refresh, 1000);
  // Drawing would undo a selection that the reader is about to copy.
  if (document.hidden || getSelection().toString()) return;
  const answer = fetch("status.json", { signal: AbortSignal.timeout(5000) });
  await answer.then((response) => response.json()).then(draw, () => showState("not answering"));
}

refresh();
