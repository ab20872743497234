// @ts-check
// The changes of one path that ask first. Each shows what it would do, and goes ahead only if the
// path is still as it was shown.

import { IN_DOUBT, call, get, routeOf, secretRoute, unchanged } from './api.js';
import { differenceTable } from './difference.js';
import { confirmed, h, notice, toast } from './dom.js';
import { VERBATIM } from './keys.js';
import { changed } from './paths.js';
import { afterAChange, afterADelete, retention } from './retention.js';
import { consequences, generatedKeys, usersOf } from './uses.js';

/** @typedef {import('./difference.js').Outline & {revision: string, version: number, writtenAt: string, keys: string[], unfitKeys?: string[], deletedAt?: string, expiresAt?: string}} Revision */
/** @typedef {{history: Revision[], deleted?: boolean, stale: boolean}} Kept */
/** @typedef {{warnings?: string[]}} Answer */

const FOR_GOOD = 'Only a backup could bring it back.';

/** @param {string} path @returns {Promise<Kept>} */
export const keptOf = (path) => get(`${routeOf('revisions', path)}?stale=true`);

/** @param {Kept} kept */
export const currentOf = (kept) => (kept.deleted ? undefined : kept.history[0]);

/** @param {string} done @param {Answer} answer */
export function tell(done, { warnings = [] }) {
  toast([done, ...warnings.map((text) => `But ${text}.`)].join(' '), warnings.length > 0 ? 20 : 4);
}

/** @param {string} path @param {string} done @param {Promise<Answer>} sent @returns {Promise<boolean>} whether it is confirmed */
async function finish(path, done, sent) {
  try {
    tell(done, await sent);
    return true;
  } catch (cause) {
    const error = /** @type {Error & {code?: string}} */ (cause);
    if (error.code === 'precondition_failed') throw new Error('someone has changed it meanwhile, so it is kept; look at it again', { cause });
    if (!IN_DOUBT.includes(error.code ?? '')) throw error;
    toast(`It is not confirmed: ${error.message}.`, 20);
    return false;
  } finally {
    changed(path);
  }
}

/** What every question before a write ends with. @param {string} path */
export async function outlook(path) {
  const [users, set] = await Promise.all([usersOf(path), retention()]);
  return [consequences(users, 'onChange'), afterAChange(set)];
}

/** @param {string} path @param {string | undefined} revision none for a secret that can't be read */
export async function remove(path, revision) {
  const [users, set] = await Promise.all([usersOf(path), retention()]);
  if (!(await confirmed(`Delete ${path}?`, 'Delete it', consequences(users, 'onDelete'), afterADelete(set)))) return;
  await finish(path, `Deleted ${path}.`, call('DELETE', secretRoute(path), undefined, revision ? unchanged(revision) : {}));
}

/** @param {string} path @param {Kept} kept @param {Revision} target */
export async function undelete(path, kept, { revision, version, ...target }) {
  const current = currentOf(kept);
  const preview = current
    ? [h('p', {}, 'It replaces what was written there since.'), differenceTable(current, target), await outlook(path)]
    : [h('p', {}, `It has the keys ${target.keys.join(', ')}.`), consequences(await usersOf(path), 'onChange')];
  if (!(await confirmed(`Bring back version ${version} of ${path}?`, 'Bring it back', preview))) return;
  await finish(path, `Brought ${path} back.`, call('POST', `${secretRoute(path)}/undelete`, { revision }, unchanged(current?.revision)));
}

/** @param {string} path @param {Revision} current @param {Revision} target @param {string} [key] only this one */
export async function rollBack(path, current, target, key) {
  const after = key === undefined ? target : { ...current, valueIds: { ...current.valueIds, [key]: target.valueIds[key] } };
  const what = `${key === undefined ? '' : `${key} `}to version ${target.version}`;
  if (!(await confirmed(`Roll back ${what}?`, 'Roll it back', differenceTable(current, after), await outlook(path)))) return;
  const route = `${secretRoute(path)}/${key === undefined ? 'rollback' : 'rollback-key'}`;
  await finish(path, `Rolled back ${what}.`, call('POST', route, { revision: target.revision, key }, unchanged(current.revision)));
}

