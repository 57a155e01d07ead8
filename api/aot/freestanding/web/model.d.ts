export type Scalar = number | bigint | boolean;

/** An array's elements in row-major order. It needs a `shape` only if its length does not tell the free sizes. */
export type Values = ArrayLike<Scalar> & { readonly shape?: readonly number[] };

/** A typed array that the caller owns, with its shape. */
export type Shaped<Array> = Array & { shape: number[] };

/** A file's content, or where to fetch it. In Node, a string is a path. */
export type Source = ArrayBuffer | Uint8Array | URL | string;

export interface FitOptions {
  /** The rows in each step; 32 by default. */
  batchSize?: number;
  /** The passes over the data; 10 by default. */
  epochs?: number;
  /** Whether each epoch takes the rows in a new order; true by default. */
  shuffle?: boolean;
  /** Fixes that order. */
  seed?: number;
  /** Called after each epoch, counting from 0. Return `false` to stop. */
  onEpoch?: (epoch: number, loss: number) => unknown;
}

export interface ModelFunction<Inputs extends unknown[], Result> {
  (...inputs: Inputs): Result;
  /** Calls the function on minibatches of a data set. Returns the mean of the first output in each epoch. */
  fit(inputs: Inputs, options?: FitOptions): number[];
}

export interface Variables {
$variables}

/** One state of the model: weights, optimiser state and random streams. A call that throws changes none of them. */
export interface Model {
$functions  /** Every variable, as a safetensors file. */
  saveWeights(): Uint8Array<ArrayBuffer>;
  loadWeights(file: ArrayBuffer | Uint8Array): void;
  getVariable<Name extends keyof Variables>(name: Name): Variables[Name];
  setVariable(name: keyof Variables, values: Values | Scalar): void;
  /** Starts a new sequence: the streaming state gets the values that it had when the model was built. */
  resetStreaming(): void;
  /** Restarts the random streams. */
  seed(seed: number | bigint): void;
}

/** What a model throws. The code "LOSS" means a training step whose loss was NaN or infinite. */
export class ModelError extends Error {
  readonly code: $errors;
}

/** Makes an independent model. By default its files are those beside this one. */
export function load(options?: { wasm?: Source; weights?: Source; seed?: number | bigint }): Promise<Model>;
