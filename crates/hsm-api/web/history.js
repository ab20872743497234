// A secret's earlier revisions.

import { call, get, secretRoute, unchanged } from './api.js';
import { button, confirmed, counted, fill, h, table, toast, when } from './dom.js';
import { may } from './rights.js';

const KEPT = 5;

/** @typedef {{revision: string, version: number, writtenAt: string, keys: string[]}} Revision */

/** @param {string} path @param {Revision[]} history newest first */
export function historySection(path, history) {
  const section = h('div');
  const rollBack = async ({ revision, version }) => {
    const explanation = h('p', {}, `Its keys and values are written again as a new version, and all that uses ${path} gets them.`);
    if (!(await confirmed(`Roll back to version ${version}?`, 'Roll it back', explanation))) return;
    await call('POST', `${secretRoute(path)}/rollback`, { revision }, unchanged(history[0].revision));
    toast(`Rolled back to version ${version}.`);
    section.dispatchEvent(new Event('written', { bubbles: true }));
  };
  const row = (it, at) => [
    it.version, when(it.writtenAt), it.keys.join(', '),
    at === 0 ? h('span.tag', {}, 'current') : may('write', path) && button('Roll back', () => rollBack(it), { about: `to version ${it.version}` }),
  ];
  if (history.length > 1) fill(section, table(['Version', 'Written', 'Keys', ''], history.map(row)));
  else explainNone(section);
  return section;
}

/** @param {Element} section */
async function explainNone(section) {
  const { set } = await get('api/v1/hsm/devices').catch(() => ({}));
  if (set?.history !== 0) {
    const kept = set ? ` Each change keeps up to ${counted(set.history, 'earlier version')}.` : '';
    return fill(section, h('p.quiet', {}, `There is no earlier version.${kept}`));
  }
  const turnOn = async () => {
    await call('PATCH', 'api/v1/hsm/set', { history: KEPT });
    await explainNone(section);
  };
  fill(section,
    h('p.quiet', {}, 'History is off, as it takes room on the devices.', !may('administer') && ' An administrator can turn it on.'),
    may('administer') && button(`Keep ${KEPT} versions of every secret`, turnOn));
}
