// Drawing the server's answers. Names and messages only ever become text.
const VERDICTS = {
  close: "Close to the mark",
  partly: "Partly like the mark",
  lost: "Lost: unlike the mark",
  faded: "Lost: the picture has faded",
  still: "Its view hardly changed",
};
const BLANK = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg'/>";
const $ = (selector, within = document) => within.querySelector(selector);
const percent = share => `${Math.round(100 * share)}%`;
const steps = count => `${count} ${count === 1 ? "step" : "steps"}`;

export function say(message) {
  $("#message").textContent = message;
}

/** What changes only at a mark: the models, and their marked views. */
export function drawScene({names, about, marked_pictures}) {
  const cards = $("#models").children;
  if (cards.length !== names.length)
    $("#models").replaceChildren(...names.map(() => $("#model").content.cloneNode(true)));
  [...cards].forEach((card, n) => {
    $(".name", card).textContent = names[n];
    $(".about", card).textContent = about[n].words;
    const marked = $(".marked", card);
    marked.onload = () => card.style.setProperty("--shape", marked.naturalWidth / marked.naturalHeight);
    marked.src = marked_pictures[n];
    for (const figure of card.querySelectorAll(".memory")) figure.hidden = !about[n].recalls;
  });
}

function place({away, sliding, is_back, obstacle}) {
  if (obstacle) return `No key undoes “${obstacle}”. Find your own way back, or mark a new view.`;
  if (away) return `The way back to the mark is ${steps(away)}.`;
  if (sliding) return "Coming to rest…";
  return is_back ? "Back at the mark. Is it the same view?" : "This view is the mark. Leave it, then return.";
}

function drawMemory(card, recalled) {
  $(".recalled", card).src = recalled?.picture ?? BLANK;
  $(".trust-map", card).src = recalled?.trust_map ?? BLANK;
  $(".known", card).textContent = recalled ? `${percent(recalled.known)} of this view is in memory` : "move to see";
  $(".trust", card).textContent = recalled ? `${percent(recalled.trust)} is copied from it (green)` : "move to see";
}

/** `top` is the difference at the top of the curve, which all models share. */
function drawModel(card, view, top) {
  card.dataset.verdict = view.verdict ?? "";
  $(".now", card).src = view.picture;
  $(".verdict", card).textContent = VERDICTS[view.verdict] ?? "";
  $(".difference", card).textContent = view.difference.toFixed(1);
  $(".largest", card).textContent = view.largest ? `up to ${view.largest.toFixed(1)} on the way` : "0 is the same view";
  $(".difference-map", card).src = view.difference_map;
  const last = Math.max(1, view.curve.length - 1);
  const points = view.curve.map((value, n) => `${100 * n / last},${100 - 100 * value / top}`);
  $("polyline", card).setAttribute("points", points.join(" "));
  drawMemory(card, view.recalled);
}

/** What changes with every step. */
export function drawStep(state) {
  const top = Math.max(1, ...state.views.map(view => view.largest));
  state.views.forEach((view, n) => drawModel($("#models").children[n], view, top));
  $("#place").textContent = place(state);
  $("#count").textContent = `Step ${state.steps}`;
  $("#caveats").textContent = state.caveats.join(" ");
  const saved = state.saved.join("\n");
  if ($("#saved").textContent !== saved) $("#saved").textContent = saved;  // or a selection in it would be lost
}

/** "save", "discard" or "stay". */
export function askBeforeLeaving() {
  const dialog = $("#leaving");
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(answer => dialog.onclose = () => answer(dialog.returnValue || "stay"));
}
