// Makes every Copy button copy the text before it.
"use strict";

document.body.classList.add("scripted");
document.addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const text = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
  } catch {
    // A page that is served over plain http has no clipboard API.
    text.hidden = false;
    getSelection().selectAllChildren(text);
    target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
