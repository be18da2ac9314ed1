// Draws the full matrix. All state is in the address after "#", so any view can be shared.
"use strict";

// A page of the matrix is bounded, so that drawing stays quick however many results there are.
const PAGE = { devices: 8, cells: 2500, rows: 200 };
const SHOW = new Map([
  ["failures", ["crash", "timeout", "fail", "flaky", "known"]],
  ["new", ["crash", "timeout", "fail", "flaky"]],
  ["open", ["not-run", "inconclusive"]],
  ["unsupported", ["unsupported"]],
]);
const controls = [...document.querySelectorAll("select[name], input[name]")];
const groupAnswers = grouper(document.getElementById("answers"));
const groupGains = grouper(document.getElementById("gains"));
let view, drawn;

function address(changes) {
  const pairs = Object.entries({ ...view, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(pairs)}`;
}

const rankOf = (code) => code % states.length;
const dtypeOf = (code) => index.dtypes[Math.floor(code / states.length)];

// The codes of a cell's cases. A case with no dtype holds for all.
function casesIn(column, row) {
  const codes = column.cells[row] ?? [];
  return view.dtype ? codes.filter((code) => ["", view.dtype].includes(dtypeOf(code))) : codes;
}

// The devices and rows that have a case which passes the filters.
function selection() {
  const words = (view.q ?? "").toLowerCase().split(/\s+/);
  const named = index.requirements.map((texts) => {
    const text = texts.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const show = SHOW.get(view.show);
  const shown = (code) => !show || show.includes(states[rankOf(code)].name);
  const rows = new Set();
  const matches = (column) => {
    if (view.kernel && column.kernel !== view.kernel) return false;
    const own = Object.keys(column.cells).filter((row) => named[row] && casesIn(column, row).some(shown));
    own.forEach((row) => rows.add(Number(row)));
    return own.length > 0;
  };
  const devices = [...document.querySelectorAll("#answers [data-slug]")]
    .map((row) => index.devices.find(({ slug }) => slug === row.dataset.slug))
    .filter(({ slug }) => !view.device || slug === view.device)
    .map((device) => ({ ...device, columns: device.columns.filter(matches) }))
    .filter(({ columns }) => columns.length);
  return { devices, rows: [...rows].sort((a, b) => a - b) };
}

// One page of the devices or rows, and links to the pages on either side.
function paged(what, items, size) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(Math.max(0, parseInt(view[what]) || 0), last);
  const link = (to, text) => element("a", { href: address({ [what]: to }) }, text);
  const range = `${page * size + 1}–${Math.min(items.length, (page + 1) * size)}`;
  const links = last > 0 && element("span", {},
    page > 0 && link(page - 1, "‹ previous"), ` ${what} ${range} `, page < last && link(page + 1, "next ›"));
  return [items.slice(page * size, (page + 1) * size), links];
}

function chip(code) {
  const state = states[rankOf(code)];
  return element("span", { className: state.name }, signOf(state), dtypeOf(code) || state.words);
}

// With room, each case by its dtype. Without, the worst state, and which or how many have it.
function cellView(device, column, row, roomy) {
  const own = casesIn(column, row).toSorted((a, b) => a - b);
  if (!own.length) return element("td", {});
  const rank = Math.min(...own.map(rankOf));
  const [state, worst] = [states[rank], own.filter((code) => rankOf(code) === rank)];
  const id = index.requirements[row][0];
  const title = `${state.words}: ${worst.length} of ${own.length}`;
  const href = address({ cell: id, on: device.slug, with: column.kernel });
  const ariaLabel = `${id}, ${device.name} ${column.kernel}, ${title}`;
  const which = worst.length === 1 ? dtypeOf(worst[0]) : `${worst.length}/${own.length}`;
  const content = roomy ? own.map(chip) : [signOf(state), own.length > 1 && state.name !== "unsupported" && which];
  const className = `${state.name}${roomy ? " each" : ""}`;
  return element("td", { className }, element("a", { href, title, ariaLabel }, content));
}

function head(devices) {
  const names = devices.map((device) =>
    element("th", { colSpan: device.columns.length, scope: "colgroup" },
      element("a", { href: `devices/${device.slug}.html` }, device.name),
      element("small", {}, [...device.about, ...device.marks].filter(Boolean).join(" · "))));
  const kernels = devices.flatMap(({ columns }) => columns).map(({ kernel, origin }) =>
    element("th", { scope: "col" }, kernel || "device", element("small", {}, origin || "no kernel")));
  const corner = element("th", { rowSpan: 2, className: "corner" }, "Requirement");
  return element("thead", {}, element("tr", {}, corner, names), element("tr", {}, kernels));
}

function rowView(devices, row) {
  const [id, sentence] = index.requirements[row];
  const breakable = id.split(/(?<=\.)/).flatMap((part) => [part, element("wbr", {})]);
  const name = element("th", { scope: "row" }, breakable, element("small", {}, sentence));
  const columns = devices.flatMap((device) => device.columns.map((column) => [device, column]));
  const roomy = columns.length <= 2 && !view.dtype;
  const cells = columns.map(([device, column]) => cellView(device, column, row, roomy));
  return element("tr", {}, name, cells);
}

function drawMatrix() {
  const all = selection();
  const [devices, deviceLinks] = paged("devices", all.devices, PAGE.devices);
  const width = devices.flatMap(({ columns }) => columns).length;
  const [rows, rowLinks] = paged("rows", all.rows, Math.min(PAGE.rows, Math.ceil(PAGE.cells / width)));
  const body = element("tbody", {}, rows.map((row) => rowView(devices, row)));
  document.getElementById("grid").replaceChildren(...(rows.length ? [head(devices), body] : []));
  document.getElementById("pages").replaceChildren(...[deviceLinks, rowLinks].filter(Boolean));
  const on = `${all.devices.length} device${all.devices.length === 1 ? "" : "s"}`;
  document.getElementById("count").textContent = rows.length
    ? `${all.rows.length} of ${index.requirements.length} requirements, on ${on}`
    : "No case matches.";
}

function showCell({ cell, on, with: kernel = "" }) {
  const device = index.devices.find(({ slug }) => slug === on);
  const column = device?.columns.find((one) => one.kernel === kernel);
  const requirement = index.requirements.find(([id]) => id === cell);
  if (column && requirement) openCell(device, column, requirement, view.dtype);
  else dialog.close();
}

function follow() {
  // An address with no "=" is a plain link to a section, which leaves the view as it is.
  if (view && /^#[\w-]+$/.test(location.hash)) return dialog.close();
  const pairs = new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
  const { cell, on, with: kernel, ...rest } = Object.fromEntries(pairs);
  view = rest;
  if (drawn !== address({})) {
    drawn = address({});
    for (const control of controls) control.value = view[control.name] ?? "";
    const group = document.querySelector("[name=group]").value;
    groupAnswers(group);
    groupGains(group || "class");
    drawMatrix();
  }
  showCell({ cell, on, with: kernel });
}

function go(changes) {
  history.replaceState(null, "", address(changes));
  follow();
}

function addOptions(name, options) {
  document.querySelector(`[name=${name}]`).append(...options.map((o) => new Option(...o)));
}

const kernelNames = new Set(index.devices.flatMap(({ columns }) => columns.map((c) => c.kernel)));
addOptions("kernel", [...kernelNames].filter(Boolean).map((name) => [name, name]));
addOptions("device", index.devices.map(({ name, about, slug }) =>
  [[name, ...about].filter(Boolean).join(" · "), slug]));
for (const control of controls) {
  control.oninput = () => go({ [control.name]: control.value, devices: "", rows: "" });
}
document.getElementById("filters").onsubmit = (event) => event.preventDefault();
dialog.oncancel = () => go({});
dialog.onclick = ({ target }) => {
  if (target.matches("dialog, button")) go({});
};
window.onhashchange = follow;
document.body.classList.add("scripted");
follow();
if (/[#&](?!group=)\w+=/.test(location.hash)) document.getElementById("matrix").scrollIntoView();

/* assets/matrix.js is written by xconform report */
