// Times one system in one mode: node measure.js FOLDER SYSTEM MODE. It prints JSON for web.py, which fills the folder.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const WARMING_MS = 500;
const TRIAL_MS = 200;
const TRIALS = 5;

const [folder, system, mode] = process.argv.slice(2);
const workload = JSON.parse(readFileSync(join(folder, "workload.json"), "utf8"));
const [x, y] = [Float32Array.from(workload.x), Int32Array.from(workload.y)];
const sample = x.slice(0, x.length / y.length);

async function forno() {
  const model = await (await import(pathToFileURL(join(folder, "net/net.js")))).load();
  return { step: () => model.train(x, y), predict1: () => model.predict(sample) };
}

async function onnxruntime() {
  const ort = await import("onnxruntime-web");
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(readFileSync(join(folder, "model.onnx")));
  const run = () => session.run({ x0: new ort.Tensor(sample, [1, ...workload.shape]) });
  return { predict1: async () => (await run())[session.outputNames[0]].data };
}

async function tensorflow(backend) {
  const tf = await import("@tensorflow/tfjs");
  await import("@tensorflow/tfjs-backend-wasm");
  tf.enableProdMode();
  if (!(await tf.setBackend(backend))) throw new Error(`there is no back end ${backend}`);
  const weights = workload.weights.map(({ values, shape }) => tf.variable(tf.tensor(values, shape)));
  const { rate, update, activation } = workload;
  const optimizer = update === "nesterov" ? tf.train.momentum(rate, 0.9, true) : tf.train.adadelta(rate, 0.95, 1e-6);
  const shape = workload.shape.length > 1 ? [...workload.shape.slice(1), 1] : workload.shape; // channels last

  function logits(values, rows, isTraining) {
    let h = tf.tensor(values, [rows, ...shape]);
    for (let layer = 0; layer < weights.length; layer += 2) {
      const [w, bias] = weights.slice(layer, layer + 2);
      if (w.rank === 4) {
        h = tf.maxPool(tf.fused.conv2d({ x: h, filter: w, strides: 1, pad: "valid", bias, activation }), 2, 2, "valid");
        continue;
      }
      h = tf.fused.matMul({ a: h.rank > 2 ? h.reshape([rows, -1]) : h, b: w, bias });
      if (layer === weights.length - 2) return h;
      h = tf[activation](h);
      if (isTraining && workload.dropout) h = tf.dropout(h, workload.dropout);
    }
  }

  const loss = () => tf.losses.softmaxCrossEntropy(tf.oneHot(tf.tensor1d(y, "int32"), 10), logits(x, y.length, true));
  return {
    step: () => tf.tidy(() => optimizer.minimize(loss, true).dataSync()[0]),
    predict1: () => tf.tidy(() => tf.softmax(logits(sample, 1, false)).dataSync()),
  };
}

/** The microseconds that a call takes, over at least one call and `milliseconds`. */
async function timed(call, milliseconds) {
  const start = performance.now();
  let calls = 0;
  do {
    const result = call();
    if (result instanceof Promise) await result;
    calls++;
  } while (performance.now() - start < milliseconds);
  return (1000 * (performance.now() - start)) / calls;
}

const systems = { forno, "onnxruntime-web": onnxruntime, "tfjs-cpu": () => tensorflow("cpu"), "tfjs-wasm": () => tensorflow("wasm") };
const call = (await systems[system]())[mode];
const start = performance.now();
const first = await call();
const firstTime = 1000 * (performance.now() - start);
const times = [];
if (firstTime > 5e6) times.push(firstTime); // so long a call is its own warm-up
else for (await timed(call, WARMING_MS); times.length < TRIALS; ) times.push(await timed(call, TRIAL_MS));
console.log(JSON.stringify({ microseconds: Math.min(...times), first: typeof first === "number" ? [first] : [...first] }));
