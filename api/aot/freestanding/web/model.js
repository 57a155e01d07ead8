const ALIGNMENT = 64;
const RESULT_BYTES = 24; // a Result of the C library: data, rank, capacity and shape

export class ModelError extends Error {
  name = "ModelError";

  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

const aligned = (bytes) => Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
const product = (sizes) => sizes.reduce((total, size) => total * size, 1);
const isCount = (value, least) => Number.isSafeInteger(value) && value >= least;

/** `values` as a typed array of the tensor's dtype. An integer type refuses what it cannot hold. */
function typed(values, { array, dtype, shape }, label) {
  const Type = globalThis[array];
  if (values instanceof Type && dtype !== "bool") return values;
  const elements = typeof values === "object" || shape.length ? values : [values];
  if (!Array.isArray(elements) && !(ArrayBuffer.isView(elements) && "length" in elements)) {
    throw new ModelError("ARGUMENT", `${label} must be ${shape.length ? "an array" : "a number"}, not ${values}`);
  }
  const result = new Type(elements.length);
  const isFloat = dtype.includes("float");
  const convert = array.startsWith("Big") ? BigInt : dtype === "bool" ? Boolean : Number;
  for (let position = 0; position < result.length; position++) {
    const value = elements[position];
    const isWhole = typeof value === "bigint" || typeof value === "boolean" || Number.isInteger(value);
    const isNumber = isWhole || (isFloat && typeof value === "number");
    if (isNumber) result[position] = convert(value);
    if (!isNumber || (!isFloat && result[position] != value)) {
      throw new ModelError("ARGUMENT", `${label} is a flat array of ${dtype}, which cannot hold the ${typeof value} ${value}`);
    }
  }
  return result;
}

/** A call's inputs as typed arrays, and the free sizes that their lengths or shapes give. */
function bind(description, given) {
  const { inputs, free, shapes, takes } = description;
  if (given.length > inputs.length) throw new ModelError("ARGUMENT", `${takes}, but got ${given.length} inputs`);
  const stated = inputs.map((input, number) => (given[number] ?? input.fallback)?.shape);
  const arrays = inputs.map((input, number) => {
    const values = given[number] ?? (input.fallback ? [input.fallback.values].flat(Infinity) : undefined);
    return typed(values, input, `input ${input.name}`);
  });
  const sizes = free.map(() => NaN);
  for (let round = 0; round < free.length; round++) {
    inputs.forEach((input, number) => {
      const shape = shapes(...sizes)[number];
      const known = shape.filter((size) => !Number.isNaN(size));
      input.shape.forEach((name, axis) => {
        if (!Number.isNaN(shape[axis]) || !free.includes(name)) return;
        const implied = known.length === shape.length - 1 ? arrays[number].length / product(known) : NaN;
        sizes[free.indexOf(name)] = stated[number]?.[axis] ?? implied;
      });
    });
  }
  const fits = (shape, number) =>
    product(shape) === arrays[number].length && (!stated[number] || String(stated[number]) === String(shape));
  if (!sizes.every((size) => isCount(size, 0)) || !shapes(...sizes).every(fits)) {
    const got = arrays.map((array, number) => (stated[number] ? `shape (${stated[number]})` : `${array.length} elements`));
    const advice = sizes.some(Number.isNaN) ? "; give the arrays a `shape` property" : "";
    throw new ModelError("SHAPE", `${takes}, but got ${got.join(", ")}${advice}`);
  }
  return { arrays, sizes };
}

/** An instance of the WebAssembly module, and the copying of values into its memory and out of it. */
class Instance {
  #exports;
  #model;
  #view;
  #capacities = FUNCTIONS.map(({ outputs }) => outputs.map(() => 1)); // of each output, which only a call can tell

  constructor(exports) {
    this.#exports = exports;
    this.#model = exports.model_create();
    if (!this.#model) throw new ModelError("MEMORY", "there is no memory for the model");
  }

  /** Growing the memory detaches its buffer. */
  get #buffer() {
    return this.#exports.memory.buffer;
  }

  /** The addresses of regions of these sizes, which last until the next such request. */
  #stage(sizes) {
    const total = sizes.reduce((sum, size) => sum + aligned(size), 0);
    let next = total < 2 ** 31 ? this.#exports.model_stage(this.#model, total) : 0;
    if (!next) throw new ModelError("MEMORY", `there is no memory for ${total} bytes of inputs and outputs`);
    return sizes.map((size) => (next += aligned(size)) - aligned(size));
  }

  #write(address, array) {
    new array.constructor(this.#buffer, address, array.length).set(array);
  }

  #read(address, { array }, shape) {
    const values = new globalThis[array](this.#buffer, address, product(shape)).slice();
    values.shape = shape;
    return values;
  }

