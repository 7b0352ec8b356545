// Shows every single write to a mapped file, by putting a proxy in front of each typed array that is made over one.
import { system } from '#internal/backends/file/system.js';

const SHARED = 1;
const mapped = new WeakSet();
const targets = new WeakMap();
let isWatching = false;
let onWrite;

const calls = system();
const map = calls.map.bind(calls);
calls.map = (...args) => {
  const mapping = map(...args);
  if (isWatching && args[2] === SHARED) mapped.add(mapping.buffer);
  return mapping;
};

function watched(array) {
  if (!mapped.has(array.buffer)) return array;
  const proxy = new Proxy(array, {
    set(target, index, value) {
      const before = target[index];
      target[index] = value;
      if (!Object.is(before, target[index])) onWrite?.(target.buffer);
      return true;
    },
    has: (target, index) => index in target,
    get(target, name) {
      if (name === 'subarray') return (...range) => watched(target.subarray(...range));
      if (name === 'fill' || name === 'copyWithin') return Array.prototype[name];
      if (name === 'set') return (from, at = 0) => Array.from(from, (value, i) => Reflect.set(proxy, at + i, value));
      return typeof target[name] === 'function' ? target[name].bind(target) : target[name];
    },
  });
  targets.set(proxy, array);
  return proxy;
}

for (const name of ['Float64Array', 'Int32Array', 'Uint16Array', 'Float32Array']) {
  globalThis[name] = new Proxy(globalThis[name], { construct: (Real, args) => watched(new Real(...args)) });
}

for (const name of ['compareExchange', 'store', 'add']) {
  const real = Atomics[name];
  Atomics[name] = (array, index, ...values) => {
    const target = targets.get(array) ?? array;
    const before = target[index];
    const result = real(target, index, ...values);
    if (target !== array && target[index] !== before) onWrite?.(target.buffer);
    return result;
  };
}

/** Returns what `open` returns, with its writes open to `afterEachWrite`. */
export function watch(open) {
  isWatching = true;
  try {
    return open();
  } finally {
    isWatching = false;
  }
}

/** The file's bytes, or what `look` returns, after each write that `call` makes, or after every `nth`. */
export function afterEachWrite(call, nth = 1, look = (buffer) => Buffer.from(new Uint8Array(buffer))) {
  const images = [];
  let writes = 0;
  onWrite = (buffer) => writes++ % nth === 0 && images.push(look(buffer));
  try {
    call();
  } finally {
    onWrite = undefined;
  }
  return images;
}
