// Uses the page as a visitor would, and posts what it saw to the test's server.

const element = (id) => document.getElementById(id);
const frame = () => new Promise(requestAnimationFrame);
const seen = {};

async function draw(...points) {
  element("clear").click();
  const { left, top } = element("pad").getBoundingClientRect();
  points.forEach(([x, y], number) => {
    const options = { clientX: left + x, clientY: top + y, buttons: 1 };
    element("pad").dispatchEvent(new PointerEvent(number ? "pointermove" : "pointerdown", options));
  });
  return guess();
}

async function guess() {
  await frame();
  await frame();
  return element("guess").textContent;
}

try {
  await import("./page.js");
  const seven = [[70, 60], [205, 60], [160, 150], [125, 240]];
  const ring = Array.from({ length: 25 }, (_, turn) => [140 + 60 * Math.sin(turn / 3.8), 140 + 90 * Math.cos(turn / 3.8)]);
  seen.seven = await draw(...seven);
  element("digits").querySelectorAll("button")[4].click();
  while (!element("status").textContent.includes("Steps: 40")) await frame();
  seen.corrected = await guess();
  seen.curve = Array.from(element("curve").points, ({ y }) => y);
  seen.ring = await draw(...ring);
  element("forget").click();
  seen.forgotten = await draw(...seven);
} catch (error) {
  seen.error = String(error);
}
await fetch("/", { method: "POST", body: JSON.stringify(seen) });
