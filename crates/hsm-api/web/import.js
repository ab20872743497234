// Many secrets from one file, after a preview.

import { call, currentSecret, parseFile, secretRoute, unchanged } from './api.js';
import { changedKeys } from './conflict.js';
import { button, counted, failure, filePicker, fill, h, notice, table } from './dom.js';
import { VERBATIM } from './keys.js';
import { paths } from './paths.js';
import { may } from './rights.js';
import { back } from './secret.js';

/** @typedef {{path: string, binaryData: Record<string, string>, metadata: object}} Entry */
/** @typedef {{entry: Entry, status: string, tick?: HTMLInputElement, revision?: string}} Step */

const [NEW, DIFFERING] = ['new', 'different'];

/** @param {import('./main.js').Page} page */
export function importPage(page) {
  const [prefix, outlet] = [h('input', { ...VERBATIM, placeholder: 'team/' }), h('div')];
  let file;
  const look = async () => {
    if (!file) return;
    const place = h('div', {}, h('p.quiet', {}, `Reading ${file.name}…`));
    fill(outlet, place);
    try {
      if (/(^|\.)env(\.|$)/i.test(file.name) && !/\.(json|ya?ml)$/i.test(file.name)) {
        throw new Error('it holds the keys of one secret; use “New”, then “Keys from a file”');
      }
      const { secrets, notes } = await parseFile('secrets', file, prefix.value.trim());
      const steps = [];
      for (const entry of secrets) {
        if (!place.isConnected) return;
        place.firstChild.textContent = `Comparing ${steps.length + 1} of ${secrets.length}…`;
        steps.push(await plan(entry));
      }
      fill(place, h('h2', {}, `${counted(steps.length, 'secret')} in ${file.name}`), notes.map((text) => notice('warning', `${text}.`)),
        preview(steps, () => carryOut(page, steps, place, look)));
    } catch (error) {
      fill(place, failure(`${file.name} can’t be imported`, error));
    }
  };
  prefix.addEventListener('input', look);
  fill(page.element, back(), h('h1', {}, 'Import secrets'),
    h('p', {}, 'Choose a file of Kubernetes Secrets, as from ', h('code', {}, 'kubectl get secrets -o yaml'),
      ', or an export of Bitwarden’s Secrets Manager. You see what it holds before anything is stored.'),
    h('label', {}, 'Put this before each name', prefix),
    h('div.actions', {}, filePicker('Choose a file', (chosen) => look((file = chosen)))),
    outlet);
}

/** What is taken for new is written only if its path is free. @param {Entry} entry @returns {Promise<Step>} */
async function plan(entry) {
  const { path, binaryData } = entry;
  if (!may('write', path)) return { entry, status: 'not yours to write' };
  const isUnlisted = may('list', path) && paths.all?.has(path) === false;
  const stored = may('read', path) && !isUnlisted && (await currentSecret(path));
  if (!stored) return { entry, status: NEW };
  if (changedKeys(stored, { data: binaryData }).size === 0) return { entry, status: 'there already' };
  return { entry, status: DIFFERING, tick: h('input', { type: 'checkbox', 'aria-label': `Replace ${path}` }), revision: stored.revision };
}

/** @param {Step[]} steps @param {() => Promise<void>} start */
function preview(steps, start) {
  const totals = Map.groupBy(steps, (step) => step.status);
  const tickAll = () => totals.get(DIFFERING).forEach(({ tick }) => (tick.checked = true));
  const row = ({ entry, status, tick }) =>
    [entry.path, Object.keys(entry.binaryData).join(', '), tick ? h('label.inline', {}, tick, 'exists and differs: replace it') : status];
  return [
    h('p', {}, [...totals].map(([status, some]) => `${some.length} ${status}`).join(', '), '.'),
    h('div.actions', {}, button('Import these', start, { kind: 'primary' }), totals.has(DIFFERING) && button('Tick all that differ', tickAll)),
    table(['Path', 'Keys', 'Status'], steps.map(row)),
  ];
}

/**
 * Each write goes ahead only if its path is still as the preview showed it.
 * @param {import('./main.js').Page} page @param {Step[]} steps @param {Element} place @param {() => unknown} lookAgain
 */
async function carryOut(page, steps, place, lookAgain) {
  const wanted = steps.filter((step) => step.status === NEW || step.tick?.checked);
  const [progress, count] = [h('progress', { max: wanted.length, value: 0, 'aria-label': 'Imported' }), h('p')];
  const passedOver = [];
  let [done, isStopped] = [0, false];
  fill(place, count, progress, h('p', {}, button('Stop', () => (isStopped = true))));
  page.hasUnsavedWork = () => true;
  try {
    for (const { entry: { path, ...body }, revision } of wanted) {
      if (isStopped || !place.isConnected) throw new Error('you have stopped it');
      count.textContent = `Writing ${progress.value + 1} of ${wanted.length}…`;
      await call('PUT', secretRoute(path), body, unchanged(revision)).then(() => done++, (error) => {
        if (error.code !== 'precondition_failed') throw error;
        passedOver.push(path);
      });
      progress.value++;
    }
    fill(place, notice('note', `Imported ${counted(done, 'secret')}; ${steps.length - done} left as they were.`),
      passedOver.length > 0 && notice('warning', `These were not as the preview showed, and are left alone: ${passedOver.join(', ')}.`));
  } catch (error) {
    const what = `Imported ${done} of ${wanted.length}, up to ${wanted[progress.value].entry.path}`;
    fill(place, failure(what, error, button('Preview the rest', lookAgain)));
  } finally {
    page.hasUnsavedWork = undefined;
  }
}
