// Shows what differs between several rows, which may be earlier versions of one.
"use strict";

const MOST_DIFFERENCES = 300;
const comparable = new Map(index.devices.flatMap(({ slug, title, software, earlier }) => {
  const name = (...more) => [title, ...more].filter(Boolean).join(" · ");
  return [[slug, name(software)], ...earlier.map(([old, version, day]) => [old, name(version, `as of ${day}`)])];
}));

const compared = () => (view.compare ? view.compare.split(",") : []);

// Each key of some maps with its value in each, where `brief` does not give the same for all.
function differing(maps, brief) {
  const keys = [...new Set(maps.flatMap((map) => [...map.keys()]))];
  return keys.map((key) => [key, maps.map((map) => map.get(key))])
    .filter(([, values]) => new Set(values.map(brief)).size > 1);
}

// Kernels that answer for their devices are compared with each other, whatever their names.
function checksOf(side) {
  const worst = new Map();
  for (const [kernel, id, cases] of side.cells) {
    for (const { dtype, state } of cases) {
      const key = [id, dtype, kernel && !side.basis.includes(kernel) && `(${kernel})`].filter(Boolean).join(" ");
      worst.set(key, Math.min(worst.get(key) ?? state, state));
    }
  }
  return worst;
}

function differences(sides, names) {
  const part = (title, first, rows, show, open = false) => rows.length > 0 && element("details", { open },
    element("summary", {}, `${title}: ${rows.length}`),
    tableView([first, ...names], rows.slice(0, MOST_DIFFERENCES).map(([key, values]) => [key, ...values.map(show)]), "figures both"),
    rows.length > MOST_DIFFERENCES && element("small", {}, `These are the first ${MOST_DIFFERENCES}.`));
  const across = (of, brief) => differing(sides.map(of), brief);

  const facts = across((side) => new Map(side.facts), (value) => value);
  const answers = across((side) => new Map(side.answers.map(([topic, ...rest]) => [topic, rest])),
    ([kind, sentence] = ["untested"]) => (kind === "ordinary" ? sentence : kind));
  const answer = ([kind, sentence] = ["untested", "Not timed"]) => marked(kind, `${sentence}.`);
  const findings = across((side) => new Map(Object.entries(side.findings)), (x) => x && [x.kind, x.carried, x.dtypes].join())
    .map(([slug, values]) => [findingLink(slug, values.find(Boolean)), values]);
  const seen = (one) => !one ? "not seen" : one.carried ? "seen earlier, and not checked again"
    : [marked(one.kind), " ", one.dtypes.join(" ")];
  const checks = across(checksOf, (rank) => rank);
  const failing = (rank) => rank !== undefined && fails(states[rank]);
  const failures = checks.filter(([, ranks]) => ranks.some(failing) && !ranks.every(failing));
  const others = checks.filter(([, ranks]) => !ranks.some(failing) && new Set(ranks.filter((x) => x >= 0)).size > 1);
  const state = (rank) => rank === undefined ? "not checked" : marked(states[rank].kind, states[rank].word);
  const parts = [
    part("Answers that differ", "", answers, answer, sides.length < 3),
    part("Findings that differ", "Finding", findings, seen, sides.length < 3),
    part("Software and hardware that differ", "", facts, (value) => value ?? "", sides.length < 3),
    part("Checks that fail on only some", "Check", failures, state),
    part("Other checks that differ", "Check", others, state),
  ].filter(Boolean);
  return parts.length ? parts : [element("p", {}, "Nothing else differs.")];
}

async function drawComparison() {
  const [place, slugs, asked] = [byId("differences"), compared(), address({ at: "" })];
  const names = slugs.map((slug) => comparable.get(slug));
  byId("chosen").replaceChildren(...slugs.map((slug, at) => {
    const href = address({ compare: slugs.filter((other) => other !== slug).join(), at: "compare" });
    return element("a", { href, className: "mark", ariaLabel: `Remove ${names[at]}` }, `${names[at]} ✕`);
  }));
  if (slugs.length < 2) return place.replaceChildren(slugs.length ? "Add another row." : "");
  if (!slugs.every((slug) => loaded.has(`devices/${slug}.js`))) place.replaceChildren("Loading…");
  const parts = await Promise.all(slugs.map((slug) => load(`devices/${slug}.js`))).then(
    (sides) => [...rankingView(sides, names), ...differences(sides, names)],
    (error) => [retryView(error, drawComparison)]);
  if (asked === address({ at: "" })) place.replaceChildren(...parts.filter(Boolean));
}
