// Draws the findings and the checks that pass the filters.
"use strict";

// A page is bounded, so that drawing stays quick however many results there are.
const PAGE = { devices: 6, kernels: 8, rows: 100, listed: 30, findings: 20 };
const MOST_UNFOLDED = 30; // rows, past which they are folded into their areas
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

// One page of some items, and links to the pages on either side.
function paged(what, items, size, at) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.min(Math.max(0, parseInt(view[what]) || 0), last);
  const link = (to, text) => element("a", { href: address({ [what]: to, at }), onclick: () => byId(at).scrollIntoView() }, text);
  const range = `${page * size + 1}–${Math.min(items.length, (page + 1) * size)}`;
  const links = last > 0 && element("span", {},
    page > 0 && link(page - 1, "‹ previous"), ` ${what} ${range} `, page < last && link(page + 1, "next ›"));
  return [items.slice(page * size, (page + 1) * size), links || ""];
}

// The findings that pass the filters.
function findingsShown({ dtypes, words, texts, findings, lacking, unnamed }) {
  const wordsOf = new Map(index.devices.map(({ slug, words }) => [slug, words]));
  return causes.filter(({ item, where, text }) => where.some(([device, kernels, own]) => {
    if (view.device && device !== view.device) return false;
    if (view.kernel && !kernels.includes(view.kernel)) return false;
    if (view.dtype && !own.includes(view.dtype)) return false;
    if (dtypes.length && !dtypes.some((dtype) => own.includes(dtype))) return false;
    const rest = unnamed([wordsOf.get(device), ...kernels].join(" "), lacking(text, words));
    return !rest.length || findings[item.dataset.slug]?.some((place) => !lacking(texts[place], rest).length);
  }));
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
  const { dtypes, words, texts, lacking, unnamed } = query();
  const rest = index.requirements.map((all) => lacking(all.join(" ").toLowerCase(), words));
  const show = SHOW.get(view.show);
  // A case with no dtype holds for all.
  const typed = (code) =>
    (!view.dtype || ["", view.dtype].includes(dtypeOf(code))) && (!dtypes.length || dtypes.includes(dtypeOf(code)));
  const rows = new Set();
  // A kernel's column, with only the cases that pass the filters.
  const narrowed = (device, column) => {
    const open = unnamed(`${device.words} ${column.kernel}`);
    const wanted = {};
    for (const row of view.kernel && column.kernel !== view.kernel ? [] : Object.keys(column.cells)) {
      const left = rest[row].filter((forms) => open.includes(forms));
      const own = column.cells[row].filter((code) => typed(code) && (!show || show(states[rankOf(code)])) &&
        (!left.length || !lacking(texts[textOf(code)] ?? "", left).length));
      if (own.length) {
        wanted[row] = own;
        rows.add(Number(row));
      }
    }
    return { ...column, wanted };
  };
  const devices = [...document.querySelectorAll("#answers [data-slug]")]
    .map((row) => index.devices.find(({ slug }) => slug === row.dataset.slug))
    .filter(({ slug }) => !view.device || slug === view.device)
    .map((device) => ({ ...device, columns: device.columns.map((column) => narrowed(device, column)) }))
    .map((device) => ({ ...device, columns: device.columns.filter(({ wanted }) => Object.keys(wanted).length) }))
    .filter(({ columns }) => columns.length);
  const casesIn = ({ parts }, row) => parts.flatMap(({ cells }) => cells[row] ?? []).filter(typed);
  return { devices, rows: [...rows].sort((a, b) => a - b), casesIn };
}

const worstFirst = (codes) => [...codes].sort((a, b) => rankOf(a) - rankOf(b));

function chip(code) {
  const { kind, word } = states[rankOf(code)];
  return element("span", { className: `chip ${kind}` }, signOf(kind), dtypeOf(code) || word);
}

// With room, each case by its dtype. Without, how many are in each state. The worst come first.
function cellView(device, column, name, href, own, roomy) {
  if (!own.length) return element("td", {});
  const ranked = worstFirst(own).map((code) => states[rankOf(code)]);
  const counts = [...groupBy(ranked, (state) => (state.kind === "slow" ? "slow" : fails(state) ? "fail" : state.word))]
    .map(([word, some]) => `${some.length} ${word}`);
  const [{ kind }] = ranked;
  const ariaLabel = `${name}, ${device.title}, ${columnName(column)}, ${counts.join(", ")}`;
  const content = roomy ? worstFirst(own).map(chip)
    : [signOf(kind), ...counts.join(",\n ").split("\n").map((text, place) => (place ? element("small", {}, text) : text))];
  return element("td", { className: roomy ? "each" : kind }, element("a", { href, ariaLabel }, content));
}

const cellAddress = (id, device, key) => address({ cell: id, on: device.slug, with: key, at: "matrix" });

function columnName({ parts }) {
  const names = parts.map(({ kernel }) => kernel).filter(Boolean);
  return names.length > 2 ? `${names.length} kernels` : names.join(", ") || "device";
}

function head(devices) {
  const names = devices.map((device) =>
    element("th", { colSpan: device.columns.length, scope: "colgroup", title: device.about.join(" · ") },
      element("a", { href: `devices/${device.slug}.html` }, device.name),
      element("small", {}, device.brief.join(" · "))));
  const kernels = devices.flatMap(({ slug, fold, columns }) => columns.map((column) => {
    const name = columnName(column);
    const apart = { href: address({ device: slug, devices: "", rows: "", at: "matrix" }), title: "Show each kernel" };
    return element("th", { scope: "col" }, fold ? element("a", apart, name) : name,
      element("small", {}, column.parts[0].origin || "no kernel"));
  }));
  const corner = element("th", { rowSpan: 2, className: "corner" }, "Requirement");
  return element("thead", {}, element("tr", {}, corner, names), element("tr", {}, kernels));
}

