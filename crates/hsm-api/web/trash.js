// @ts-check
// The deleted secrets, and the settings that say what is kept.

import { get } from './api.js';
import { destroyDeleted, keptOf, undelete } from './changes.js';
import { button, failure, fill, h, keepFresh, notice, table, when } from './dom.js';
import { retention, retentionForm } from './retention.js';
import { may } from './rights.js';
import { linkTo } from './tree.js';

/** @typedef {{path: string, revision: string, version: number, keys: string[], deletedAt: string, expiresAt: string, replaced: boolean}} Deleted */

/** @param {import('./main.js').Page} page */
export function trashPage({ element, signal }) {
  const [list, settings] = [h('div'), h('div')];
  const showSettings = async () => {
    const set = await retention();
    fill(settings, set && [h('h2', {}, 'What is kept'), retentionForm(set, showSettings)]);
  };
  fill(element, h('h1', {}, 'Trash'), list, settings);
  showSettings();
  if (!may('list')) return fill(list, notice('note', 'You may not list secrets. To see a deleted one, type its whole path into the search, and press Enter.'));
  keepFresh(list, signal, () => get('api/v1/hsm/trash?stale=true'), (trash) => draw(trash, signal), (error) => failure('It can’t be listed, and this page keeps trying', error));
}

/** @param {{secrets: Deleted[], stale: boolean}} trash @param {AbortSignal} signal */
function draw({ secrets, stale }, signal) {
  const lastFirst = secrets.toSorted((one, other) => other.deletedAt.localeCompare(one.deletedAt));
  return [
    stale && notice('warning', 'Too few devices answer to prove that this list is complete.'),
    secrets.length > 0 ? table(['Path', 'Deleted', 'Kept until', ''], lastFirst.map((it) => row(it, signal))) : !stale && h('p.quiet', {}, 'There is no deleted secret that you may read.'),
  ];
}

/** @param {Deleted} deleted @param {AbortSignal} signal */
function row({ path, revision, version, deletedAt, expiresAt, replaced }, signal) {
  const about = `version ${version} of ${path}`;
  const look = async () => {
    const kept = await keptOf(path);
    const target = kept.history.find((it) => it.revision === revision && it.deletedAt);
    if (signal.aborted) throw new Error('you have left the page');
    if (!target) throw new Error('it has left the trash meanwhile');
    return { kept, target };
  };
  return [
    [h('a', { href: linkTo(path) }, path), ' ', h('span.tag', {}, `version ${version}`), replaced && h('span.tag', {}, 'written since')],
    when(deletedAt), when(expiresAt),
    h('div.actions', {},
      may('write', path) && button('Undelete', () => look().then(({ kept, target }) => undelete(path, kept, target)), { about }),
      may('delete', path) && button('Destroy', () => look().then(({ kept, target }) => destroyDeleted(path, kept, target)), { kind: 'danger', about })),
  ];
}
