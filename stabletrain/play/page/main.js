// The page's loop: carry out the next order, and keep up with the server when there is none.
import {held, offer, orders} from "./controls.js";
import {ask} from "./server.js";
import {askBeforeLeaving, drawScene, drawStep, say} from "./view.js";

const FRAME_MS = 50, PULSE_MS = 500, IDLE_MS = 10;
const sleep = ms => new Promise(done => setTimeout(done, ms));
let state = null;  // the answer that is on the screen
let askedAt = -Infinity;
let coasting = false;  // whether this tab lets the player slide to rest: it moved them last, or nobody else does

/** Send a command, and show its answer. Gives false, and drops the waiting orders, if it was not carried out. */
async function send(command, keys) {
  askedAt = performance.now();
  const answer = await ask(command, keys);
  if (!answer || answer.error) {
    if (answer) say(answer.error);
    orders.length = 0;
    coasting = false;
    return false;
  }
  coasting ||= command === "step" || command === "retrace";
  // Another tab may have walked or marked, or this may be another server.
  const isSameScene = answer.walk === state?.walk && answer.mark === state?.mark;
  if (command === "pulse") return (coasting = isSameScene && answer.steps === state.steps) || send("look");
  if (!isSameScene && !answer.names) return send("look");
  if (answer.walk !== state?.walk) {
    offer(answer);
    if (state) say("The server was restarted, so this is a new walk.");
  } else if (answer.message) say(answer.message);
  if (answer.names) drawScene(answer);
  drawStep(state = answer);
  return true;
}

async function leave() {
  if (!await send("look")) return;  // another tab may have walked just now
  const choice = state.unsaved ? await askBeforeLeaving() : "discard";
  if (choice === "discard" || choice === "save" && await send("save")) await send("restart");
}

/** Take one step of an order, which is struck off once no more are needed. */
async function carryOut({command, keys}) {
  if (command === "return" && state.away) return send("retrace");
  if (["return", "rest", "mark"].includes(command) && state.sliding) return send("step", []);
  orders.shift();
  if (command === "leave") return leave();
  if (command !== "return" && command !== "rest") await send(command, keys);
}

for (;;) {
  const began = performance.now();
  if (state && (orders.length || held.size)) {
    say("");
    await (orders.length ? carryOut(orders[0]) : send("step", [...held]));
  } else if (coasting && state.sliding) await send("step", []);
  else {
    coasting = false;
    await (began - askedAt > PULSE_MS ? send("pulse") : sleep(IDLE_MS));
    continue;
  }
  await sleep(FRAME_MS - (performance.now() - began));
}
