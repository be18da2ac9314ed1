// The data of the first page: the index that it holds, and the files that it loads when it needs them.
"use strict";

const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const states = index.states.map(([kind, word]) => ({ kind, word }));
const fails = ({ kind }) => index.failing.includes(kind);
const loaded = new Map();
const loading = new Map();
const PAUSES = [200, 800]; // milliseconds before each further try

// The script at `src` puts its data in `loaded`. One that was cut short loads, and puts none.
function loadOnce(src) {
  return new Promise((resolve) => {
    const done = ({ target }) => (target.remove(), resolve(loaded.get(src)));
    document.head.append(element("script", { src, onload: done, onerror: done }));
  });
}

async function loadPatiently(src) {
  for (const pause of [0, ...PAUSES]) {
    if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
    const data = await loadOnce(src);
    if (data) return data;
  }
  loading.delete(src);
  throw new Error(`${src} did not load.`);
}

function load(src) {
  if (!loading.has(src)) loading.set(src, loadPatiently(src));
  return loading.get(src);
}

function retryView({ message }, again) {
  return element("span", {}, message, " ", element("button", { type: "button", onclick: again }, "Try again"));
}
