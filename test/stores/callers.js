// Each store as one function of a key that tells whether its host would allow the request.
export const WINDOW_MS = 60_000;

export const callers = {
  express(limit, store) {
    store.init({ limit, windowMs: WINDOW_MS });
    return async (key) => (await store.increment(key)).totalHits <= limit;
  },
  fastify(limit, Store) {
    const store = new Store({});
    return (key) =>
      new Promise((resolve, reject) => {
        store.incr(
          key,
          (error, result) => (error ? reject(error) : resolve(result.current <= limit)),
          WINDOW_MS,
          limit,
        );
      });
  },
  nest(limit, store) {
    return async (key) => !(await store.increment(key, WINDOW_MS, limit, WINDOW_MS, 'default')).isBlocked;
  },
};
