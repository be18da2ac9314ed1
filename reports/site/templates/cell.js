// Shows the cases of one cell.
"use strict";

const dialog = byId("cell");
const breakable = (id) => id.split(/(?<=\.)/).flatMap((part) => [part, element("wbr", {})]);

function signOf(kind) {
  return element("i", { className: "sign", ariaHidden: "true" }, index.kinds[kind][0]);
}

function marked(kind, text = index.kinds[kind][1]) {
  return element("span", { className: `reach ${kind}` }, signOf(kind), text);
}

function findingLink(slug, { title }) {
  return element("a", { href: `findings/${slug}.html` }, title);
}

function figure(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  // A cosine differs from 1 only in its late digits.
  if (value > 0.9999 && value < 1) return String(value);
  const short = Number(value.toPrecision(4));
  return Math.abs(short) < 0.001 ? short.toExponential() : String(short);
}

function tableView(heads, rows, className = "figures") {
  const head = element("thead", {}, element("tr", {}, heads.map((x) => element("th", { scope: "col" }, x))));
  const body = rows.map((row) => element("tr", {}, row.map((x) => element("td", {}, x))));
  const table = element("table", { className }, head, element("tbody", {}, body));
  table.style.setProperty("--columns", heads.length);
  return element("div", { className: "scroll" }, table);
}

// Files without `work` have the time of one call of the other way, which may do more work or less.
function timingView({ call, m, n, k, tflops, against, ratio, low, high, work, ...rest }, kernel) {
  if (work === undefined && ratio && rest.seconds) rest["against seconds"] = ratio * rest.seconds;
  return { kernel, call: call ?? `${m}x${n}x${k}`, tflops, against, ratio, low, high, ...rest };
}

function seriesView([name, points], kernel) {
  const named = {
    call: "product", tflops: "TFLOP/s", ratio: "speed ratio", low: "ratio from", high: "ratio to",
    "against seconds": "its seconds for as much work",
  };
  if (name === "throughput") points = points.map((point) => timingView(point, kernel));
  const keys = [...new Set(points.flatMap(Object.keys))];
  const heads = keys.map((key) => (Object.hasOwn(named, key) ? named[key] : key));
  const rows = points.map((point) => keys.map((key) => figure(point[key])));
  return element("details", {}, element("summary", {}, name), tableView(heads, rows));
}

function commandView({ repeat, caveat }) {
  const button = element("button", { type: "button", className: "copy", ariaLabel: "Copy the repeat command" }, "Copy");
  const command = element("div", { className: "command" }, element("pre", {}, repeat), button);
  return element("div", {}, command, caveat && element("small", {}, caveat));
}

function caseView(one, findings, several) {
  const state = states[one.state];
  const facts = (one.measurements ?? []).map(([name, value]) => `${name}: ${figure(value)}`);
  const word = state.word === "known failure" && one.status !== "fail" ? `known ${one.status}` : state.word;
  const heading = element("h3", {},
    element("b", {}, several && `${one.kernel || "device"} `, one.dtype ?? "any"),
    marked(state.kind, word),
    element("small", {}, [one.inputs, ...facts].filter(Boolean).join(" · ")));
  const causes = one.findings ?? [];
  const unattributed = causes.length > 0 && element("small", {}, "The results do not say which of these findings this message is about:");
  return element("article", {}, heading,
    causes.map(({ slug, count, message, repeat, caveat }) => element("div", { className: "cause" },
      element("p", {}, findingLink(slug, findings[slug]), " ", marked(findings[slug].kind), element("small", {}, count)),
      message && element("pre", {}, message),
      repeat && commandView({ repeat, caveat }))),
    one.message && (causes.length ? [unattributed, element("pre", {}, one.message)] : element("q", {}, one.message)),
    one.gaps && element("ul", { className: "gaps" }, one.gaps.map((line) => element("li", {}, line))),
    one.repeat && commandView(one),
    (one.series ?? []).map((series) => seriesView(series, one.kernel)));
}

async function openCell(device, column, [id, sentence], dtype) {
  const kernels = column.parts.map(({ kernel }) => kernel);
  const named = column.parts.map(({ kernel, origin }) => kernel && `${kernel} (${origin} kernel)`);
  const cases = element("div", {}, "Loading…");
  byId("cell-body").replaceChildren(
    element("h2", { id: "cell-title" }, breakable(id)),
    element("p", { className: "sentence" }, sentence),
    element("p", { className: "lead" },
      element("a", { href: `devices/${device.slug}.html` }, device.title),
      ["", ...[...device.about.slice(1), ...named, ...device.marks].filter(Boolean)].join(" · ")),
    cases);
  if (!dialog.open) dialog.showModal();
  try {
    const { cells, findings } = await load(`devices/${device.slug}.js`);
    const own = cells.filter((cell) => kernels.includes(cell[0]) && cell[1] === id);
    const shown = own.flatMap(([kernel, , some]) => some.map((one) => ({ ...one, kernel })))
      .filter((one) => !dtype || !one.dtype || one.dtype === dtype)
      .sort((a, b) => a.state - b.state);
    cases.replaceChildren(...shown.map((one) => caseView(one, findings, own.length > 1)));
  } catch (error) {
    cases.replaceChildren(retryView(error, () => openCell(device, column, [id, sentence], dtype)));
  }
}
