// Keeps the page and its address in step. All state is after the "#", so any view can be shared.
"use strict";

const FILTERS = ["q", "device", "kernel", "dtype"];
const PAGES = ["devices", "rows", "findings"];
const controls = [...document.querySelectorAll("select[name], input[name]")];
const control = (name) => controls.find((one) => one.name === name);
const headerLinks = [...document.querySelectorAll(".top a")].map((link) => [link, link.hash.slice(1)]);
const groupAnswers = grouper(byId("answers"));
const groupGains = grouper(byId("gains"));
let view = {}, drawn;

function address(changes) {
  const pairs = Object.entries({ ...view, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(pairs)}`;
}

function isKnown([key, value]) {
  if (PAGES.includes(key)) return /^\d*$/.test(value);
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
  for (const [link, at] of headerLinks) link.href = address({}) === "#" ? `#${at}` : address({ at });
  groupAnswers(view.group);
  groupGains(view.group || "class");
  const active = FILTERS.filter((key) => view[key])
    .map((key) => control(key).selectedOptions?.[0].text ?? `“${view[key]}”`);
  const clear = address({ ...Object.fromEntries(FILTERS.map((key) => [key, ""])), at: "matrix" });
  byId("active").replaceChildren(...(active.length
    ? [`Only ${active.join(", ")}. `, element("a", { href: clear }, "Clear")] : []));
  drawFindings();
  drawMatrix();
  drawComparison();
  if (view.q && !loading.has("assets/search.js")) load("assets/search.js").then(draw, ({ message }) => say([message]));
}

function say(lines) {
  byId("unknown").replaceChildren(...lines.map((line) => element("span", {}, line)));
}

// Returns the section that the address names, if any.
function follow() {
  // An address with no "=" is a plain link to a section.
  const text = location.hash.slice(1);
  const { cell, on, with: key, at, ...rest } = Object.fromEntries(new URLSearchParams(text.includes("=") ? text : ""));
  const unknown = Object.entries(rest).filter((pair) => !isKnown(pair));
  const found = findCell({ cell, on, with: key });
  if (cell && !found) unknown.push(["cell", [cell, on, key].filter(Boolean).join(" ")]);
  say(unknown.map(([name, value]) => `These results have no ${name} “${value}”, so that part of the address is not applied.`));
  view = Object.fromEntries(Object.entries(rest).filter(isKnown));
  if (drawn !== address({})) {
    drawn = address({});
    draw();
  }
  if (found) openCell(...found, view.dtype);
  else dialog.close();
  return at;
}

function go(changes) {
  history.replaceState(null, "", address(changes));
  follow();
}

function addOptions(name, options) {
  control(name).append(...options.map((option) => new Option(...option)));
}

function firstSection() {
  if (view.a || view.b) return "compare";
  if (Object.keys(view).some((key) => key !== "group")) return view.findings ? "findings" : "matrix";
}

const kernelNames = new Set(index.devices.flatMap(({ columns }) => columns.map((c) => c.kernel)));
const fullName = ({ name, about }, ...more) => [name, ...about, ...more].filter(Boolean).join(" · ");
addOptions("kernel", [...kernelNames].filter(Boolean).map((name) => [name, name]));
addOptions("device", index.devices.map((device) => [fullName(device), device.slug]));
for (const side of ["a", "b"]) {
  addOptions(side, index.devices.flatMap((device) => [
    [fullName(device, device.software), device.slug],
    ...device.earlier.map(([slug, software, day]) => [fullName(device, software, `as of ${day}`), slug]),
  ]));
}
for (const one of controls) {
  one.oninput = () => go({ [one.name]: one.value, devices: "", rows: "", findings: "" });
}
byId("filters").onsubmit = (event) => event.preventDefault();
dialog.oncancel = () => go({});
dialog.onclick = ({ target }) => {
  if (target.matches("dialog, #close")) go({});
};
// A link to where the address already is changes nothing, and so would not scroll.
for (const [link, at] of headerLinks) link.onclick = () => byId(at).scrollIntoView();
window.onhashchange = () => byId(follow())?.scrollIntoView();
document.body.classList.add("scripted");
byId(follow() ?? firstSection() ?? location.hash.slice(1))?.scrollIntoView();
