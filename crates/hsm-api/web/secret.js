// One secret. No value is fetched until it is asked for.

import { call, get, secretRoute, unchanged } from './api.js';
import { bytesOf, sizeOf, textOf } from './bytes.js';
import { button, confirmed, empty, failure, fill, h, loading, notice, table, toast, when } from './dom.js';
import { historySection } from './history.js';
import { paths } from './paths.js';
import { may } from './rights.js';

export const back = () => h('a.back', { href: '#/' }, '← Secrets');

/** @param {import('./main.js').Page} page */
export function secretPage({ element, path, signal }) {
  const head = (revision) => h('div.head', {}, h('h1', {}, path), h('div.actions', {},
    may('write', path) && may('read', path) && h('a.button', { href: `#/edit/${path}` }, 'Edit'),
    may('delete', path) && button('Delete', () => remove(path, revision), { kind: 'danger' })));
  if (!may('read', path)) {
    return fill(element, back(), head(), notice('note', 'You may not read this secret. An administrator can allow it with an `HSMAccessPolicy`.'));
  }
  const uses = h('div', {}, loading());
  let [shown, turn] = [null, 0];
  const refresh = async () => {
    const mine = ++turn;
    try {
      const [{ history, stale }, { metadata }] = await Promise.all(['history', 'metadata'].map((it) => get(`${secretRoute(path)}/${it}?stale=true`)));
      const [current, state] = [history[0], JSON.stringify([history, stale])];
      if (mine !== turn || state === shown) return;
      if (element.querySelector('pre')) toast(`This is now version ${current.version}, so its values are hidden again.`);
      shown = state;
      fill(element, back(), head(current.revision),
        stale && notice('warning', 'Too few devices answer to prove that this is current.'),
        about(metadata, current),
        h('h2', {}, 'Keys'), unfitKey(current.unfitKeys?.[0]), h('div.keys', {}, current.keys.map((key) => keyRow(path, key))),
        h('h2', {}, 'Used by'), uses,
        h('h2', {}, 'History'), historySection(path, history));
    } catch (error) {
      if (mine !== turn) return;
      shown = null;
      fill(element, back(), error.code?.endsWith('_not_found') ? absent(path) : [head(), failure('It can’t be read', error, button('Try again', refresh))]);
    }
  };
  paths.addEventListener('change', ({ detail }) => (detail ?? path) === path && refresh(), { signal });
  element.addEventListener('written', refresh);
  fill(element, back(), h('h1', {}, path), loading());
  refresh();
  showUses(uses, path);
}

/** @param {string} path */
export const absent = (path) =>
  empty(`There is no secret at ${path}`, h('p', {}, 'It may have been deleted or moved. Search for another.'),
    may('write', path) && h('a.button.primary', { href: `#/new/${path}` }, 'Create it'));

/** @param {{description?: string, labels: object}} metadata @param {{version: number, writtenAt: string}} current */
function about({ description, labels }, { version, writtenAt }) {
  const own = Object.entries(labels).filter(([name]) => !['sync.version', 'sync.timestamp'].includes(name));
  return [
    description && h('p.description', {}, description),
    h('p.quiet', {}, `Version ${version}, written `, when(writtenAt), ' ', own.map(([name, value]) => h('span.tag', {}, `${name}=${value}`))),
  ];
}

/** @param {string | undefined} key */
function unfitKey(key) {
  return key && notice('warning', `With the key “${key}”, this secret can’t be synced or exported. Use only A-Z a-z 0-9 - _ . and don’t start with two dots.`);
}

/** @param {string} path @param {string} key */
function keyRow(path, key) {
  const [row, about] = [h('div.key'), { about: key }];
  const value = async () => {
    const { data } = await get(`${secretRoute(path)}?stale=true`);
    if (!Object.hasOwn(data, key)) throw new Error('the key has just been removed');
    return data[key];
  };
  const [display, toggle] = [h('div.value'), h('span')];
  const draw = (base64) => {
    const isHidden = base64 === undefined;
    const text = isHidden ? null : textOf(base64);
    const instead = () => (isHidden ? '••••••••••••' : `${sizeOf(base64)}${base64 && ', not text'}`);
    const hadFocus = toggle.contains(document.activeElement);
    fill(display, text ? h('pre', {}, text) : h('span.quiet', {}, instead()));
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

/** @param {Element} element @param {string} path */
async function showUses(element, path) {
  try {
    const uses = await get(`console/v1/uses/${encodeURIComponent(path)}`);
    const row = (it) => [it.namespace ?? '–', [h('span.quiet', {}, it.kind), ' ', it.name], [it.purpose, it.trouble && h('div.bad', {}, it.trouble)]];
    fill(element, uses.length
      ? table(['Namespace', 'Resource', 'Purpose'], uses.map(row))
      : h('p.quiet', {}, 'No resource names it. To deliver it, apply an HSMSecret with ', h('code', {}, `path: ${path}`), '.'));
  } catch (error) {
    fill(element, error.code === 'no_cluster'
      ? h('p.quiet', {}, 'This operator runs without a cluster, so no resource uses it.')
      : failure('Its users can’t be found', error, button('Try again', () => showUses(element, path))));
  }
}

/** @param {string} path @param {string | undefined} revision */
async function remove(path, revision) {
  const explanation = h('p', {}, 'It goes from every device, with its history. Only a backup can bring it back.');
  if (!(await confirmed(`Delete ${path}?`, 'Delete it', explanation))) return;
  try {
    await call('DELETE', secretRoute(path), undefined, revision && unchanged(revision));
  } catch (error) {
    throw error.code === 'precondition_failed' ? new Error('someone has changed it meanwhile, so it is kept; look at it again') : error;
  }
  toast(`Deleted ${path}.`);
  location.hash = '#/';
}
