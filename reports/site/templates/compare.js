// Shows what differs between two rows, or between a row and an earlier version of it.
"use strict";

const MOST_DIFFERENCES = 300;

// Each key of two maps with its two values, where `differ` holds.
function differing(a, b, differ) {
  const keys = [...new Set([...a.keys(), ...b.keys()])];
  return keys.map((key) => [key, a.get(key), b.get(key)]).filter(([, x, y]) => differ(x, y));
}

// Kernels that answer for their devices are compared with each other, whatever their names.
function best(side, entries, pick) {
  const found = new Map();
  for (const [what, kernel, value] of entries) {
    const key = !kernel || side.basis.includes(kernel) ? what : `${what} (${kernel})`;
    found.set(key, pick(found.get(key) ?? value, value));
  }
  return found;
}

function checksOf(side) {
  const cases = side.cells.flatMap(([kernel, id, own]) =>
    own.map(({ dtype, state }) => [[id, dtype].filter(Boolean).join(" "), kernel, state]));
  return best(side, cases, Math.min);
}

function speedsOf(side) {
  const timings = side.speeds.map(([what, kernel, tflops]) => [what, kernel, { kernel, tflops }]);
  return best(side, timings, (x, y) => (y.tflops > x.tflops ? y : x));
}

function differences([a, b], names) {
  const part = (title, first, rows, open = true) => rows.length > 0 && element("details", { open },
    element("summary", {}, `${title}: ${rows.length}`),
    tableView([first, ...names], rows.slice(0, MOST_DIFFERENCES), "figures both"),
    rows.length > MOST_DIFFERENCES && element("small", {}, `These are the first ${MOST_DIFFERENCES}.`));
  const both = (of, differ) => differing(of(a), of(b), differ);
  const shown = (rows, show) => rows.map(([key, x, y]) => [key, show(x), show(y)]);

  const facts = both((side) => new Map(side.facts), (x, y) => x !== y);
  const answers = both((side) => new Map(side.answers.map(([topic, ...rest]) => [topic, rest])),
    (x, y) => x[0] !== y[0] || (x[0] === "ordinary" && x[1] !== y[1]));
  const seen = (one) => !one ? "not seen" : one.carried ? "seen earlier, and not checked again"
    : [marked(one.reach), " ", one.dtypes.join(" ")];
  const brief = (one) => one && [one.reach, one.carried, one.dtypes].join();
  const findings = both((side) => new Map(Object.entries(side.findings)), (x, y) => brief(x) !== brief(y))
    .map(([slug, x, y]) => [findingLink(slug, x ?? y), seen(x), seen(y)]);
  const failing = (rank) => rank !== undefined && fails(states[rank]);
  const state = (rank) => rank === undefined ? "not checked" : marked(states[rank].kind, states[rank].word);
  const failures = both(checksOf, (x, y) => failing(x) !== failing(y));
  const others = both(checksOf, (x, y) => x !== y && x >= 0 && y >= 0 && !failing(x) && !failing(y));
  const speeds = both(speedsOf, (x, y) => x && y && x.tflops !== y.tflops);
  const parts = [
    part("Answers that differ", "", shown(answers, ([kind, sentence]) => marked(kind, `${sentence}.`))),
    part("Findings that differ", "Finding", findings),
    part("Software and hardware that differ", "", shown(facts, (value) => value ?? "")),
    part("Checks that fail on only one", "Check", shown(failures, state), false),
    part("Other checks that differ", "Check", shown(others, state), false),
    part("Sizes timed on both", "M×N×K", shown(speeds, (x) => `${figure(x.tflops)} TFLOP/s (${x.kernel})`), false),
  ].filter(Boolean);
  return parts.length ? parts : ["Nothing differs."];
}

async function drawComparison() {
  const [place, { a, b }] = [byId("differences"), view];
  if (!(a && b)) return place.replaceChildren();
  place.replaceChildren("Loading…");
  const names = ["a", "b"].map((name) => control(name).selectedOptions[0].text);
  const sides = Promise.all([a, b].map((slug) => load(`devices/${slug}.js`)));
  const parts = await sides.then((both) => differences(both, names), (error) => [error.message]);
  if (view.a === a && view.b === b) place.replaceChildren(...parts);
}
