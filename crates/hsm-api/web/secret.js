// One secret. No value is fetched until it is asked for.

import { currentRevision, get, secretRoute } from './api.js';
import { bytesOf, textOf, valueView } from './bytes.js';
import { currentOf, destroyDeleted, destroyEverything, keptOf, move, remove, rotate, undelete } from './changes.js';
import { BOOKKEEPING } from './difference.js';
import { button, empty, failure, fill, h, keepFresh, notice, toast, when } from './dom.js';
import { historySection } from './history.js';
import { changed, paths } from './paths.js';
import { may } from './rights.js';
import { linkTo } from './tree.js';
import { generatedKeys, usersOf, usersTable } from './uses.js';

/** Not every change has an event, and not every caller a watch. The users cost Kubernetes more. */
const SECONDS = { secret: 5, users: 15 };

export const back = () => h('a.back', { href: '#/' }, '← Secrets');

/** @param {string} path @param {import('./dom.js').Child[]} actions */
const head = (path, ...actions) => [back(), h('div.head', {}, h('h1', {}, path), h('div.actions', {}, actions))];

/** @param {string} path @param {string} [revision] */
const deleteButton = (path, revision) => may('delete', path) && button('Delete', () => remove(path, revision), { kind: 'danger' });

/** @param {import('./main.js').Page} page */
export function secretPage(page) {
  const looks = may('read', page.path) ? showReadable(page) : showUnreadable(page);
  paths.addEventListener('change', ({ detail }) => (detail ?? page.path) === page.path && looks.forEach((look) => look()), { signal: page.signal });
}

/** A secret that is corrupt can still be deleted, and has no revision to name. @param {string} path @param {Error} error */
const unread = (path, error) => [head(path, error.code === 'unreadable' && deleteButton(path)), failure('It can’t be read, and this page keeps trying', error)];

/** @param {import('./main.js').Page} page */
function showUnreadable({ element, path, signal }) {
  const refusal = () => notice('note', 'You may not read this secret. An administrator can allow it with an `HSMAccessPolicy`.');
  if (!may('delete', path)) {
    fill(element, head(path), refusal());
    return [];
  }
  const draw = (revision) => (revision ? [head(path, deleteButton(path, revision)), refusal()] : [back(), absent(path)]);
  return [keepFresh(element, signal, async () => (await currentRevision(path)) ?? null, draw, (error) => unread(path, error), SECONDS.secret)];
}

/** @param {import('./main.js').Page} page */
function showReadable({ element, path, signal }) {
  let [current, generated] = [undefined, []];
  const users = h('div');
  const rotation = button('Rotate', () => rotate(path, current.revision, generated));
  const drawUsers = (found) => {
    generated = generatedKeys(found);
    rotation.hidden = generated.length === 0;
    return usersTable(path, found);
  };
  const draw = (kept) => {
    const hides = element.querySelector('pre') && current && current.revision !== currentOf(kept)?.revision;
    current = currentOf(kept);
    if (kept.history.length === 0) return [back(), absent(path)];
    return [
      hides && notice('note', 'It has changed, so its values are hidden again.'),
      current ? living(path, kept, rotation, signal) : deleted(path, kept),
      h('h2', {}, 'Used by'), users,
      h('h2', {}, 'History'), historySection(path, kept),
    ];
  };
  rotation.hidden = true;
  return [
    keepFresh(element, signal, () => keptOf(path), draw, (error) => unread(path, error), SECONDS.secret),
    keepFresh(users, signal, () => usersOf(path), drawUsers, () => null, SECONDS.users),
  ];
}

