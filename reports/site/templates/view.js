// Keeps the page and its address in step. All state is after the "#", so any view can be shared.
"use strict";

const FILTERS = ["q", "device", "kernel", "dtype"];
const PAGES = ["devices", "rows", "findings"];
const controls = [...document.querySelectorAll("select[name], input[name]")];
const control = (name) => controls.find((one) => one.name === name);
const headerLinks = [...document.querySelectorAll(".top a")].map((link) => [link, link.hash.slice(1)]);
const groupAnswers = grouper(byId("answers"));
const groupGains = grouper(byId("gains"));
// `typing` is whether the newest entry of the history is a search that is still being typed.
let view = {}, drawn, typing = false;

function address(changes) {
  const pairs = Object.entries({ ...view, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(pairs)}`.replaceAll("%2C", ",");
}

function isKnown([key, value]) {
  if (PAGES.includes(key)) return /^\d*$/.test(value);
  if (key === "at") return byId(value)?.matches("section");
  if (key === "area") return index.requirements.some(([, , area]) => area === value);
  const options = control(key)?.options;
  return options ? [...options].some((option) => option.value === value) : key === "q";
}

function findCell({ cell, on, with: key = "" }) {
  const device = index.devices.find(({ slug }) => slug === on);
  const column = device && [...unfolded(device), ...folded(device)].find((one) => one.key === key);
  const requirement = index.requirements.find(([id]) => id === cell);
  return column && requirement && [device, column, requirement];
}

function draw() {
  for (const one of controls) one.value = view[one.name] ?? "";
  for (const [link, at] of headerLinks) link.href = address({ at: "" }) === "#" ? `#${at}` : address({ at });
  groupAnswers(view.group);
  groupGains(view.group || "class");
  const active = FILTERS.filter((key) => view[key])
    .map((key) => control(key).selectedOptions?.[0].text ?? `“${view[key]}”`);
  const clear = address({ ...Object.fromEntries(FILTERS.map((key) => [key, ""])), at: "matrix" });
  byId("active").replaceChildren(...(active.length
    ? [`Only ${active.join(", ")}. `, element("a", { href: clear }, "Clear")] : []));
  drawNamed();
  drawFindings();
  drawMatrix();
  drawComparison();
  if (view.q && !loading.has(SEARCH)) loadMessages();
}

function loadMessages() {
  load(SEARCH).then(draw, (error) => say([retryView(error, () => (say([]), loadMessages()))]));
}

function say(lines) {
  byId("unknown").replaceChildren(...lines.map((line) => element("span", {}, line)));
}

// Returns the section that the address names, if any.
function follow() {
  // An address with no "=" is a plain link to a section.
  const text = location.hash.slice(1);
  const pairs = Object.fromEntries(new URLSearchParams(text.includes("=") ? text : ""));
  // Earlier sites compared two rows, as `a` and `b`.
  const { cell, on, with: key, a, b, compare = "", ...rest } = pairs;
  const rows = [...new Set([a, b, ...compare.split(",")].filter(Boolean))];
  const unknown = Object.entries(rest).filter((pair) => !isKnown(pair));
  unknown.push(...rows.filter((slug) => !comparable.has(slug)).map((slug) => ["row", slug]));
  const found = findCell({ cell, on, with: key });
  if (cell && !found) unknown.push(["cell", [cell, on, key].filter(Boolean).join(" ")]);
  say(unknown.map(([name, value]) => `These results have no ${name} “${value}”, so that part of the address is not applied.`));
  view = Object.fromEntries(Object.entries(rest).filter(isKnown));
  view.compare = rows.filter((slug) => comparable.has(slug)).join();
  if (drawn !== address({ at: "" })) {
    drawn = address({ at: "" });
    draw();
  }
  if (found) openCell(...found, view.dtype);
  else dialog.close();
  return byId(view.at ?? (found ? "matrix" : firstSection()) ?? text);
}

// Each change is an entry of the history, so that Back undoes it. The letters of one search are one.
function go(changes, isTyped = false) {
  history[isTyped && typing ? "replaceState" : "pushState"](null, "", address(changes));
  typing = isTyped;
  follow();
}

// For an address that does not say where it was made.
function firstSection() {
  if (view.compare) return "compare";
  if (view.show || view.area || view.rows || view.devices) return "matrix";
  if (view.q || view.findings) return "findings";
  if (FILTERS.some((key) => view[key])) return "matrix";
}

function isOnScreen(section) {
  const { top, bottom } = section.getBoundingClientRect();
  return top < innerHeight && bottom > 0;
}

const kernelNames = new Set(index.devices.flatMap(({ columns }) => columns.map((c) => c.kernel)));
control("kernel").append(...[...kernelNames].filter(Boolean).map((name) => new Option(name, name)));
control("device").append(...index.devices.map(({ title, slug }) => new Option(title, slug)));
byId("add").append(...[...comparable].map(([slug, name]) => new Option(name, slug)));
byId("add").oninput = ({ target }) => {
  go({ compare: [...compared(), target.value].join(), at: "compare" });
  target.value = "";
};
for (const one of controls) {
  const at = one.closest("section").id;
  one.oninput = () => go({ [one.name]: one.value, devices: "", rows: "", findings: "", at }, one.name === "q");
}
control("q").onchange = () => (typing = false);
byId("filters").onsubmit = (event) => event.preventDefault();
dialog.oncancel = () => go({});
dialog.onclick = ({ target }) => {
  if (target.matches("dialog, #close")) go({});
};
// A link to where the address already is changes nothing, and so would not scroll.
for (const [link, at] of headerLinks) link.onclick = () => byId(at).scrollIntoView();
window.onhashchange = () => {
  typing = false;
  const section = follow();
  if (section && !isOnScreen(section)) section.scrollIntoView();
};
document.body.classList.add("scripted");
follow()?.scrollIntoView();
revealArea();
