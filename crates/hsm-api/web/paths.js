// The paths that the caller may list, kept current by the operator's watch.

import { get, request } from './api.js';
import { pause } from './dom.js';

/**
 * It fires `list` when it has changed, and `change` with a path, or with null for any.
 * @type {EventTarget & {all: Set<string> | null, stale: boolean, error: Error | null}}
 */
export const paths = Object.assign(new EventTarget(), { all: null, stale: false, error: null });

/** @param {string} type @param {string | null} detail */
const fire = (type, detail = null) => paths.dispatchEvent(new CustomEvent(type, { detail }));

/** Says that this page has changed a path, which a watch may not tell. @param {string} path */
export const changed = (path) => fire('change', path);

async function list() {
  const { secrets, stale } = await get('api/v1/hsm/secrets?stale=true');
  Object.assign(paths, { all: new Set(secrets), stale, error: null });
  fire('list');
  fire('change');
}

/** @param {Response} response */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = '', chunk; !(chunk = await reader.read().catch(() => ({ done: true }))).done; ) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop();
    yield* lines.filter((line) => line.startsWith('data:')).map((line) => JSON.parse(line.slice(5)));
  }
}

/** @param {AbortSignal} signal */
async function follow(signal) {
  for await (const { type, path } of events(await request('api/v1/hsm/watch', { signal }))) {
    if (type === 'resync') {
      await list();
      // No event says that the list can be proven again.
      if (paths.stale) return;
      continue;
    }
    const size = paths.all.size;
    paths.all[type === 'deleted' ? 'delete' : 'add'](path);
    if (paths.all.size !== size) fire('list');
    fire('change', path);
  }
}

/**
 * A browser gives all tabs six connections together, so a hidden one gives its own back.
 * @param {AbortSignal} signal @param {() => unknown} ended is told, as the rights may have changed
 */
export async function watchPaths(signal, ended) {
  Object.assign(paths, { all: null, stale: false, error: null });
  while (!signal.aborted) {
    const turn = new AbortController();
    const end = () => turn.abort();
    signal.addEventListener('abort', end, { signal: turn.signal });
    document.addEventListener('visibilitychange', end, { signal: turn.signal });
    if (document.hidden) {
      await new Promise((resolve) => turn.signal.addEventListener('abort', resolve));
      continue;
    }
    await follow(turn.signal).catch((error) => {
      if (turn.signal.aborted) return;
      paths.error = error;
      fire('list');
    });
    if (!turn.signal.aborted) await pause(2).then(ended);
    end();
  }
}
