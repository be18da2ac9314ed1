// Draws the findings and the checks that pass the filters.
"use strict";

// A page is bounded, so that drawing stays quick however many results there are.
const PAGE = { devices: 6, kernels: 8, cells: 1000, rows: 200, findings: 20 };
const SHOW = new Map([
  ["failures", fails],
  ["new", (state) => fails(state) && state.word !== "known failure"],
  ["open", ({ kind }) => kind === "untested" || kind === "partial"],
  ["unsupported", ({ kind }) => kind === "unsupported"],
]);
const causes = [...byId("causes").children].map((item) => ({
  item,
  where: JSON.parse(item.dataset.where),
  text: `${item.textContent} ${item.dataset.words}`.toLowerCase(),
}));

const rankOf = (code) => code % states.length;
const dtypeOf = (code) => index.dtypes[Math.floor(code / states.length) % index.dtypes.length];
const textOf = (code) => Math.floor(code / states.length / index.dtypes.length);

// A word that is a dtype means that dtype, so that "f16" does not find bf16.
function query() {
  const all = (view.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const dtypes = all.filter((word) => index.dtypes.includes(word));
  const words = all.filter((word) => !dtypes.includes(word));
  const { texts = [], findings = {} } = loaded.get("assets/search.js") ?? {};
  const lacking = (text, some = words) => some.filter((word) => !text.includes(word));
  return { dtypes, texts, findings, lacking };
}

// One page of some items, and links to the pages on either side.
function paged(what, items, size, at) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(Math.max(0, parseInt(view[what]) || 0), last);
  const link = (to, text) => element("a", { href: address({ [what]: to, at }) }, text);
  const range = `${page * size + 1}–${Math.min(items.length, (page + 1) * size)}`;
  const links = last > 0 && element("span", {},
    page > 0 && link(page - 1, "‹ previous"), ` ${what} ${range} `, page < last && link(page + 1, "next ›"));
  return [items.slice(page * size, (page + 1) * size), links || ""];
}

// The findings that pass the filters.
function findingsShown({ dtypes, texts, findings, lacking }) {
  const there = ([device, kernels, own]) =>
    (!view.device || device === view.device) &&
    (!view.kernel || kernels.includes(view.kernel)) &&
    (!view.dtype || own.includes(view.dtype)) &&
    (!dtypes.length || dtypes.some((dtype) => own.includes(dtype)));
  return causes.filter(({ item, where, text }) => {
    const rest = lacking(text);
    const said = () => findings[item.dataset.slug]?.some((place) => !lacking(texts[place], rest).length);
    return where.some(there) && (!rest.length || said());
  });
}

function drawFindings() {
  const all = findingsShown(query());
  const [page, links] = paged("findings", all, PAGE.findings, "findings");
  for (const cause of causes) cause.item.hidden = !page.includes(cause);
  byId("finding-pages").replaceChildren(links);
  byId("found").textContent = causes.length
    ? `${all.length} of ${counted(causes.length, "finding")}`
    : "Nothing fails in these results.";
}

// A column of several kernels: those that answer for the device, or the rest of one origin.
function folded(device) {
  const groups = groupBy(device.columns, ({ answers, origin }) => (answers ? "own" : origin));
  return [...groups].map(([name, parts]) => ({ key: `*${name}`, parts }));
}

const unfolded = (device) => device.columns.map((part) => ({ key: part.kernel, parts: [part] }));

// The devices and rows that have a case which passes the filters, and the cases of a cell.
function selection() {
  const { dtypes, texts, lacking } = query();
  const rest = index.requirements.map((both) => lacking(both.join(" ").toLowerCase()));
  const show = SHOW.get(view.show);
  // A case with no dtype holds for all.
  const typed = (code) =>
    (!view.dtype || ["", view.dtype].includes(dtypeOf(code))) && (!dtypes.length || dtypes.includes(dtypeOf(code)));
  const wanted = (code, row) => typed(code) && (!show || show(states[rankOf(code)])) &&
    (!rest[row].length || !lacking(texts[textOf(code)] ?? "", rest[row]).length);
  const rows = new Set();
  const matches = ({ kernel, cells }) => {
    if (view.kernel && kernel !== view.kernel) return false;
    const own = Object.keys(cells).filter((row) => cells[row].some((code) => wanted(code, row)));
    own.forEach((row) => rows.add(Number(row)));
    return own.length > 0;
  };
  const devices = [...document.querySelectorAll("#answers [data-slug]")]
    .map((row) => index.devices.find(({ slug }) => slug === row.dataset.slug))
    .filter(({ slug }) => !view.device || slug === view.device)
    .map((device) => ({ ...device, columns: device.columns.filter(matches) }))
    .filter(({ columns }) => columns.length);
  const casesIn = ({ parts }, row) => parts.flatMap(({ cells }) => cells[row] ?? []).filter(typed);
  return { devices, rows: [...rows].sort((a, b) => a - b), casesIn };
}

