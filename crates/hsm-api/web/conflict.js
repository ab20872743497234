// What two edits of one secret have each changed.

import { h, notice, table } from './dom.js';

/** @typedef {{data: Record<string, string>, metadata: {description?: string}, revision?: string}} Content */

/** @param {Content} content */
export const descriptionOf = (content) => content.metadata.description ?? '';

/**
 * @param {Content} before @param {Content} after
 * @returns {Map<string, string | null>} the keys that differ, with their new value or null
 */
export function changedKeys(before, after) {
  const [old, now] = [before, after].map((it) => new Map(Object.entries(it.data)));
  const differing = [...old.keys(), ...now.keys()].filter((key) => old.get(key) !== now.get(key));
  return new Map(differing.map((key) => [key, now.get(key) ?? null]));
}

/**
 * Names keys, and never a value.
 * @param {Content} base @param {Content} mine @param {Map<string, string | null>} myKeys
 * @param {Content} theirs @param {Node[]} choices
 */
export function conflict(base, mine, myKeys, theirs, ...choices) {
  const theirKeys = changedKeys(base, theirs);
  const did = (changes, key) => {
    if (!changes.has(key)) return '–';
    if (changes.get(key) === null) return 'removed';
    return Object.hasOwn(base.data, key) ? 'changed' : 'added';
  };
  const clash = h('span.bad', {}, 'Yours would replace theirs');
  // A key that was renamed here, and given a new value there.
  const moved = new Map([...theirKeys.keys()].filter((key) => myKeys.get(key) === null).map((key) => [base.data[key], key]));
  const rows = [...new Set([...theirKeys.keys(), ...myKeys.keys()])].map((key) => {
    const clashes = myKeys.has(key) && theirKeys.has(key) && myKeys.get(key) !== theirKeys.get(key);
    const former = myKeys.get(key) && moved.get(myKeys.get(key));
    const outdated = former && h('span.bad', {}, `It has the value of ${former} from before their change`);
    return [key, did(theirKeys, key), did(myKeys, key), clashes ? clash.cloneNode(true) : outdated];
  });
  const described = [theirs, mine].map((it) => descriptionOf(it) !== descriptionOf(base));
  if (described.includes(true)) {
    const clashes = !described.includes(false) && descriptionOf(mine) !== descriptionOf(theirs);
    rows.push([h('em', {}, 'the description'), ...described.map((it) => (it ? 'changed' : '–')), clashes && clash]);
  }
  return notice('error', 'Someone else has changed this secret since you opened it. Nothing of yours is saved yet.',
    table(['Key', 'They', 'You', ''], rows), h('div.actions', {}, choices));
}
