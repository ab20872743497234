// A secret's revisions.

import { currentOf, destroyRevision, rollBack, undelete } from './changes.js';
import { button, fill, h, table, when } from './dom.js';
import { retention, retentionInWords } from './retention.js';
import { revisionPanel } from './revision.js';
import { may } from './rights.js';

/** So many of a revision's keys are named. */
const NAMED = 8;

/** @param {string} path @param {import('./changes.js').Kept} kept */
export function historySection(path, kept) {
  const [section, panel, current] = [h('div'), h('div'), currentOf(kept)];
  const view = (revision) => {
    fill(panel, revisionPanel(path, kept, revision, () => fill(panel)));
    panel.firstChild.focus();
  };
  const actions = (it, about) => h('div.actions', {},
    button('View', () => view(it), { about }),
    may('write', path) && (it.deletedAt
      ? button('Undelete', () => undelete(path, kept, it), { about })
      : current && button('Roll back', () => rollBack(path, current, it), { about: `to ${about}` })),
    may('delete', path) && button('Destroy', () => destroyRevision(path, kept, it), { kind: 'danger', about }));
  const row = (it) => [
    it.version,
    [when(it.writtenAt), it.deletedAt && h('div.quiet', {}, 'Deleted, and kept until ', when(it.expiresAt))],
    [it.keys.slice(0, NAMED).join(', '), it.keys.length > NAMED && ` and ${it.keys.length - NAMED} more`],
    it === current ? h('span.tag', {}, 'current') : actions(it, `version ${it.version}`),
  ];
  if (kept.history.length > 1 || !current) fill(section, table(['Version', 'Written', 'Keys', ''], kept.history.map(row)), panel);
  else explainNone(section, current);
  return section;
}

/** @param {Element} section @param {{version: number}} current */
async function explainNone(section, { version }) {
  const set = await retention();
  const why = set?.history > 0 && version > 1 && ' The earlier ones were destroyed, too large to keep, on a disk that is lost, or from before a restore or this setting.';
  fill(section, h('p.quiet', {}, 'There is no earlier version. ', set && retentionInWords(set), why,
    may('administer') && [' ', h('a', { href: '#/trash' }, 'Change what is kept')]));
}
