// Sorts the rows of a table into groups of devices.
"use strict";

// Strings among the children become text nodes, so nothing from a results file is parsed as HTML.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat(2).filter(Boolean));
  return made;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function medianGains(rows) {
  const byDtype = groupBy(rows.filter((row) => row.dataset.gain), (row) => row.dataset.dtype);
  return [...byDtype].map(([dtype, own]) => {
    const gains = own.map((row) => Number(row.dataset.gain)).sort((a, b) => a - b);
    const median = (gains[(gains.length - 1) >> 1] + gains[gains.length >> 1]) / 2;
    return `median ${dtype} gain ${Number(median.toPrecision(3))}×`;
  });
}

function groupHeading(table, name, rows) {
  const count = new Set(rows.map((row) => row.dataset.slug)).size;
  const about = [counted(count, "device"), ...medianGains(rows)].join(" · ");
  const title = element("span", {}, name || "none", " ", element("small", {}, about));
  const colSpan = table.tHead.rows[0].cells.length;
  return element("tr", { className: "group" }, element("th", { colSpan }, title));
}

// Returns a function that groups the table's rows by one of their data attributes, or by "".
function grouper(table) {
  if (!table) return () => {};
  const rows = [...table.tBodies[0].rows];
  return (by) => {
    const groups = groupBy(rows, (row) => row.dataset[by]);
    const headed = [...groups].flatMap(([name, own]) => [groupHeading(table, name, own), ...own]);
    table.tBodies[0].replaceChildren(...(by ? headed : rows));
  };
}
