// Ranks the rows of a comparison by their times on the shapes that they share.
"use strict";

const MOST_SHAPES = 300;
const FEW_SHAPES = 3;

function duration(seconds) {
  const [unit, scale] = [["s", 1], ["ms", 1e-3]].find(([, least]) => seconds >= least) ?? ["µs", 1e-6];
  return `${Number((seconds / scale).toPrecision(3))} ${unit}`;
}

const factor = (ratio) => `${Number(ratio.toPrecision(3))}×`;

// A row's times by shape. A CPU has those on one thread, or those on all.
function timesOf(side, dtype) {
  const own = (new Map(side.times).get(dtype) ?? [])
    .filter(([, , threads]) => !threads || threads > 1 === (view.threads === "all"));
  return new Map(own.map(([layer, shape, threads, seconds, kernel, quantises]) =>
    [`${layer} ${shape}`.trim(), { isLayer: Boolean(layer), threads, seconds, kernel, quantises }]));
}

// The dtype that the most rows have timed. Of several, that with the most shapes.
function commonestDtype(sides) {
  const weight = (dtype) => sides.map((side) => timesOf(side, dtype).size).reduce((sum, n) => sum + (n && 1e6 + n), 0);
  return index.dtypes.slice(1).reduce((best, dtype) => (weight(dtype) > weight(best) ? dtype : best));
}

// The rows that have layers, or those that have other sizes, and the shapes that all of them have.
function field(rows, isLayer) {
  const shapesOf = ({ times }) => [...times].filter(([, one]) => one.isLayer === isLayer).map(([shape]) => shape);
  const timed = rows.filter((row) => shapesOf(row).length);
  const shapes = timed.length ? shapesOf(timed[0]).filter((shape) => timed.every(({ times }) => times.has(shape))) : [];
  return { isLayer, shapes, timed: shapes.length && timed.length > 1 ? timed : [] };
}

// The layers decide, unless other sizes rank more of the rows, as where some results are older.
function ranked(rows) {
  const [layers, sizes] = [field(rows, true), field(rows, false)];
  const { isLayer, shapes, timed } = sizes.timed.length > layers.timed.length ? sizes : layers;
  const mean = ({ times }) => Math.exp(shapes.reduce((sum, x) => sum + Math.log(times.get(x).seconds), 0) / shapes.length);
  const order = timed.map((row) => ({ ...row, mean: mean(row) })).sort((a, b) => a.mean - b.mean);
  return { isLayer, shapes: order.length ? shapes : [], order: [...order, ...rows.filter((row) => !timed.includes(row))] };
}

function placeView({ name, side, times, mean }, place, best, dtype, shapes) {
  const [, kind, sentence] = side.answers.find(([topic]) => topic === dtype);
  const used = shapes.map((shape) => times.get(shape)).filter(Boolean);
  const threads = Math.max(0, ...used.map((one) => one.threads));
  const asides = [threads && counted(threads, "thread"), used.some((one) => one.quantises) && "rounds A to 8 bits"];
  const speed = mean ? [element("b", {}, factor(mean / best)), " ", duration(mean), element("small", {}, asides.filter(Boolean).join(", "))]
    : times.size ? "shares too few shapes" : "not timed";
  return [mean ? `${place + 1}. ${name}` : name, speed, marked(kind, `${sentence}.`)];
}

// Every shape that two rows or more have, whether or not it decides the order.
function shapesView(order, deciding) {
  const rows = order.filter(({ times }) => times.size);
  const work = (shape) => (shape.match(/(\d+)x(\d+)x(\d+)/) ?? [0, 0]).slice(1).reduce((a, b) => a * b);
  const holders = (shape) => rows.filter(({ times }) => times.has(shape)).length;
  const shared = [...new Set(rows.flatMap(({ times }) => [...times.keys()]))]
    .filter((shape) => holders(shape) > 1)
    .sort((a, b) => deciding.includes(b) - deciding.includes(a) || holders(b) - holders(a) || work(a) - work(b));
  const lines = shared.slice(0, MOST_SHAPES).map((shape) => {
    const own = rows.map(({ times }) => times.get(shape));
    const best = Math.min(...own.filter(Boolean).map((one) => one.seconds));
    const cell = (one) => one ? [duration(one.seconds), element("small", {}, `${factor(one.seconds / best)} · ${one.kernel}`)] : "not timed";
    return [[shape, deciding.length > 0 && !deciding.includes(shape) && element("small", {}, "not in the ranking")], ...own.map(cell)];
  });
  return shared.length > 0 && element("details", { id: "shapes", open: true },
    element("summary", {}, `Shapes that these rows share: ${shared.length}`),
    tableView(["M×N×K", ...rows.map(({ name }) => name)], lines, "figures both"),
    shared.length > MOST_SHAPES && element("small", {}, `These are the first ${MOST_SHAPES}.`));
}

function rankingView(sides, names) {
  const dtype = view.rank || view.dtype || commonestDtype(sides);
  const rows = sides.map((side, place) => ({ side, name: names[place], times: timesOf(side, dtype) }));
  if (!(view.rank || view.dtype || rows.some(({ times }) => times.size))) return [element("p", {}, "None of these rows has a timing.")];
  const { isLayer, shapes, order } = ranked(rows);
  const basis = shapes.length
    ? `By the geometric mean of the times on ${counted(shapes.length, isLayer ? "shared layer" : "shared size")}. ` +
      "Each time is the best of the row’s own kernels and layouts, from its own run." +
      (shapes.length < FEW_SHAPES ? " That is little to go by: fewer rows may share more." : "")
    : "There is no ranking, since no shape was timed on all the rows that have timings, or only one has any.";
  const places = order.map((row, place) => placeView(row, place, order[0].mean, dtype, shapes));
  return [
    element("div", { id: "ranking" }, element("h3", {}, `Speed in ${dtype}`), element("p", { className: "lead" }, basis),
      tableView(["Row", "Time, against the fastest", `Answers in ${dtype}`], places, "figures both")),
    shapesView(order, shapes),
  ];
}
