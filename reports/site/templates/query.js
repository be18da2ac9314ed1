// Reads the words of a search. Each must match: a dtype, a device, a kernel or some text.
"use strict";

const SEARCH = "assets/search.js";
const SYNONYMS = new Map([
  ["coopmat", ["cooperative"]], ["cooperative", ["coopmat"]], ["moe", ["routed", "grouped"]],
  ["compile", ["inductor"]], ["segfault", ["segmentation fault"]], ["transpose", ["column-major"]],
  ["transposed", ["column-major"]],
]);

// A word for a dtype means that dtype, so that "f16" does not find bf16.
function dtypesNamed(word) {
  const bare = word.replace(/^(torch|np|numpy)\./, "");
  if (index.dtypes.includes(bare)) return [bare];
  return Object.hasOwn(index.spellings, bare) ? index.spellings[bare] : [];
}

// A device or a kernel is named by the beginning of one of its words.
function names(words, forms) {
  const spaced = ` ${words.toLowerCase()} ${words.toLowerCase().replace(/[^a-z0-9]+/g, " ")} `;
  return forms.some((form) => spaced.includes(form.length > 2 ? ` ${form}` : ` ${form} `));
}

function query() {
  const all = (view.q ?? "").toLowerCase().split(/[\s,]+/).filter(Boolean);
  const dtypes = all.flatMap(dtypesNamed);
  // Each word becomes the forms that it may have, such as "quantized" and "quantised".
  const words = all.filter((word) => !dtypesNamed(word).length)
    .map((word) => [word, word.replace("iz", "is"), word.replace("is", "iz"), ...(SYNONYMS.get(word) ?? [])]);
  const { texts = [], findings = {} } = loaded.get(SEARCH) ?? {};
  return {
    dtypes, words, texts, findings,
    lacking: (text, some) => some.filter((forms) => !forms.some((form) => text.includes(form))),
    unnamed: (own, some = words) => some.filter((forms) => !names(own, forms)),
  };
}

// The devices that the search names, and the backends that it names of which there are no results.
function drawNamed() {
  const { words, unnamed } = query();
  const isNamed = (own) => words.length > 0 && !unnamed(own).length;
  const devices = index.devices.filter(({ words, columns }) => isNamed([words, ...columns.map((x) => x.kernel)].join(" ")))
    .map(({ slug, title }) => element("a", { href: `devices/${slug}.html` }, title));
  const absent = [...document.querySelectorAll(".absent")].filter((row) => isNamed(row.dataset.words)).map((row) => {
    const onclick = () => {
      row.querySelector("details").open = true;
      row.scrollIntoView();
    };
    return element("button", { type: "button", onclick }, `${row.cells[0].textContent}: untested`);
  });
  const found = [...devices.slice(0, 12), ...absent];
  byId("named").replaceChildren(...(found.length ? ["Devices:", ...found] : []));
}
