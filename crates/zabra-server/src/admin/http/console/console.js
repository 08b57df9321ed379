// Names and data belong to users. They reach the page only as text nodes, never as markup.

const POLL_MS = 1000;
const SAMPLES = 60;
const SERIES = ["reads", "writes"];
const PLOT = { left: 44, right: 556, top: 8, bottom: 112 };

const byId = (id) => document.getElementById(id);
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

function build(element, attributes, children) {
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, value));
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Members

function memberRow(member) {
  const cell = (text, style = "") => html("td", { class: style }, text);
  const who = [cell(member.id), cell(member.address || "none"), cell(member.role, member.role)];
  if ("trouble" in member) {
    return html("tr", {}, ...who, html("td", { class: "bad", colspan: 5 }, `unreachable: ${member.trouble}`));
  }
  const state = member.ready ? cell("ready", "good") : cell("no quorum", "bad");
  const digest = member.agrees === null ? cell("unknown") : member.agrees ? cell("agrees", "good") : cell("differs", "bad");
  return html("tr", {}, ...who, state, cell(member.zxid), cell(member.lag), cell(member.sessions), digest);
}

async function showMembers() {
  const { id, version, members } = await fetchJson("console/members");
  byId("identity").textContent = `member ${id} · ${version}`;
  byId("members").replaceChildren(...members.map(memberRow));
}

// Plots

const samples = [];
let previous = null;

/** The least of 1, 2, 5, 10, 20... times a power of ten that is not below `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 5, 10].map((step) => step * power).find((bound) => bound >= value);
}

function plot(measure) {
  const values = (series) => samples.map((sample) => sample[series][measure]);
  const top = roundUp(Math.max(0, ...SERIES.flatMap(values)));
  const x = (index) => PLOT.right - ((samples.length - 1 - index) * (PLOT.right - PLOT.left)) / (SAMPLES - 1);
  const y = (value) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT.left - 6, y: y(value) + 4, "text-anchor": "end" }, short(value)),
  ]);
  const lines = SERIES.map((series) =>
    svg("polyline", { class: series, points: values(series).map((value, index) => `${x(index)},${y(value)}`).join(" ") }),
  );
  const ends = [svg("text", { x: PLOT.left, y: 130 }, "a minute ago"), svg("text", { x: PLOT.right, y: 130, "text-anchor": "end" }, "now")];
  byId(measure).replaceChildren(...grid, ...ends, ...lines);
  byId(`${measure}-legend`).replaceChildren(
    ...SERIES.map((series) => html("span", { class: series }, `${series} ${short(values(series).at(-1) ?? 0)}`)),
  );
}

async function showLoad() {
  const load = await fetchJson("console/load");
  byId("totals").textContent = `${load.znodes.toLocaleString("en")} znodes · ${load.sessions.toLocaleString("en")} sessions`;
  // After a restart the counters start again, and that one interval is skipped.
  if (previous && load.uptime > previous.uptime) {
    const since = (series) => {
      const count = load[series].count - previous[series].count;
      const seconds = load[series].seconds - previous[series].seconds;
      return { rate: count / (load.uptime - previous.uptime), latency: count ? (1000 * seconds) / count : 0 };
    };
    samples.push({ reads: since("reads"), writes: since("writes") });
    samples.splice(0, samples.length - SAMPLES);
  }
  previous = load;
  plot("rate");
  plot("latency");
}

// The tree

const link = (text, place) => html("a", { href: `#${new URLSearchParams(place)}` }, text);
const childPath = (parent, name) => `${parent === "/" ? "" : parent}/${name}`;
let shown = null;

function crumbs(path) {
  const names = path.split("/").filter(Boolean);
  const steps = names.flatMap((name, index) => [" / ", link(name, { path: `/${names.slice(0, index + 1).join("/")}` })]);
  return [link("root", { path: "/" }), ...steps];
}

function facts(znode) {
  const all = {
    Bytes: znode.bytes,
    Children: znode.childCount,
    Version: znode.version,
    "Created by": znode.czxid,
    "Set by": znode.mzxid,
    "Set at": znode.mtime ? new Date(znode.mtime).toISOString() : null,
    Session: znode.owner,
  };
  const known = Object.entries(all).filter(([, value]) => value !== null);
  return known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)));
}

async function showZnode() {
  const hash = location.hash;
  const place = new URLSearchParams(hash.slice(1));
  const path = place.get("path") ?? "/";
  const znode = await fetchJson(`console/znode?${place}`).catch((error) => ({ refusal: error.message, children: [] }));
  // Redrawing the same thing would undo the reader's selection.
  const picture = JSON.stringify([hash, znode]);
  if (hash !== location.hash || picture === shown) return;
  shown = picture;
  const names = znode.children.map((name) => link(name, { path: childPath(path, name) }));
  if (znode.more) names.push(link("next page…", { path, after: znode.children.at(-1) }));
  byId("crumbs").replaceChildren(...crumbs(path));
  byId("children").replaceChildren(...names.map((name) => html("li", {}, name)));
  byId("stat").replaceChildren(...("refusal" in znode ? [html("p", { class: "bad" }, znode.refusal)] : facts(znode)));
  byId("data").textContent = (znode.data ?? "") + (znode.truncated ? "…" : "");
}

async function poll(show) {
  try {
    await show();
    byId("trouble").hidden = true;
  } catch (error) {
    byId("trouble").textContent = `This member does not answer: ${error.message}`;
    byId("trouble").hidden = false;
  }
  setTimeout(poll, POLL_MS, show);
}

addEventListener("hashchange", showZnode);
[showMembers, showLoad, showZnode].forEach(poll);