  #check(status) {
    if (!status) return;
    const text = new Uint8Array(this.#buffer, this.#exports.model_error(this.#model));
    throw new ModelError(ERRORS[status], new TextDecoder().decode(text.subarray(0, text.indexOf(0))));
  }

  /** The outputs of a function, each as an array. If the last call's room for them is too small, nothing runs yet. */
  call(number, arrays, sizes, capacities = this.#capacities[number]) {
    const { outputs } = FUNCTIONS[number];
    const [free, pointers, results, ...regions] = this.#stage([
      8 * sizes.length,
      4 * arrays.length,
      RESULT_BYTES * outputs.length,
      ...arrays.map((array) => array.byteLength),
      ...outputs.map(({ shape }) => 8 * shape.length),
      ...outputs.map(({ array }, each) => capacities[each] * globalThis[array].BYTES_PER_ELEMENT),
    ]);
    const shapeAt = (each) => regions[arrays.length + each];
    const dataAt = (each) => regions[arrays.length + outputs.length + each];
    let words = this.#words();
    sizes.forEach((size, each) => words.set([size, size / 2 ** 32], free / 4 + 2 * each));
    arrays.forEach((array, each) => {
      words[pointers / 4 + each] = regions[each];
      this.#write(regions[each], array);
    });
    outputs.forEach(({ shape }, each) => {
      words.set([dataAt(each), shape.length, capacities[each], 0, shapeAt(each)], (results + RESULT_BYTES * each) / 4);
    });
    const status = this.#exports.model_call(this.#model, number, free, pointers, results);
    if (ERRORS[status] !== "CAPACITY") this.#check(status);
    words = this.#words();
    const sizeAt = (word) => words[word] + 2 ** 32 * words[word + 1];
    const shapes = outputs.map(({ shape }, each) => shape.map((_, axis) => sizeAt(shapeAt(each) / 4 + 2 * axis)));
    if (status) return this.call(number, arrays, sizes, shapes.map(product));
    this.#capacities[number] = capacities;
    return outputs.map((output, each) => this.#read(dataAt(each), output, shapes[each]));
  }

  #words() {
    if (!this.#view?.length) this.#view = new Uint32Array(this.#buffer);
    return this.#view;
  }

  save() {
    const [address] = this.#stage([FILE_BYTES]);
    this.#check(this.#exports.model_save_bytes(this.#model, address, FILE_BYTES));
    return new Uint8Array(this.#buffer, address, FILE_BYTES).slice();
  }

  load(file) {
    if (!(file instanceof ArrayBuffer || file instanceof Uint8Array)) {
      throw new ModelError("ARGUMENT", `weights must be an ArrayBuffer or a Uint8Array, not ${file}`);
    }
    const [address] = this.#stage([file.byteLength]);
    new Uint8Array(this.#buffer).set(file instanceof ArrayBuffer ? new Uint8Array(file) : file, address);
    this.#check(this.#exports.model_load_bytes(this.#model, address, file.byteLength));
  }

  /** The addresses of a variable's name and of room for its values. */
  #stageVariable(name, bytes) {
    const text = new TextEncoder().encode(`${name}\0`);
    const addresses = this.#stage([text.length, bytes]);
    this.#write(addresses[0], text);
    return addresses;
  }

  get(name) {
    const variable = variableNamed(name);
    const bytes = product(variable.shape) * globalThis[variable.array].BYTES_PER_ELEMENT;
    const [text, address] = this.#stageVariable(name, bytes);
    this.#check(this.#exports.model_get_variable(this.#model, text, address, bytes));
    return this.#read(address, variable, [...variable.shape]);
  }

  set(name, values) {
    const variable = variableNamed(name);
    const array = typed(values, variable, `variable ${name}`);
    if (values.shape && String(values.shape) !== String(variable.shape)) {
      throw new ModelError("SHAPE", `'${name}' has shape (${variable.shape}), not (${values.shape})`);
    }
    const [text, address] = this.#stageVariable(name, array.byteLength);
    this.#write(address, array);
    this.#check(this.#exports.model_set_variable(this.#model, text, address, array.byteLength));
  }

  reset() {
    this.#check(this.#exports.model_reset_streaming(this.#model));
  }

  seed(seed) {
    this.#check(this.#exports.model_seed(this.#model, BigInt(seed)));
  }
}

function variableNamed(name) {
  if (VARIABLES.has(name)) return VARIABLES.get(name);
  throw new ModelError("ARGUMENT", `there is no variable '${name}'; there are ${[...VARIABLES.keys()].join(", ")}`);
}

