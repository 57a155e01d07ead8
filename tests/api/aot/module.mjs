// Uses the module that test_wasm.py builds. Its argument names the check to make.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { ModelError, load } from "./net/net.js";

const model = await load();
const refused = (code, message, action) =>
  assert.throws(action, (error) => error instanceof ModelError && error.code === code && message.test(error.message));
const rows = (count) => Float32Array.from({ length: 3 * count }, (_, position) => Math.sin(position * position));
const targets = (x) => Float32Array.from({ length: x.length / 3 }, (_, row) => 2 * x[3 * row] - x[3 * row + 2]);

const checks = {
  values() {
    const { scaled, positive } = model["scale it"]([1, -1, 2, 3, 0, 0]);
    assert.deepEqual([[...scaled], scaled.shape, positive], [[2, -2, 4, 6, 0, 0], [2, 3], 3n]);
    assert.ok(scaled instanceof Float32Array);
    assert.equal(model["scale it"](new Float64Array(3e5).fill(1), 0.5).scaled.at(-1), 0.5);
    assert.equal(scaled[0], 2);
    assert.deepEqual(model["scale it"]([]).scaled.shape, [0, 3]);
    assert.deepEqual([...model.then_(Object.assign([1, 2, 3, 4, 5, 6], { shape: [3, 2] }), [2, 0])], [5, 6, 1, 2]);
  },

  errors() {
    const before = model.saveWeights();
    refused("LOSS", /NaN or infinite/, () => model.train([1, NaN, 1], [0]));
    refused("LOSS", /NaN or infinite/, () => model.train.fit([[1, 1, 1], [Infinity]]));
    refused("SHAPE", /'x' of shape \(n, 3\).* but got 4 elements, 1 elements/, () => model.train([1, 2, 3, 4], [0]));
    refused("SHAPE", /give the arrays a `shape`/, () => model.then_([1, 2, 3, 4], [0]));
    refused("ARGUMENT", /input y must be an array, not undefined/, () => model.train([1, 2, 3]));
    refused("ARGUMENT", /flat array of float32/, () => model.train([[1, 2, 3]], [0]));
    refused("ARGUMENT", /has no option batch_size/, () => model.train.fit([[1, 2, 3], [0]], { batch_size: 1 }));
    const table = Object.assign([1, 2], { shape: [1, 2] });
    refused("ARGUMENT", /int32, which cannot hold the number 0.5/, () => model.then_(table, [0.5]));
    refused("ARGUMENT", /cannot hold the number 4294967296/, () => model.then_(table, [2 ** 32]));
    refused("INDEX", /index 7 is out of range/, () => model.then_(table, [7]));
    const wide = Object.assign(new Float32Array(1e5), { shape: [1, 1e5] });
    refused("MEMORY", /no memory for/, () => model.then_(wide, new Int32Array(1e5)));
    assert.deepEqual([...model.then_(table, [0])], [1, 2]);
    refused("FILE", /cut short/, () => model.loadWeights(before.subarray(0, -1)));
    refused("SHAPE", /12 bytes and not 8/, () => model.setVariable("w", [1, 2]));
    refused("ARGUMENT", /no variable 'v'/, () => model.getVariable("v"));
    assert.deepEqual(model.saveWeights(), before);
  },

  async fit() {
    const x = rows(103);
    const options = { batchSize: 10, epochs: 50, seed: 1, onEpoch: (epoch) => epoch < 29 };
    const history = model.train.fit([x, targets(x)], options);
    assert.ok(history.length === 30 && history[0] > 0.1 && history[29] < 1e-6);
    const other = await load({ wasm: readFileSync("net/net.wasm"), weights: "net/weights.safetensors" });
    assert.deepEqual(other.train.fit([x, targets(x)], options), history);
    writeFileSync("trained.safetensors", model.saveWeights());
  },

  state() {
    const saved = model.saveWeights();
    model.setVariable("w", [1, 2, 3]);
    assert.deepEqual([model.add([1, 1, 1]), model.add([1, 0, 0])].map(([first]) => first), [1, 2]);
    model.resetStreaming();
    assert.deepEqual([...model.getVariable("total"), ...model.getVariable("w")], [0, 0, 0, 1, 2, 3]);
    model.loadWeights(saved.buffer);
    assert.deepEqual([...model.getVariable("w")], [0, 0, 0]);
  },
};
await checks[process.argv[2]]();
