// Calls to the operator.

import { signIn, storedToken } from './signin.js';

/** The most that a request may carry. */
const FILE_LIMIT = 2 << 20;

class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {string} path */
export const secretRoute = (path) => `api/v1/hsm/secrets/${encodeURIComponent(path)}`;

/** That a path is still at this revision; with none, that it is free. @param {string} [revision] */
export const unchanged = (revision) => (revision ? { 'If-Match': `"${revision}"` } : { 'If-None-Match': '*' });

/**
 * A good answer. If the token is refused, the user signs in again and loses nothing.
 * @param {string} route @param {RequestInit} init
 */
export async function request(route, init) {
  for (;;) {
    const token = storedToken() ?? (await signIn());
    const headers = { ...init.headers, Authorization: `Bearer ${token}` };
    const response = await fetch(`../${route}`, { ...init, headers }).catch(() => {
      const doubt = (init.method ?? 'GET') === 'GET' ? '' : ', so a change may or may not have been made';
      throw new ApiError('unreachable', `the operator does not answer${doubt}; check that it, and \`kubectl hsm ui\`, still run`);
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    if (response.status !== 401) throw new ApiError(error?.code, error?.message ?? `the answer was ${response.status}`);
    if (storedToken() === token) await signIn(error);
  }
}

/**
 * The `data` of an answer, with its revision if it has one.
 * @param {string} method @param {string} route @param {object | Blob} [body] @param {object} [headers]
 */
export async function call(method, route, body, headers) {
  const response = await request(route, { method, headers, body: body instanceof Blob ? body : JSON.stringify(body) });
  const { data } = await response.json();
  const revision = response.headers.get('ETag')?.replace(/^W\/|"/g, '');
  return revision ? { ...data, revision } : data;
}

/** @param {string} route */
export const get = (route) => call('GET', route);

/** A secret to build on, never a stale one; null if it is proven absent. @param {string} path */
export async function currentSecret(path) {
  try {
    return await get(`${secretRoute(path)}?stale=false`);
  } catch (error) {
    if (error.code === 'secret_not_found') return null;
    throw error;
  }
}

/**
 * Has the operator read a file as `kubectl hsm` would. Nothing is stored.
 * @param {'keys' | 'secrets'} kind @param {File} file @param {string} prefix
 */
export async function parseFile(kind, file, prefix = '') {
  if (file.size > FILE_LIMIT) throw new Error('it is past the limit of 2 MiB; use `kubectl hsm`');
  return call('POST', `console/v1/files/${kind}?${new URLSearchParams({ name: file.name, prefix })}`, file);
}
