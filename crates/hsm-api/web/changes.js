// @ts-check
// The changes of one path that ask first. Each shows what it would do, and goes ahead only if the
// path is still as it was shown.

import { IN_DOUBT, call, currentRevision, get, routeOf, secretRoute, unchanged } from './api.js';
import { differenceTable } from './difference.js';
import { confirmed, h, notice, toast } from './dom.js';
import { VERBATIM } from './keys.js';
import { changed } from './paths.js';
import { afterAChange, afterADelete, retention } from './retention.js';
import { consequences, usersOf } from './uses.js';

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
    if (error.code === 'precondition_failed') throw new Error('someone has changed it meanwhile, so this has done nothing; look at it again', { cause });
    if (!IN_DOUBT.includes(error.code ?? '')) throw error;
    toast(`It is not confirmed: ${error.message}.`, 20);
    return false;
  } finally {
    changed(path);
  }
}

/** @param {string} path @param {'onChange' | 'onDelete'} fate */
const fateOfUsers = async (path, fate) => consequences(await usersOf(path), fate);

/** What every question before a write ends with. @param {string} path */
const outlook = (path) => [fateOfUsers(path, 'onChange'), retention().then(afterAChange)];

/** @param {string} path @param {string | undefined} revision none for a secret that can't be read */
export async function remove(path, revision) {
  if (!(await confirmed(`Delete ${path}?`, 'Delete it', fateOfUsers(path, 'onDelete'), retention().then(afterADelete)))) return;
  await finish(path, `Deleted ${path}.`, call('DELETE', secretRoute(path), undefined, revision ? unchanged(revision) : {}));
}

/** @param {string} path @param {Kept} kept @param {Revision} target */
export async function undelete(path, kept, { revision, version, ...target }) {
  const current = currentOf(kept);
  const preview = current
    ? [h('p', {}, 'It replaces what was written there since.'), differenceTable(current, target), ...outlook(path)]
    : [h('p', {}, `It has the keys ${target.keys.join(', ')}.`), fateOfUsers(path, 'onChange')];
  if (!(await confirmed(`Bring back version ${version} of ${path}?`, 'Bring it back', ...preview))) return;
  await finish(path, `Brought ${path} back.`, call('POST', `${secretRoute(path)}/undelete`, { revision }, unchanged(current?.revision)));
}

/** The halves of a generated key pair go together. @param {Revision} target @param {string} key */
function withItsHalf({ valueIds, metadata }, key) {
  const other = metadata.labels?.['hsm.j5t.io/generated-at'] !== undefined && (key.endsWith('.pub') ? key.slice(0, -4) : `${key}.pub`);
  return Object.fromEntries(Object.entries(valueIds).filter(([name]) => name === key || name === other));
}

/** @param {string} path @param {Revision} current @param {Revision} target @param {string} [key] only this one */
export async function rollBack(path, current, target, key) {
  const after = key === undefined ? target : { ...current, valueIds: { ...current.valueIds, ...withItsHalf(target, key) } };
  const what = `${key === undefined ? '' : `${key} of `}${path} to version ${target.version}`;
  if (!(await confirmed(`Roll back ${what}?`, 'Roll it back', differenceTable(current, after), ...outlook(path)))) return;
  const route = `${secretRoute(path)}/${key === undefined ? 'rollback' : 'rollback-key'}`;
  await finish(path, `Rolled back ${what}.`, call('POST', route, { revision: target.revision, key }, unchanged(current.revision)));
}

/** @param {string} path @param {string} revision @param {string[]} generated */
export async function rotate(path, revision, generated) {
  const ticks = new Map(generated.map((key) => [key, /** @type {HTMLInputElement} */ (h('input', { type: 'checkbox', checked: true, 'aria-label': key }))]));
  const choice = [h('p', {}, 'These keys get new values:'), [...ticks].map(([key, tick]) => h('label.inline', {}, tick, h('code', {}, key)))];
  if (!(await confirmed(`Rotate ${path}?`, 'Rotate it', choice, ...outlook(path)))) return;
  const keys = [...ticks].filter(([, tick]) => tick.checked).map(([key]) => key);
  if (keys.length === 0) throw new Error('no key was ticked');
  await finish(path, `Rotated ${keys.join(', ')}.`, call('POST', `${secretRoute(path)}/rotate`, { keys }, unchanged(revision)));
}

