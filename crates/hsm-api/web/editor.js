// Creating and editing a secret. A write names the revision that it builds on, so none is lost.

import { call, currentSecret, secretRoute, unchanged } from './api.js';
import { changedKeys, conflict, descriptionOf } from './conflict.js';
import { button, failure, fill, h, loading, notice, toast } from './dom.js';
import { Keys, VERBATIM } from './keys.js';
import { absent } from './secret.js';
import { linkTo } from './tree.js';

/** @typedef {import('./main.js').Page} Page @typedef {import('./conflict.js').Content} Content */

const IN_DOUBT = ['unreachable', 'outcome_unknown'];

/** @param {Page} page */
export const newPage = (page) => new Editor(page, { data: {}, metadata: {} });

/** @param {Page} page */
export async function editPage(page) {
  fill(page.element, loading());
  try {
    const base = await currentSecret(page.path);
    if (base) new Editor(page, base);
    else fill(page.element, absent(page.path));
  } catch (error) {
    fill(page.element, h('h1', {}, `Edit ${page.path}`), failure('It can’t be edited now', error, button('Try again', () => editPage(page))));
  }
}

class Editor {
  #page;
  #base;
  #keys;
  #path;
  #description = h('textarea', { rows: 1 });
  #said = h('div', { tabindex: -1 });

  /** @param {Page} page @param {Content} base */
  constructor(page, base) {
    [this.#page, this.#base, this.#keys] = [page, base, new Keys(base.data)];
    this.#path = h('input', { ...VERBATIM, value: page.path, placeholder: 'team/database' });
    this.#description.value = descriptionOf(base);
    const untouched = JSON.stringify(this.#typed());
    page.hasUnsavedWork = () => JSON.stringify(this.#typed()) !== untouched;
    const isNew = !base.revision;
    const save = button('Save', () => this.#save(base), { kind: 'primary' });
    const keydown = (event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && save.click();
    fill(page.element, h('h1', {}, isNew ? 'New secret' : `Edit ${page.path}`), h('div', { keydown },
      isNew && h('label', {}, 'Path', this.#path),
      h('label', {}, 'Description', this.#description),
      h('h2', {}, 'Keys'), this.#keys.element, this.#said,
      h('div.actions.final', {}, save, h('a.button', { href: isNew ? '#/' : linkTo(page.path) }, 'Cancel'))));
    if (isNew) this.#path.focus();
  }

  #typed() {
    return { path: this.#path.value.trim(), description: this.#description.value, entries: this.#keys.entries };
  }

  /** @returns {Content & {path: string}} */
  #mine() {
    const { path, description, entries } = this.#typed();
    const names = new Set();
    if (/^\.*$/.test(path)) throw new Error('give it a path, such as `team/database`');
    if (entries.length === 0) throw new Error('give it at least one key');
    for (const [key] of entries) {
      if (!key) throw new Error('a value has no key; name it');
      if (names.has(key)) throw new Error(`the key ${key} is there twice; keep one`);
      names.add(key);
    }
    const isAsItWas = description === descriptionOf(this.#base).replace(/\r\n?/g, '\n');
    const metadata = isAsItWas ? this.#base.metadata : { ...this.#base.metadata, description };
    return { path, data: Object.fromEntries(entries), metadata };
  }

  /** Applies what was changed here to `onto`; with no revision there, creates it. @param {Partial<Content>} onto */
  async #save(onto) {
    let mine;
    try {
      mine = this.#mine();
      await (onto.revision
        ? this.#patch(mine, onto)
        : call('PUT', secretRoute(mine.path), { binaryData: mine.data, metadata: mine.metadata }, unchanged()));
      toast(`Saved ${mine.path}.`);
      this.#leave(mine.path);
    } catch (error) {
      const isRace = ['precondition_failed', 'secret_not_found'].includes(error.code);
      const explained = isRace ? this.#explainRace(mine) : Promise.reject(error);
      fill(this.#said, await explained.catch((cause) => failure(IN_DOUBT.includes(cause.code) ? 'Saving is not confirmed' : 'It is not saved', cause)));
      this.#said.focus();
    }
  }

  /** @param {Content & {path: string}} mine @param {Content} onto */
  async #patch(mine, onto) {
    const changes = changedKeys(this.#base, mine);
    const metadata = mine.metadata === this.#base.metadata ? undefined : { ...onto.metadata, description: descriptionOf(mine) };
    if (changes.size === 0 && !metadata) return;
    await call('PATCH', secretRoute(mine.path), { binaryData: Object.fromEntries(changes), metadata }, unchanged(onto.revision));
  }

  /** @param {Content & {path: string}} mine */
  async #explainRace(mine) {
    if (!this.#base.revision) throw new Error(`there is a secret at ${mine.path} already; choose another path, or edit that one`);
    const theirs = await currentSecret(mine.path);
    const discard = button('Discard mine', () => this.#leave(mine.path));
    if (theirs) return conflict(this.#base, mine, theirs, button('Save mine on top', () => this.#save(theirs)), discard);
    return notice('error', 'Someone else has deleted this secret since you opened it. Nothing of yours is saved yet.',
      h('div.actions', {}, button('Create it again', () => this.#save({})), discard));
  }

  /** @param {string} path */
  #leave(path) {
    this.#page.hasUnsavedWork = undefined;
    if (!this.#page.signal.aborted) location.hash = linkTo(path);
  }
}