function chip(code) {
  const { kind, word } = states[rankOf(code)];
  return element("span", { className: `chip ${kind}` }, signOf(kind), dtypeOf(code) || word);
}

// With room, each case by its dtype. Without, how many are in each state, worst first.
function cellView(device, column, row, own, roomy) {
  if (!own.length) return element("td", {});
  const ranked = own.map((code) => states[rankOf(code)]).sort((a, b) => states.indexOf(a) - states.indexOf(b));
  const counts = [...groupBy(ranked, (state) => (fails(state) ? "fail" : state.word))]
    .map(([word, some]) => `${some.length} ${word}`);
  const [{ kind }, id] = [ranked[0], index.requirements[row][0]];
  const href = address({ cell: id, on: device.slug, with: column.key });
  const ariaLabel = `${id}, ${device.name} ${columnName(column)}, ${counts.join(", ")}`;
  const content = roomy ? own.map(chip)
    : [signOf(kind), ...counts.join(",\n ").split("\n").map((text, place) => (place ? element("small", {}, text) : text))];
  return element("td", { className: roomy ? "each" : kind }, element("a", { href, ariaLabel }, content));
}

function columnName({ parts }) {
  const names = parts.map(({ kernel }) => kernel).filter(Boolean);
  return names.length > 2 ? `${names.length} kernels` : names.join(", ") || "device";
}

function head(devices) {
  const names = devices.map((device) =>
    element("th", { colSpan: device.columns.length, scope: "colgroup", title: device.about.join(" · ") },
      element("a", { href: `devices/${device.slug}.html` }, device.name),
      element("small", {}, device.brief.join(" · "))));
  const kernels = devices.flatMap(({ slug, columns }) => columns.map((column) => {
    const name = columnName(column);
    const apart = { href: address({ device: slug, devices: "", rows: "" }), title: "Show each kernel" };
    return element("th", { scope: "col" }, column.parts.length > 1 ? element("a", apart, name) : name,
      element("small", {}, column.parts[0].origin || "no kernel"));
  }));
  const corner = element("th", { rowSpan: 2, className: "corner" }, "Requirement");
  return element("thead", {}, element("tr", {}, corner, names), element("tr", {}, kernels));
}

function drawMatrix() {
  const all = selection();
  const [some, deviceLinks] = paged("devices", all.devices, PAGE.devices, "matrix");
  const fold = some.length > 1 && some.flatMap(unfolded).length > PAGE.kernels;
  const devices = some.map((device) => ({ ...device, columns: (fold ? folded : unfolded)(device) }));
  const columns = devices.flatMap((device) => device.columns.map((column) => [device, column]));
  const height = Math.min(PAGE.rows, Math.ceil(PAGE.cells / columns.length));
  const [rows, rowLinks] = paged("rows", all.rows, height, "matrix");
  const roomy = columns.length <= 2 && !view.dtype;
  const body = element("tbody", {}, rows.map((row) => {
    const [id, sentence] = index.requirements[row];
    const breakable = id.split(/(?<=\.)/).flatMap((part) => [part, element("wbr", {})]);
    const cells = columns.map(([device, column]) => cellView(device, column, row, all.casesIn(column, row), roomy));
    return element("tr", {}, element("th", { scope: "row" }, breakable, element("small", {}, sentence)), cells);
  }));
  byId("grid").replaceChildren(...(rows.length ? [head(devices), body] : []));
  byId("pages").replaceChildren(deviceLinks, rowLinks);
  byId("count").textContent = rows.length
    ? `${all.rows.length} of ${index.requirements.length} requirements, on ${counted(all.devices.length, "device")}`
    : "No check matches.";
}

// A browser scrolls to the focus as if the sticky row and column were not there.
byId("grid").addEventListener("focusin", ({ target }) => {
  if (!target.matches("tbody a:focus-visible")) return;
  const { width, height } = document.querySelector("#grid .corner").getBoundingClientRect();
  byId("grid").parentElement.style.scrollPadding = `${height + 1}px 0 0 ${width + 1}px`;
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
});