/** @param {string} path @param {string} revision @param {AbortSignal} signal the page's @returns {Promise<string | undefined>} where it is now */
export async function move(path, revision, signal) {
  const field = /** @type {HTMLInputElement} */ (h('input', { ...VERBATIM, value: path }));
  const preview = [h('label', {}, 'New path', field), h('p', {}, 'Its history moves with it.')];
  if (!(await confirmed(`Move ${path}?`, 'Move it', preview, fateOfUsers(path, 'onDelete')))) return undefined;
  const to = field.value.trim();
  if (to === path || /^\.*$/.test(to)) throw new Error('give it another path');
  const [users, replace] = await Promise.all([usersOf(to), currentRevision(to).then(Boolean)]);
  if (signal.aborted) throw new Error('you have left its page, so it stays where it is');
  if (replace || users.uses.length > 0) {
    const replaced = replace && retention().then((set) => [h('p', {}, 'The secret that it holds is deleted.'), afterADelete(set)]);
    if (!(await confirmed(`${to} is in use`, 'Move it there', replaced, consequences(users, 'onChange')))) return undefined;
  }
  const sent = call('POST', `${secretRoute(path)}/rename`, { to, replace }, unchanged(revision));
  return (await finish(path, `Moved ${path} to ${to}.`, sent)) ? to : undefined;
}

/**
 * @param {string} path @param {Kept} kept @param {string} title @param {object[]} steps what to erase, in turn
 * @param {(import('./dom.js').Child | Promise<import('./dom.js').Child>)[]} preview
 */
async function destroy(path, kept, title, steps, ...preview) {
  if (!(await confirmed(title, 'Destroy it', ...preview, notice('warning', FOR_GOOD)))) return;
  const send = async () => {
    // No condition tells one deleted secret from the next.
    if ((await keptOf(path)).history[0]?.revision !== kept.history[0].revision) throw Object.assign(new Error(), { code: 'precondition_failed' });
    let answer = {};
    for (const what of steps) answer = await call('POST', routeOf('destroy', path), what, unchanged(currentOf(kept)?.revision));
    return answer;
  };
  await finish(path, 'It is erased.', send());
}

/** @param {Revision[]} revisions */
const versions = (revisions) => `${revisions.length === 1 ? 'version' : 'versions'} ${revisions.map((it) => it.version).join(', ')}`;

/** @param {string} path @param {Kept} kept @param {Revision} [only] one deleted secret, with its own history */
export function destroyDeleted(path, kept, only) {
  const all = kept.history.slice(kept.history.findIndex((it) => it.deletedAt));
  const from = all.slice(only ? all.indexOf(only) : 0);
  const end = only ? from.findIndex((it, at) => at > 0 && it.deletedAt) : -1;
  const erased = end < 0 ? from : from.slice(0, end);
  const steps = erased.length === all.length ? [{ deleted: true }] : erased.toReversed().map(({ revision }) => ({ revision }));
  return destroy(path, kept, `Destroy the deleted ${path}?`, steps, h('p', {}, `This erases ${versions(erased)}.`, currentOf(kept) && ' What was written since the delete stays.'));
}

/** @param {string} path @param {Kept} kept */
export const destroyEverything = (path, kept) =>
  destroy(path, kept, `Destroy ${path}?`, [{ everything: true }], h('p', {}, `This deletes the secret, and erases ${versions(kept.history)}.`), fateOfUsers(path, 'onDelete'));

/** @param {string} path @param {Kept} kept @param {Revision} target */
export function destroyRevision(path, kept, target) {
  const [ids, older] = [new Set(Object.values(target.valueIds)), kept.history[kept.history.indexOf(target) + 1]];
  const sharing = kept.history.filter((it) => it !== target && Object.values(it.valueIds).some((id) => ids.has(id)));
  return destroy(path, kept, `Destroy version ${target.version} of ${path}?`, [{ revision: target.revision }],
    sharing.length > 0 && h('p', {}, `Some of its values stay in ${versions(sharing)}.`),
    target.deletedAt && older && !older.deletedAt && h('p', {}, `Version ${older.version} takes its place in the trash.`));
}
