// examples/draw_digits.py builds the folder digits/.
import { load } from "./digits/digits.js";

const SIDE = 28;
const PIXELS = SIDE * SIDE;
const BATCH = 16; // as the model was built for
const OWN_ROWS = 4; // of each batch; the rest are old digits
const STEPS = 40; // after each correction

const model = await load();
const original = model.saveWeights();
const reminders = await (await fetch("digits/reminders.bin")).bytes();
const element = (id) => document.getElementById(id);
const below = (count) => Math.floor(Math.random() * count);
const pad = element("pad").getContext("2d", { willReadFrequently: true });
Object.assign(pad, { lineWidth: 20, lineCap: "round", strokeStyle: "white" });

let corrections = [];
let losses = [];
let stepsLeft = 0;

/** The drawing as MNIST has its digits: fitted into 20 x 20 pixels, with its centre of mass in the middle. */
function image() {
  const { data, width } = pad.getImageData(0, 0, pad.canvas.width, pad.canvas.height);
  const ink = [];
  for (let pixel = 0; pixel < data.length / 4; pixel++) {
    if (data[4 * pixel + 3] > 127) ink.push([pixel % width, Math.floor(pixel / width)]);
  }
  if (!ink.length) return null;
  const over = (combine) => [0, 1].map((axis) => ink.map((point) => point[axis]).reduce((a, b) => combine(a, b)));
  const [least, most, centre] = [over(Math.min), over(Math.max), over((a, b) => a + b).map((sum) => sum / ink.length)];
  const scale = 20 / (1 + Math.max(most[0] - least[0], most[1] - least[1]));
  const pixels = new Float32Array(PIXELS);
  for (const point of ink) {
    const [x, y] = point.map((place, axis) => Math.floor((place - centre[axis]) * scale + SIDE / 2));
    if (Math.min(x, y) >= 0 && Math.max(x, y) < SIDE) pixels[y * SIDE + x] += scale ** 2;
  }
  return pixels.map((value) => Math.min(value, 1));
}

const rows = Array.from({ length: 10 }, (_, digit) => {
  const [button, bar, share] = ["button", "div", "output"].map((tag) => document.createElement(tag));
  button.textContent = digit;
  button.onclick = () => correct(digit);
  element("digits").append(button, bar, share);
  return { bar, share };
});

function showPrediction() {
  const pixels = image();
  const scores = pixels ? model.predict(pixels) : new Float32Array(10);
  rows.forEach(({ bar, share }, digit) => {
    share.value = `${Math.round(100 * scores[digit])}%`;
    bar.style.setProperty("--share", share.value);
  });
  element("guess").textContent = pixels ? scores.indexOf(Math.max(...scores)) : "nothing yet";
}

function showLosses() {
  const highest = Math.max(...losses, 0.1);
  const point = (loss, step) => `${24 + (248 * step) / Math.max(losses.length, STEPS)},${228 - (204 * loss) / highest}`;
  element("curve").setAttribute("points", losses.map(point).join(" "));
  element("highest").textContent = highest.toFixed(2);
  element("status").textContent = losses.length
    ? `Steps: ${losses.length}. Loss: ${losses.at(-1).toFixed(3)}.`
    : "No corrections yet.";
}

function step() {
  const [x, y] = [new Float32Array(BATCH * PIXELS), new Int32Array(BATCH)];
  for (let row = 0; row < BATCH; row++) {
    const start = (PIXELS + 1) * below(reminders.length / (PIXELS + 1));
    const [pixels, label] =
      row < OWN_ROWS
        ? corrections.at(row % 2 ? below(corrections.length) : -1)
        : [Float32Array.from(reminders.subarray(start, start + PIXELS), (value) => value / 255), reminders[start + PIXELS]];
    x.set(pixels, row * PIXELS);
    y[row] = label;
  }
  losses.push(model.train(x, y));
}

function correct(digit) {
  const pixels = image();
  if (!pixels) return;
  corrections.push([pixels, digit]);
  stepsLeft = STEPS;
}

// One step a frame, so that the curve grows as you watch.
let isStale = true;
requestAnimationFrame(function frame() {
  const isTraining = stepsLeft > 0;
  if (isTraining) {
    stepsLeft--;
    step();
  }
  if (isTraining || isStale) {
    showPrediction();
    showLosses();
  }
  isStale = false;
  requestAnimationFrame(frame);
});

let pen;
pad.canvas.onpointerleave = () => (pen = undefined);
pad.canvas.onpointerdown = pad.canvas.onpointermove = ({ offsetX, offsetY, buttons, type }) => {
  const start = (type === "pointermove" && pen) || [offsetX, offsetY];
  pen = [offsetX, offsetY];
  if (!buttons) return;
  pad.beginPath();
  pad.moveTo(...start);
  pad.lineTo(...pen);
  pad.stroke();
  isStale = true;
};

element("clear").onclick = () => {
  pad.clearRect(0, 0, pad.canvas.width, pad.canvas.height);
  isStale = true;
};

element("forget").onclick = () => {
  model.loadWeights(original);
  [corrections, losses, stepsLeft, isStale] = [[], [], 0, true];
};

element("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([model.saveWeights()]));
  Object.assign(document.createElement("a"), { href, download: "digits.safetensors" }).click();
  URL.revokeObjectURL(href);
};