/** @param {string} path @param {string} revision */
export async function rotate(path, revision) {
  const [users, set] = await Promise.all([usersOf(path), retention()]);
  if (users.error) throw new Error(users.error.message);
  const ticks = new Map(generatedKeys(users).map((key) => [key, /** @type {HTMLInputElement} */ (h('input', { type: 'checkbox', checked: true, 'aria-label': key }))]));
  const choice = [h('p', {}, 'These keys get new values:'), [...ticks].map(([key, tick]) => h('label.inline', {}, tick, h('code', {}, key)))];
  if (!(await confirmed(`Rotate ${path}?`, 'Rotate it', choice, consequences(users, 'onChange'), afterAChange(set)))) return;
  const keys = [...ticks].filter(([, tick]) => tick.checked).map(([key]) => key);
  if (keys.length === 0) throw new Error('no key was ticked');
  await finish(path, `Rotated ${keys.join(', ')}.`, call('POST', `${secretRoute(path)}/rotate`, { keys }, unchanged(revision)));
}

/** @param {string} path @returns {Promise<string | undefined>} where it is now */
export async function move(path) {
  const field = /** @type {HTMLInputElement} */ (h('input', { ...VERBATIM, value: path }));
  const preview = [h('label', {}, 'New path', field), h('p', {}, 'Its history moves with it.'), consequences(await usersOf(path), 'onDelete')];
  if (!(await confirmed(`Move ${path}?`, 'Move it', preview))) return undefined;
  const to = field.value.trim();
  if (to === path || /^\.*$/.test(to)) throw new Error('give it another path');
  const there = await usersOf(to);
  if (there.uses.length > 0 && !(await confirmed(`${to} is in use`, 'Move it there', consequences(there, 'onChange')))) return undefined;
  return (await finish(path, `Moved ${path} to ${to}.`, call('POST', `${secretRoute(path)}/rename`, { to }))) ? to : undefined;
}

/** @param {string} path @param {string} title @param {object} what @param {string | undefined} revision @param {import('./dom.js').Child} preview */
async function destroy(path, title, what, revision, preview) {
  if (!(await confirmed(title, 'Destroy it', preview, notice('warning', FOR_GOOD)))) return;
  await finish(path, 'It is erased.', call('POST', routeOf('destroy', path), what, unchanged(revision)));
}

/** @param {Revision[]} revisions */
const versions = (revisions) => `${revisions.length === 1 ? 'version' : 'versions'} ${revisions.map((it) => it.version).join(', ')}`;

/** @param {string} path @param {Kept} kept */
export function destroyDeleted(path, kept) {
  const [current, deleted] = [currentOf(kept), kept.history.slice(kept.history.findIndex((it) => it.deletedAt))];
  const preview = h('p', {}, `This erases ${versions(deleted)}.`, current && ' What was written since the delete stays.');
  return destroy(path, `Destroy the deleted ${path}?`, { deleted: true }, current?.revision, preview);
}

/** @param {string} path @param {Kept} kept */
export async function destroyEverything(path, kept) {
  const preview = [h('p', {}, `This deletes the secret, and erases ${versions(kept.history)}.`), consequences(await usersOf(path), 'onDelete')];
  return destroy(path, `Destroy ${path}?`, { everything: true }, currentOf(kept)?.revision, preview);
}

/** @param {string} path @param {Kept} kept @param {Revision} target */
export function destroyRevision(path, kept, target) {
  const ids = new Set(Object.values(target.valueIds));
  const sharing = kept.history.filter((it) => it !== target && Object.values(it.valueIds).some((id) => ids.has(id)));
  const preview = sharing.length > 0 && h('p', {}, `Some of its values stay in ${versions(sharing)}.`);
  return destroy(path, `Destroy version ${target.version}?`, { revision: target.revision }, currentOf(kept)?.revision, preview);
}
