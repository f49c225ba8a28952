"use strict";

const REFRESH_MS = 5000, LIVE_MS = 400, PATIENCE_MS = 15000;
const one = (selector) => document.querySelector(selector);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const get = (url) => fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });

async function post(path, query, body) {
  const options = { method: "POST", headers: { "X-Edgepest": "1" }, body };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, options).catch(() => {
    throw new Error("There is no connection. Try again.");
  });
  if (response.status === 401) location.reload();
  if (!response.ok) throw new Error(await response.text());
  return response.text();
}

// A hidden tab asks for nothing, which spares the box's battery.
async function repeat(everyMs, job) {
  for (;;) {
    await pause(everyMs);
    if (!document.hidden) one("#offline").hidden = await job().then(() => true, () => false);
  }
}

async function refresh() {
  const response = await get(location.href);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const main = document.adoptNode(page.querySelector("main"));
  const loaded = Promise.allSettled([...main.querySelectorAll("img")].map((image) => image.decode()));
  await Promise.race([loaded, pause(REFRESH_MS)]);
  one("main").replaceWith(main);
}

function aiming(live) {
  const image = live.querySelector("img"), focus = one("#focus");
  let best = 0;
  return async () => {
    const close = one("#close").checked, response = await get(live.dataset.source + (close ? "?close" : ""));
    live.hidden = response.status !== 200;
    if (live.hidden) return void (focus.textContent = `No picture: ${await response.text()}`);
    const sharpness = Number(response.headers.get("x-sharpness")), old = image.src;
    image.src = URL.createObjectURL(await response.blob());
    await image.decode();
    URL.revokeObjectURL(old);
    live.querySelector("svg").toggleAttribute("hidden", close);
    best = Math.max(best, sharpness);
    const verdict = response.headers.get("x-fault") || "the picture passes the frame check";
    focus.textContent = `Sharpness ${sharpness.toFixed(1)}, best so far ${best.toFixed(1)}; ${verdict}`;
  };
}

function takeUploads(input) {
  const result = one("#result");
  async function grade(file) {
    if (!file) return;
    result.textContent = `Grading ${file.name}…`;
    try {
      if (file.size > input.dataset.mostMb * 1e6) throw new Error(`The page takes photos of up to ${input.dataset.mostMb} MB.`);
      result.innerHTML = await post("/grade", { model: one("#model").value }, file);
    } catch (error) {
      result.textContent = error.message;
    }
  }
  input.onchange = () => grade(input.files[0]);
  one("#model").onchange = input.onchange;
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    input.files = event.dataTransfer.files;
    grade(input.files[0]);
  };
}

async function review(card, button) {
  const outcome = card.querySelector(".outcome"), more = one("#more");
  try {
    await post("/review", { id: card.dataset.reading, label: button.value });
  } catch (error) {
    return void (outcome.textContent = error.message);
  }
  for (const other of card.querySelectorAll("button")) other.setAttribute("aria-pressed", other === button);
  outcome.textContent = `Saved as ${button.value}.`;
  // Reviewed pictures leave the queue, so only those passed over are skipped.
  const passed = document.querySelectorAll("#waiting article:not(:has([aria-pressed=true]))").length;
  if (more) more.search = `?skip=${Number(more.dataset.skip) + passed}`;
}

if (one("main[data-refresh]")) repeat(REFRESH_MS, refresh);
if (one("#live")) repeat(LIVE_MS, aiming(one("#live")));
if (one("#drop")) takeUploads(one("#drop input"));
for (const card of document.querySelectorAll("[data-reading]")) {
  for (const button of card.querySelectorAll("button")) button.onclick = () => review(card, button);
}