/** @param {string} path @param {import('./changes.js').Kept} kept @param {Element} rotation @param {AbortSignal} signal */
function living(path, kept, rotation, signal) {
  const [current, replaced] = [kept.history[0], kept.history.find((it) => it.deletedAt)];
  const moveAndFollow = async () => {
    const to = await move(path, current.revision, signal);
    if (to && !signal.aborted) location.hash = linkTo(to);
  };
  return [
    head(path,
      may('write', path) && [h('a.button', { href: `#/edit/${path}` }, 'Edit'), rotation, may('delete', path) && button('Move', moveAndFollow)],
      deleteButton(path, current.revision),
      may('delete', path) && button('Destroy', () => destroyEverything(path, kept), { kind: 'danger' })),
    kept.stale && notice('warning', 'Too few devices answer to prove that this is current.'),
    replaced && notice('note', `Version ${replaced.version} was deleted, and this was written since.`,
      may('write', path) && button('Undelete', () => undelete(path, kept, replaced))),
    about(current),
    h('h2', {}, 'Keys'), unfitKey(current.unfitKeys?.[0]), h('div.keys', {}, current.keys.map((key) => keyRow(path, key, current.revision))),
  ];
}

/** @param {string} path @param {import('./changes.js').Kept} kept */
function deleted(path, kept) {
  const [last] = kept.history;
  return [
    head(path,
      may('write', path) && [button('Undelete', () => undelete(path, kept, last), { kind: 'primary' }), h('a.button', { href: `#/new/${path}` }, 'Create it anew')],
      may('delete', path) && button('Destroy', () => destroyDeleted(path, kept), { kind: 'danger' })),
    h('div.notice.warning', {}, h('p', {}, 'This secret was deleted on ', when(last.deletedAt), '. It is in the trash until ', when(last.expiresAt), '.')),
  ];
}

/** @param {string} path */
export const absent = (path) =>
  empty(`There is no secret at ${path}`, h('p', {}, 'It may have been deleted or moved. Search for another.'),
    may('write', path) && h('a.button.primary', { href: `#/new/${path}` }, 'Create it'));

/** @param {import('./changes.js').Revision} current */
function about({ metadata: { description, labels }, version, writtenAt }) {
  const own = Object.entries(labels).filter(([name]) => !BOOKKEEPING.includes(name));
  return [
    description && h('p.description', {}, description),
    h('p.quiet', {}, `Version ${version}, written `, when(writtenAt), ' ', own.map(([name, value]) => h('span.tag', {}, name === 'hsm.j5t.io/generated-at' ? 'generated' : `${name}=${value}`))),
  ];
}

/** @param {string | undefined} key */
function unfitKey(key) {
  return key && notice('warning', `With the key “${key}”, this secret can’t be synced or exported. Use only A-Z a-z 0-9 - _ . and don’t start with two dots.`);
}

/** @param {string} path @param {string} key @param {string} shown the revision that the page is about */
function keyRow(path, key, shown) {
  const [row, about] = [h('div.key'), { about: key }];
  const value = async () => {
    const { data, revision, stale } = await get(`${secretRoute(path)}?stale=true`);
    if (stale || revision !== shown) changed(path);
    if (revision !== shown) throw new Error('the secret has just changed; try again');
    return data[key];
  };
  const [display, toggle] = [h('div.value'), h('span')];
  const draw = (base64) => {
    const isHidden = base64 === undefined;
    const hadFocus = toggle.contains(document.activeElement);
    fill(display, valueView(base64));
    fill(toggle, isHidden ? button('Show', async () => draw(await value()), about) : button('Hide', () => draw(), about));
    if (hadFocus) toggle.firstChild.focus();
  };
  draw();
  const actions = [toggle, button('Copy', () => copy(key, value()), about), button('Download', async () => download(key, await value()), about)];
  fill(row, h('strong', {}, key), display, h('div.actions', {}, actions));
  return row;
}

/** @param {string} key @param {Promise<string>} coming */
async function copy(key, coming) {
  const blob = coming.then((base64) => {
    if (textOf(base64) === null) throw new Error('this value is not text; download it');
    if (!navigator.clipboard) throw new Error('a browser allows that only over HTTPS or on localhost; use Show');
    return new Blob([bytesOf(base64)], { type: 'text/plain' });
  });
  // Safari allows the write only during the click, so it is begun before the value has come.
  const written = navigator.clipboard?.write([new ClipboardItem({ 'text/plain': blob })]);
  await Promise.all([blob, written]);
  toast(`Copied ${key}.`);
}

/** @param {string} key @param {string} base64 */
function download(key, base64) {
  const href = URL.createObjectURL(new Blob([bytesOf(base64)], { type: 'application/octet-stream' }));
  h('a', { href, download: key }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
