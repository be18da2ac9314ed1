// Shows the cases of one cell. A device's details are loaded when one of its cells first opens.
"use strict";

const index = JSON.parse(document.getElementById("index").textContent);
const states = index.states.map(([name, sign, words]) => ({ name, sign, words }));
const loadedDetails = new Map();
const dialog = document.getElementById("cell");

function detailsOf(slug) {
  return new Promise((resolve, reject) => {
    if (loadedDetails.has(slug)) return resolve(loadedDetails.get(slug));
    const onload = () => resolve(loadedDetails.get(slug));
    document.head.append(element("script", { src: `devices/${slug}.js`, onload, onerror: reject }));
  });
}

function signOf(state) {
  return element("i", { className: "sign", ariaHidden: "true" }, state.sign);
}

function figure(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  // A cosine differs from 1 only in its late digits.
  if (value > 0.9999 && value < 1) return String(value);
  const short = Number(value.toPrecision(4));
  return Math.abs(short) < 0.001 ? short.toExponential() : String(short);
}

function seriesTable([name, points]) {
  const keys = [...new Set(points.flatMap(Object.keys))];
  const row = (tag, values) => element("tr", {}, values.map((v) => element(tag, {}, figure(v))));
  const rows = points.map((point) => row("td", keys.map((key) => point[key])));
  const table = element("table", { className: "figures" }, row("th", keys), rows);
  const scroll = element("div", { className: "scroll" }, table);
  return element("details", {}, element("summary", {}, name), scroll);
}

function caseView(one) {
  const state = states.find(({ name }) => name === one.state);
  const facts = (one.measurements ?? []).map(([name, value]) => `${name}: ${figure(value)}`);
  if (one.problems) facts.unshift(`${one.problems} problem${one.problems === 1 ? "" : "s"}`);
  const words = one.state === "known" && one.status !== "fail" ? `known ${one.status}` : state.words;
  const heading = element("h3", {},
    element("b", {}, one.dtype ?? "any"),
    element("span", { className: state.name }, signOf(state), words),
    element("small", {}, facts.join(" · ")));
  const link = one.link && element("a", { href: one.link, rel: "noopener noreferrer nofollow" }, one.link);
  return element("article", {}, heading,
    (one.known || link) && element("p", {}, one.known, " ", link),
    one.message && element(one.state === "unsupported" ? "small" : "pre", {}, one.message),
    one.repeat && element("pre", { className: "command" }, one.repeat),
    (one.series ?? []).map(seriesTable));
}

async function openCell(device, column, [id, sentence], dtype) {
  const kernel = column.kernel && `${column.kernel} (${column.origin} kernel)`;
  const cases = element("div", {}, "Loading…");
  document.getElementById("cell-body").replaceChildren(
    element("h2", { id: "cell-title" }, id),
    element("p", { className: "sentence" }, sentence),
    element("p", { className: "lead" },
      element("a", { href: `devices/${device.slug}.html` }, device.name),
      ["", ...[...device.about, kernel, ...device.marks].filter(Boolean)].join(" · ")),
    cases);
  if (!dialog.open) dialog.showModal();
  try {
    const details = await detailsOf(device.slug);
    const own = details.find((cell) => cell[0] === column.kernel && cell[1] === id)?.[2] ?? [];
    const rank = (one) => states.findIndex(({ name }) => name === one.state);
    const shown = own.filter((one) => !dtype || !one.dtype || one.dtype === dtype);
    cases.replaceChildren(...shown.sort((a, b) => rank(a) - rank(b)).map(caseView));
  } catch {
    cases.replaceChildren(`The details are in devices/${device.slug}.js, which did not load.`);
  }
}

/* assets/cell.js is written by xconform report */
