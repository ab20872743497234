// @ts-check
// One revision beside another. No value is fetched until it is asked for.

import { get, routeOf } from './api.js';
import { valueView } from './bytes.js';
import { currentOf, rollBack } from './changes.js';
import { fateTag, fates, metadataFates } from './difference.js';
import { button, fill, h, table } from './dom.js';
import { may } from './rights.js';

/** @typedef {import('./changes.js').Revision} Revision @typedef {import('./changes.js').Kept} Kept */

/** @param {string} path @param {Kept} kept @param {Revision} shown @param {() => void} close */
export function revisionPanel(path, kept, shown, close) {
  const others = kept.history.filter((it) => it !== shown);
  const choice = /** @type {HTMLSelectElement} */ (h('select', {}, others.map((it) => h('option', {}, `version ${it.version}`))));
  const outlet = h('div');
  const draw = () => fill(outlet, comparison(path, kept, shown, others[choice.selectedIndex]));
  choice.addEventListener('change', draw);
  draw();
  return h('section.panel', { 'aria-label': `Version ${shown.version}`, tabindex: -1 },
    h('div.head', {}, h('h2', {}, `Version ${shown.version}`),
      h('div.actions', {}, others.length > 0 && h('label.inline', {}, 'Compare with', choice), button('Close', close))),
    shown.metadata.description && h('p.description', {}, shown.metadata.description),
    outlet);
}

/** @param {string} path @param {Kept} kept @param {Revision} shown @param {Revision | undefined} other */
function comparison(path, kept, shown, other) {
  const [sides, current] = [other ? [shown, other] : [shown], currentOf(kept)];
  const [older, newer] = other && kept.history.indexOf(other) > kept.history.indexOf(shown) ? [other, shown] : [shown, other ?? shown];
  /** @param {[string, import('./difference.js').Fate]} entry */
  const row = ([key, fate]) => {
    const { cells, toggle } = values(path, key, sides);
    const differs = current && Object.hasOwn(shown.valueIds, key) && shown.valueIds[key] !== current.valueIds[key];
    const undo = differs && may('write', path) && button('Roll back', () => rollBack(path, current, shown, key), { about: key });
    return [[h('code', {}, key), other && h('div', {}, fateTag(fate))], ...cells, h('div.actions', {}, toggle, undo)];
  };
  const metadata = metadataFates(older.metadata, newer.metadata).map(([part, fate]) => `${part} is ${fate}`);
  return [
    table(['Key', ...sides.map((it) => `Version ${it.version}`), ''], fates(older.valueIds, newer.valueIds).map(row)),
    metadata.length > 0 && h('p.quiet', {}, `In version ${newer.version}, ${metadata.join(', ')}.`),
  ];
}

/** A cell for each side, and the button that shows and hides them. @param {string} path @param {string} key @param {Revision[]} sides */
function values(path, key, sides) {
  const [cells, toggle, about] = [sides.map(() => h('div.value')), h('span'), { about: `the values of ${key}` }];
  /** @param {Revision} side */
  const has = (side) => Object.hasOwn(side.valueIds, key);
  /** @param {Revision} side @returns {Promise<string | undefined>} */
  const fetched = async (side) => (has(side) ? (await get(`${routeOf('revisions', path)}/${side.revision}?stale=true`)).data[key] : undefined);
  /** @param {(string | undefined)[]} [shown] */
  const draw = (shown) => {
    const hadFocus = toggle.contains(document.activeElement);
    sides.forEach((side, at) => fill(cells[at], has(side) ? valueView(shown?.[at]) : '–'));
    const next = shown ? button('Hide', () => draw(), about) : button('Show', async () => draw(await Promise.all(sides.map(fetched))), about);
    fill(toggle, next);
    if (hadFocus) next.focus();
  };
  draw();
  return { cells, toggle };
}
