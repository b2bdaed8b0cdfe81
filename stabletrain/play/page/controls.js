// The keyboard, its keys on the screen, and the suggested walks. They leave orders for the main loop.
const COMMAND_KEYS = {KeyM: "mark", KeyB: "return", KeyV: "save", KeyN: "leave"};
const CAPS = {ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓"};
const FIRST_KEYS = ["ArrowLeft", "ArrowRight", "KeyW", "KeyS", "KeyA", "KeyD"];  // so that opposites stand in pairs

const hold = (key, count) => Array(count).fill({command: "step", keys: [key]});
const MARK = {command: "mark"}, REST = {command: "rest"}, RETURN = {command: "return"};
const EXPERIMENTS = [
  {
    title: "Look away and back",
    text: "Turn for 16 steps, then return. Is the view still there?",
    needs: ["ArrowLeft", "ArrowRight"],
    orders: [MARK, ...hold("ArrowLeft", 16), RETURN],
  },
  {
    title: "Walk away and back",
    text: "Walk 4 steps forward, stop, and walk back. This is harder than a turn.",
    needs: ["KeyW", "KeyS"],
    orders: [MARK, ...hold("KeyW", 4), REST, RETURN],
  },
  {
    title: "Revisit a made-up view",
    text: "Turn round, mark what the model invents there, look away, and return.",
    needs: ["ArrowLeft", "ArrowRight"],
    orders: [...hold("ArrowRight", 32), MARK, ...hold("ArrowRight", 16), RETURN],
  },
];

/** What is to be done, first things first: each a `command`, and for a step its `keys`. */
export const orders = [];
/** The keys that are down, in the order of pressing. */
export const held = new Set();
let buttons = new Map();

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function showHeld() {
  for (const [key, button] of buttons) button.classList.toggle("held", held.has(key));
}

/** Moving takes over from a return or a suggested walk. */
function interrupt() {
  orders.splice(0, Infinity, ...orders.filter(order => !order.suggested && order.command !== "return"));
}

/** The shortest tap takes one step. */
function press(key) {
  interrupt();
  held.add(key);
  orders.push({command: "step", keys: [...held]});
  showHeld();
}

function release(...keys) {
  for (const key of keys) held.delete(key);
  showHeld();
}

function keyButton(key, words) {
  const button = element("button", element("kbd", CAPS[key] ?? key.replace(/^(Key|Digit)/, "")), words);
  button.onpointerdown = () => press(key);
  button.onpointerup = button.onpointerleave = button.onpointercancel = () => release(key);
  button.oncontextmenu = event => event.preventDefault();  // which a long touch would open
  return button;
}

function experimentButton({title, text, orders: own}) {
  const button = element("button", element("b", title), element("span", text));
  button.lastChild.className = "small";
  button.onclick = () => {
    interrupt();
    document.querySelector("main").scrollIntoView({block: "nearest"});
    orders.push(...own.map(order => ({...order, suggested: true})));
  };
  return button;
}

/** Offer the keys that the server lists, and the walks that they allow. */
export function offer({key_words, keys_are_recorded}) {
  const keys = new Set([...FIRST_KEYS.filter(key => key in key_words), ...Object.keys(key_words)]);
  buttons = new Map([...keys].map(key => [key, keyButton(key, key_words[key])]));
  document.querySelector("#keys").replaceChildren(...buttons.values());
  const possible = EXPERIMENTS.filter(({needs}) => needs.every(key => keys.has(key)));
  document.querySelector("#experiments").replaceChildren(...possible.map(experimentButton));
  document.querySelector("#try").hidden = !possible.length;
  document.querySelector("#keys-note").textContent = "Time stands still while you are at rest. " + (keys_are_recorded
    ? "Only the actions that the data holds are offered."
    : "Every action is offered, and a model may not have learned them all.");
}

addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (buttons.has(event.code)) {
    event.preventDefault();
    if (!event.repeat) press(event.code);
  } else if (event.code in COMMAND_KEYS && !event.repeat) orders.push({command: COMMAND_KEYS[event.code]});
});
addEventListener("keyup", event => release(event.code));
addEventListener("blur", () => release(...held));
// A clicked button gives up the focus, or a tap of Space would press it again.
addEventListener("click", event => event.detail && event.target.closest("button")?.blur());
for (const button of document.querySelectorAll("[data-command]"))
  button.onclick = () => orders.push({command: button.dataset.command});