// What the table has for its rows: each requirement, or if they are many, each area and the open one's.
function outline(rows) {
  const areas = groupBy(rows, (row) => index.requirements[row][2]);
  if (rows.length <= MOST_UNFOLDED || areas.size === 1) return rows.map((row) => ({ row }));
  return [...areas].sort(([a], [b]) => index.areas.indexOf(a) - index.areas.indexOf(b))
    .flatMap(([area, own]) => [{ area, own }, ...(area === view.area ? own.map((row) => ({ row })) : [])]);
}

function tableOfChecks(all) {
  const [some, deviceLinks] = paged("devices", all.devices, PAGE.devices, "matrix");
  const fold = some.length > 1 && some.flatMap(unfolded).length > PAGE.kernels;
  // Beside other devices, one's reference kernels get no column, and fill only the cells that would be empty.
  const foldedAway = (device) => {
    const groups = folded(device);
    const spare = groups.length > 1 && groups.find(({ key }) => key === "*reference");
    return groups.filter((group) => group !== spare).map((group, place) => (place ? group : { ...group, spare }));
  };
  const devices = some.map((device) => ({ ...device, fold, columns: (fold ? foldedAway : unfolded)(device) }));
  const columns = devices.flatMap((device) => device.columns.map((column) => [device, column]));
  const [lines, rowLinks] = paged("rows", outline(all.rows), PAGE.rows, "matrix");
  const roomy = columns.length <= 2 && !view.dtype;
  const cells = (name, rows, hrefOf, isRoomy) => columns.map(([device, own]) => {
    const casesOf = (column) => rows.flatMap((row) => all.casesIn(column, row));
    const column = own.spare && !casesOf(own).length ? own.spare : own;
    const cell = cellView(device, column, name, hrefOf(device, column), casesOf(column), isRoomy);
    if (column !== own) cell.firstChild?.append(element("small", {}, `in ${columnName(column)}`));
    return cell;
  });
  const requirementView = (row) => {
    const [id, sentence] = index.requirements[row];
    return element("tr", {}, element("th", { scope: "row" }, breakable(id), element("small", {}, sentence)),
      cells(id, [row], (device, { key }) => cellAddress(id, device, key), roomy));
  };
  const areaView = (area, own) => {
    const isOpen = area === view.area;
    const href = address({ area: isOpen ? "" : area, at: "matrix" });
    const name = element("a", { href, ariaExpanded: String(isOpen) }, area);
    return element("tr", { className: "area" },
      element("th", { scope: "row" }, name, element("small", {}, counted(own.length, "requirement"))),
      cells(area, own, () => href, false));
  };
  const body = lines.map(({ row, area, own }) => (area ? areaView(area, own) : requirementView(row)));
  return [[head(devices), element("tbody", {}, body)], [deviceLinks, rowLinks]];
}

// Only the cells that have what is asked for, the worst first, and those of a device's own library.
function listOfChecks({ devices }) {
  const cells = devices.flatMap((device) => device.columns.flatMap((column) =>
    Object.entries(column.wanted).map(([row, own]) => ({ device, column, row, own, rank: Math.min(...own.map(rankOf)) }))));
  const kinds = Object.keys(index.kinds);
  const gravity = ({ rank }) => kinds.indexOf(states[rank].kind);
  cells.sort((a, b) => b.column.answers - a.column.answers || gravity(a) - gravity(b));
  const [some, links] = paged("rows", cells, PAGE.listed, "matrix");
  const body = some.map(({ device, column: { kernel, origin }, row, own }) => {
    const [id, sentence] = index.requirements[row];
    const where = [device.title, kernel && (origin === "vendor" ? kernel : `${kernel} (${origin} kernel)`)].filter(Boolean).join(" · ");
    const link = element("a", { href: cellAddress(id, device, kernel), ariaLabel: `${id}, ${where}` }, worstFirst(own).map(chip));
    return element("tr", { className: "listed" }, element("td", { className: "each" }, link),
      element("th", { scope: "row", title: sentence }, breakable(id), element("small", {}, where)));
  });
  return [[element("tbody", {}, body)], [links]];
}

function drawMatrix() {
  const all = selection();
  const [parts, links] = all.rows.length ? (view.show ? listOfChecks : tableOfChecks)(all) : [[], []];
  const wasOnArea = document.activeElement?.closest("#grid .area")?.querySelector("a").textContent;
  byId("grid").replaceChildren(...parts);
  byId("grid").parentElement.classList.toggle("tall", !view.show);
  byId("pages").replaceChildren(...links);
  byId("count").textContent = all.rows.length
    ? `${all.rows.length} of ${index.requirements.length} requirements, on ${counted(all.devices.length, "device")}`
    : "No check matches.";
  [...document.querySelectorAll("#grid .area th a")].find((link) => link.textContent === wasOnArea)?.focus({ preventScroll: true });
}

// Scrolls the table, and not the page, to the area that is open.
function revealArea() {
  const row = document.querySelector("#grid [aria-expanded=true]")?.closest("tr");
  if (row) byId("grid").parentElement.scrollTop = row.offsetTop - byId("grid").tHead.offsetHeight;
}

// A browser scrolls to the focus as if the sticky row and column were not there.
byId("grid").addEventListener("focusin", ({ target }) => {
  if (!target.matches("tbody a:focus-visible")) return;
  const { width = 0, height = 0 } = document.querySelector("#grid .corner")?.getBoundingClientRect() ?? {};
  byId("grid").parentElement.style.scrollPadding = `${height + 1}px 0 0 ${width + 1}px`;
  target.scrollIntoView({ block: "nearest", inline: "nearest" });
});
