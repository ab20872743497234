// What the caller may do. This only hides what the operator would refuse.

import { get } from './api.js';

/** @type {{name: string, rights: {verb: string, paths: string}[]}} */
export let me = { name: '', rights: [] };

/** @returns {Promise<boolean>} whether the caller or its rights have changed */
export async function loadRights() {
  const before = JSON.stringify(me);
  me = await get('api/v1/auth/whoami');
  return JSON.stringify(me) !== before;
}

/** @param {string} pattern @param {string} path */
function matches(pattern, path) {
  const [wanted, segments] = [pattern.split('/'), path.split('/')];
  const isOpen = wanted.at(-1) === '**';
  const fits = isOpen ? segments.length >= wanted.length : segments.length === wanted.length;
  return fits && wanted.every((it, at) => it.startsWith('*') || it === segments[at]);
}

/** With no path: whether it may anywhere. @param {string} verb @param {string} [path] */
export const may = (verb, path) =>
  me.rights.some((it) => it.verb === verb && (path === undefined || matches(it.paths, path)));
