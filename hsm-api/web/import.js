// Many secrets from one file, after a preview.

import { call, currentSecret, parseFile, secretRoute, unchanged } from './api.js';
import { changedKeys } from './conflict.js';
import { button, counted, failure, filePicker, fill, h, notice, table } from './dom.js';
import { VERBATIM } from './keys.js';
import { may } from './rights.js';
import { back } from './secret.js';

/** @typedef {{path: string, binaryData: Record<string, string>, metadata: object}} Entry */
/** @typedef {{entry: Entry, status: import('./dom.js').Child, isWanted: () => boolean, revision?: string}} Step */

/** @param {import('./main.js').Page} page */
export function importPage(page) {
  const [prefix, preview] = [h('input', { ...VERBATIM, placeholder: 'team/' }), h('div')];
  let [file, turn] = [null, 0];
  const look = async () => {
    if (!file) return;
    const [mine, place] = [++turn, h('div', {}, h('p.quiet', {}, `Reading ${file.name}…`))];
    fill(preview, place);
    try {
      const { secrets, notes } = await parseFile('secrets', file, prefix.value.trim());
      const steps = [];
      for (const entry of secrets) {
        if (mine !== turn || page.signal.aborted) return;
        steps.push(await plan(entry));
      }
      const row = ({ entry, status }) => [entry.path, Object.keys(entry.binaryData).join(', '), status];
      fill(place, h('h2', {}, `${counted(steps.length, 'secret')} in ${file.name}`),
        notes.map((text) => notice('warning', `${text}.`)),
        table(['Path', 'Keys', 'Status'], steps.map(row)),
        h('div.actions.final', {}, button('Import these', () => carryOut(page, steps, place, look), { kind: 'primary' })));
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
    preview);
}

/** @param {Entry} entry @returns {Promise<Step>} */
async function plan(entry) {
  const never = (status) => ({ entry, status: h('span.quiet', {}, status), isWanted: () => false });
  if (!may('write', entry.path)) return never('left out: you may not write here');
  if (!may('read', entry.path)) return { entry, status: 'new, unless it exists', isWanted: () => true };
  const stored = await currentSecret(entry.path);
  if (!stored) return { entry, status: 'new', isWanted: () => true };
  if (changedKeys(stored, { data: entry.binaryData }).size === 0) return never('there already');
  const replace = h('input', { type: 'checkbox', 'aria-label': `Replace ${entry.path}` });
  return { entry, status: h('label.inline', {}, replace, 'exists and differs: replace it'), isWanted: () => replace.checked, revision: stored.revision };
}

/**
 * Each write goes ahead only if its path is still as the preview showed it.
 * @param {import('./main.js').Page} page @param {Step[]} steps @param {Element} place @param {() => unknown} lookAgain
 */
async function carryOut(page, steps, place, lookAgain) {
  const wanted = steps.filter((step) => step.isWanted());
  const progress = h('progress', { max: wanted.length, value: 0, 'aria-label': 'Imported' });
  const passedOver = [];
  let done = 0;
  fill(place, progress);
  page.hasUnsavedWork = () => true;
  try {
    for (const { entry: { path, ...body }, revision } of wanted) {
      if (page.signal.aborted) return;
      await call('PUT', secretRoute(path), body, unchanged(revision)).then(() => done++, (error) => {
        if (error.code !== 'precondition_failed') throw error;
        passedOver.push(path);
      });
      progress.value++;
    }
    fill(place, notice('note', `Imported ${counted(done, 'secret')}; ${steps.length - done} left as they were.`),
      passedOver.length > 0 && notice('warning', `These were not as the preview showed, and are left alone: ${passedOver.join(', ')}.`));
  } catch (error) {
    const what = `Imported ${done} of ${wanted.length}, and stopped at ${wanted[progress.value].entry.path}`;
    fill(place, failure(what, error, button('Preview the rest', lookAgain)));
  } finally {
    page.hasUnsavedWork = undefined;
  }
}