/** A function that draws whole numbers below its argument, from a Weyl sequence with MurmurHash3's mixing. */
function randomIndices(seed) {
  let state = seed;
  return (count) => {
    let bits = (state = (state + 0x9e3779b9) | 0);
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return Math.floor((((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32) * count);
  };
}

/** The inputs whose first axis is the first free size are divided into batches. The others go whole to every step. */
function fit(instance, number, given, options) {
  const { batchSize = 32, epochs = 10, shuffle = true, seed = Math.random() * 2 ** 32, onEpoch, ...unknown } = options;
  const description = FUNCTIONS[number];
  const refuse = (reason) => {
    throw new ModelError("ARGUMENT", `fit ${reason}`);
  };
  if (!Array.isArray(given)) refuse("takes an array of the inputs, and then its options");
  for (const name of Object.keys(unknown)) refuse(`has no option ${name}`);
  if (!isCount(batchSize, 1) || !isCount(epochs, 0)) refuse("needs whole numbers for batchSize and epochs");
  const { arrays, sizes } = bind(description, given);
  const [rows] = sizes;
  const hasRows = description.inputs.map(({ shape }) => shape.length > 0 && shape[0] === description.free[0]);
  const isBatch = (size, axis) => axis === 0 || size !== description.free[0];
  if (!hasRows.includes(true) || !description.inputs.every(({ shape }) => shape.every(isBatch))) {
    refuse(`needs inputs whose first axis is free, but ${description.takes}`);
  }
  if (!rows || !description.outputs.length) refuse("needs at least one row, and a function that returns its loss");
  const widths = arrays.map((array) => array.length / rows);
  const batches = arrays.map((array) => new ArrayBuffer(Math.ceil((array.byteLength / rows) * Math.min(batchSize, rows))));
  const order = Uint32Array.from({ length: rows }, (_, row) => row);
  const draw = randomIndices(seed);
  const history = [];
  while (history.length < epochs) {
    for (let last = rows - 1; shuffle && last > 0; last--) {
      const other = draw(last + 1);
      [order[last], order[other]] = [order[other], order[last]];
    }
    let total = 0;
    for (let start = 0; start < rows; start += batchSize) {
      const chosen = order.subarray(start, start + batchSize);
      const inputs = arrays.map((array, each) => {
        if (!hasRows[each]) return array;
        const width = widths[each];
        const batch = new array.constructor(batches[each], 0, chosen.length * width);
        chosen.forEach((row, position) => batch.set(array.subarray(row * width, (row + 1) * width), position * width));
        return batch;
      });
      const [losses] = instance.call(number, inputs, sizes.with(0, chosen.length));
      total += (losses.reduce((sum, loss) => sum + Number(loss), 0) / losses.length) * chosen.length;
    }
    history.push(total / rows);
    if (onEpoch?.(history.length - 1, total / rows) === false) break;
  }
  return history;
}

function modelFunction(instance, number) {
  const description = FUNCTIONS[number];
  const call = (...given) => {
    const { arrays, sizes } = bind(description, given);
    const results = instance.call(number, arrays, sizes).map((array) => (array.shape.length ? array : array[0]));
    if (description.keys) return Object.fromEntries(description.keys.map((key, each) => [key, results[each]]));
    return description.single ? results[0] : results;
  };
  call.fit = (inputs, options = {}) => fit(instance, number, inputs, options);
  return call;
}

async function read(source) {
  if (typeof source !== "string" && !(source instanceof URL)) return source;
  const files = globalThis.process?.getBuiltinModule?.("node:fs/promises");
  if (files && (typeof source === "string" || source.protocol === "file:")) return files.readFile(source);
  const response = await fetch(source);
  if (!response.ok) throw new ModelError("FILE", `cannot fetch ${source}: status ${response.status}`);
  return response.arrayBuffer();
}

let models = 0;

export async function load({ wasm = WASM, weights = WEIGHTS, seed } = {}) {
  const [code, file] = await Promise.all([read(wasm), read(weights ?? WEIGHTS)]);
  const instance = new Instance((await WebAssembly.instantiate(code)).instance.exports);
  if (file !== null) instance.load(file);
  // Only the first model continues the file's random streams, or all would draw the same noise.
  if (models++ || seed !== undefined) instance.seed(seed ?? Math.floor(Math.random() * 2 ** 53));
  return Object.freeze({
    ...Object.fromEntries(FUNCTIONS.map(({ member }, number) => [member, modelFunction(instance, number)])),
    saveWeights: () => instance.save(),
    loadWeights: (file) => instance.load(file),
    getVariable: (name) => instance.get(name),
    setVariable: (name, values) => instance.set(name, values),
    resetStreaming: () => instance.reset(),
    seed: (seed) => instance.seed(seed),
  });
}
