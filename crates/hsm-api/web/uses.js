// @ts-check
// Who uses a secret, and what a change or a delete does to each.

import { get, routeOf } from './api.js';
import { failure, h, notice, table } from './dom.js';

/** @typedef {{kind: string, namespace: ?string, name: string, purpose: string, trouble: ?string, onChange: string, onDelete: string, generates?: string[]}} Use */
/** @typedef {{uses: Use[], hasCluster?: boolean, error?: {message: string}}} Users */

/** That they can't be told must not keep anyone from a change. @param {string} path @returns {Promise<Users>} */
export const usersOf = (path) => get(routeOf('uses', path)).catch((error) => ({ uses: [], error: { message: error.message } }));

/** @param {Users} users */
export const generatedKeys = ({ uses }) => [...new Set(uses.flatMap((it) => it.generates ?? []))];

/** @param {Use} use */
const title = ({ kind, name }) => [h('span.quiet', {}, kind), ' ', name];

/** @param {string} path @param {Users} users */
export function usersTable(path, { uses, hasCluster, error }) {
  if (error) return failure('Its users can’t be found, and this page keeps trying', error);
  if (!hasCluster) return h('p.quiet', {}, 'This operator runs without a cluster, so no resource uses it.');
  if (uses.length === 0) return h('p.quiet', {}, 'No resource or pod names it. To deliver it, apply an HSMSecret with ', h('code', {}, `path: ${path}`), '.');
  const rows = uses.map((it) => [it.namespace ?? '–', title(it), [it.purpose, it.trouble && h('div.bad', {}, it.trouble)]]);
  return table(['Namespace', 'Resource', 'Purpose'], rows);
}

/** For a question. @param {Users} users @param {'onChange' | 'onDelete'} fate */
export function consequences({ uses, error }, fate) {
  if (error) return notice('warning', `Who uses it can’t be told: ${error.message}.`);
  const rows = uses.map((it) => [
    [title(it), it.namespace && h('div.quiet', {}, `in ${it.namespace}`)],
    [it[fate], it.trouble && h('div.quiet', {}, 'It is failing now, so that may wait.')],
  ]);
  return rows.length > 0 && table(['Used by', 'What happens'], rows);
}
