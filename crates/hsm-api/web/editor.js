// Creating and editing a secret. A write names the revision that it builds on, so none is lost.

import { IN_DOUBT, call, currentSecret, secretRoute, unchanged } from './api.js';
import { tell } from './changes.js';
import { changedKeys, conflict, descriptionOf } from './conflict.js';
import { differenceTable } from './difference.js';
import { button, confirmed, failure, fill, h, loading, notice, toast } from './dom.js';
import { Keys, VERBATIM } from './keys.js';
import { TOO_LARGE, afterAChange, areTooLarge, retention } from './retention.js';
import { may } from './rights.js';
import { absent } from './secret.js';
import { linkTo } from './tree.js';
import { consequences, usersOf } from './uses.js';

/** @typedef {import('./main.js').Page} Page @typedef {import('./conflict.js').Content} Content */

/** What a Kubernetes Secret allows. */
const FIT_KEY = /^(?!\.\.|\.$)[\w.-]+$/;

/** @param {Content} content */
const outline = ({ data, metadata }) => ({ valueIds: data, metadata });

/** @param {Content} one @param {Content} other */
const isSame = (one, other) => changedKeys(one, other).size === 0 && descriptionOf(one) === descriptionOf(other);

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
  /** What the rows were given: the base, and what others have changed since and this edit has not. */
  #given;
  /** Their content, while a conflict is showing. */
  #theirs;
  /** The last save, while it is not known whether it went through. */
  #unconfirmed;
  #untouched;
  #isSaving = false;
  #keys;
  #path;
  #description = h('textarea', { rows: 1 });
  #said = h('div', { tabindex: -1 });

  /** @param {Page} page @param {Content} base */
  constructor(page, base) {
    [this.#page, this.#base, this.#given, this.#keys] = [page, base, new Map(Object.entries(base.data)), new Keys(base.data)];
    this.#path = h('input', { ...VERBATIM, value: page.path, placeholder: 'team/database' });
    this.#description.value = descriptionOf(base);
    this.#untouched = JSON.stringify(this.#typed());
    page.hasUnsavedWork = () => JSON.stringify(this.#typed()) !== this.#untouched;
    const isNew = !base.revision;
    const save = button('Save', () => this.#save(this.#base), { kind: 'primary' });
    const keydown = (event) => event.key === 'Enter' && (event.ctrlKey || event.metaKey) && save.click();
    new MutationObserver(() => this.#showConflict()).observe(this.#keys.element, { childList: true, subtree: true });
    fill(page.element, h('h1', {}, isNew ? 'New secret' : `Edit ${page.path}`), h('div', { keydown, input: () => this.#showConflict() },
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
    const { path, entries } = this.#typed();
    const names = new Set();
    if (/^\.*$/.test(path)) throw new Error('give it a path, such as `team/database`');
    if (entries.length === 0) throw new Error('give it at least one key');
    for (const [key] of entries) {
      if (!key) throw new Error('a value has no key; name it');
      if (names.has(key)) throw new Error(`the key ${key} is there twice; keep one`);
      names.add(key);
    }
    return this.#draft();
  }

  /** @returns {Content & {path: string}} */
  #draft() {
    const { path, description, entries } = this.#typed();
    const isAsItWas = description === descriptionOf(this.#base).replace(/\r\n?/g, '\n');
    const metadata = isAsItWas ? this.#base.metadata : { ...this.#base.metadata, description };
    return { path, data: Object.fromEntries(entries), metadata };
  }

  /** @param {Content} mine */
  #changes(mine) {
    return changedKeys({ data: Object.fromEntries(this.#given) }, mine);
  }

  /** What `onto` holds after this edit. @param {Content} mine @param {Partial<Content>} onto @returns {Content} */
  #applied(mine, onto) {
    if (!onto.revision) return mine;
    const data = Object.fromEntries([...new Map([...Object.entries(onto.data), ...this.#changes(mine)])].filter(([, value]) => value !== null));
    return { data, metadata: mine.metadata === this.#base.metadata ? onto.metadata : { ...onto.metadata, description: descriptionOf(mine) } };
  }

  /** Applies what was changed here to `onto`; with no revision there, creates it. @param {Partial<Content>} onto */
  async #save(onto) {
    if (this.#isSaving) return;
    const [typed, theirs] = [JSON.stringify(this.#typed()), this.#theirs];
    let mine;
    try {
      [this.#isSaving, this.#theirs] = [true, undefined];
      mine = this.#mine();
      fill(this.#said, notice('note', 'Saving… Nothing is confirmed yet.'));
      const hasGoneThrough = await this.#settleLastSave(mine.path);
      if (hasGoneThrough) [onto, mine] = [this.#base, { ...mine, metadata: { ...this.#base.metadata, description: descriptionOf(mine) } }];
      const after = this.#applied(mine, onto);
      if (onto.revision && isSame(onto, after)) return await this.#explainRace(mine, typed, hasGoneThrough ? `Saved ${mine.path}.` : 'Nothing was changed.');
      const users = onto.revision ? await usersOf(mine.path) : { uses: [] };
      if (!(await this.#isWanted(mine.path, onto, after, users))) {
        fill(this.#said);
        this.#theirs = theirs;
        return this.#showConflict();
      }
      const body = { binaryData: Object.fromEntries(changedKeys({ data: onto.data ?? {} }, after)), metadata: after.metadata === onto.metadata ? undefined : after.metadata };
      this.#unconfirmed = { path: mine.path, after, rows: mine.data };
      const written = await call(onto.revision ? 'PATCH' : 'PUT', secretRoute(mine.path), body, unchanged(onto.revision));
      this.#unconfirmed = undefined;
      const pushes = users.uses.filter((it) => it.kind === 'HSMPushSecret').map((it) => `it is pushed by ${it.name}: ${it.onChange}`);
      tell(`Saved ${mine.path}.`, { warnings: [...(written.warnings ?? []), ...pushes] });
      this.#saved({ ...after, path: mine.path, revision: written.revision }, mine, typed);
    } catch (error) {
      const isRace = ['precondition_failed', 'secret_not_found'].includes(error.code);
      await (isRace ? this.#explainRace(mine, typed, `Saved ${mine.path}.`) : Promise.reject(error))
        .catch((cause) => fill(this.#said, failure(IN_DOUBT.includes(cause.code) ? 'Saving is not confirmed' : 'It is not saved', cause)));
      if (this.#page.signal.aborted) toast(`${mine?.path}: ${this.#said.querySelector('p')?.textContent ?? 'saved.'}`, 20);
      this.#said.focus();
    } finally {
      this.#isSaving = false;
    }
  }

  /** If a save whose answer was lost has gone through, builds on it from now on. @param {string} path */
  async #settleLastSave(path) {
    const last = this.#unconfirmed;
    const stored = last?.path === path && may('read', path) && (await currentSecret(path));
    if (!stored || !isSame(stored, last.after)) return false;
    [this.#base, this.#given, this.#unconfirmed, this.#path.readOnly] = [stored, new Map(Object.entries(last.rows)), undefined, true];
    return true;
  }

  /** Asks if anything uses the path, or a new key would break its sync. @param {string} path @param {Partial<Content>} onto @param {Content} after */
  async #isWanted(path, onto, after, users) {
    const unfit = Object.keys(after.data).find((key) => !FIT_KEY.test(key) && !Object.hasOwn(onto.data ?? {}, key));
    const isFinal = onto.revision && areTooLarge(onto.data, after.data);
    if (unfit === undefined && users.uses.length === 0 && !users.error && !isFinal) return true;
    if (!this.#said.isConnected) throw new Error('you have left it before its question');
    return confirmed(`Save ${path}?`, 'Save it',
      unfit !== undefined && notice('warning', `With the key “${unfit}”, this secret could not be synced or exported. Use only A-Z a-z 0-9 - _ . and don’t start with two dots.`),
      onto.revision && [differenceTable(outline(onto), outline(after)), consequences(users, 'onChange')],
      isFinal ? notice('warning', TOO_LARGE) : onto.revision && retention().then(afterAChange));
  }

  /** @param {Content & {path: string}} stored @param {Content} mine @param {string} typed as it was when Save was pressed */
  #saved(stored, mine, typed) {
    if (JSON.stringify(this.#typed()) === typed) return this.#leave(stored.path);
    [this.#base, this.#given, this.#untouched] = [stored, new Map(Object.entries(mine.data)), typed];
    [this.#path.value, this.#path.readOnly] = [stored.path, true];
    fill(this.#said, notice('warning', 'What you have typed since you pressed Save is not saved yet. All before it is.'));
  }

  /** @param {Content & {path: string}} mine @param {string} typed @param {string} ifThere what to say if the path holds this edit */
  async #explainRace(mine, typed, ifThere) {
    if (!may('read', mine.path)) throw new Error(`there is a secret at ${mine.path} already, which an earlier try of yours may have saved; you may not read it`);
    const theirs = await currentSecret(mine.path);
    // An earlier try may have gone through, though its answer was lost.
    if (theirs && isSame(theirs, this.#applied(mine, this.#base.revision ? theirs : {}))) {
      toast(ifThere);
      return this.#saved({ ...theirs, path: mine.path }, mine, typed);
    }
    if (!this.#base.revision) throw new Error(`there is a secret at ${mine.path} already; choose another path, or edit that one`);
    if (!theirs) {
      return fill(this.#said, notice('error', 'Someone else has deleted this secret since you opened it. Nothing of yours is saved yet.',
        h('div.actions', {}, button('Create it again', () => this.#save({})), this.#discard())));
    }
    const myKeys = this.#changes(this.#draft());
    for (const [key, value] of changedKeys({ data: Object.fromEntries(this.#given) }, theirs)) {
      if (myKeys.has(key)) continue;
      this.#keys.take(key, value);
      this.#given[value === null ? 'delete' : 'set'](key, value);
    }
    this.#theirs = theirs;
    this.#showConflict();
  }

  /** It follows what is typed, so that “Save mine on top” does just what it shows. */
  #showConflict() {
    if (!this.#theirs) return;
    const [theirs, mine] = [this.#theirs, this.#draft()];
    fill(this.#said, conflict(this.#base, mine, this.#changes(mine), theirs, button('Save mine on top', () => this.#save(theirs)), this.#discard()));
  }

  #discard() {
    return button('Discard mine', () => this.#leave(this.#typed().path));
  }

  /** @param {string} path */
  #leave(path) {
    this.#page.hasUnsavedWork = undefined;
    if (!this.#page.signal.aborted) location.hash = linkTo(path);
  }
}
