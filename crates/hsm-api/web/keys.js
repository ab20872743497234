// The keys in the editor. A value that is not typed over keeps its exact bytes.

import { parseFile } from './api.js';
import { base64Of, encoded, sizeOf, textOf, unseenEnds } from './bytes.js';
import { button, counted, failure, filePicker, fill, h, notice } from './dom.js';

const SECRET_LIMIT = 1 << 20;

/** Keeps what is typed from spelling services, password managers and a phone's corrections. */
export const VERBATIM = { spellcheck: 'false', autocomplete: 'off', autocapitalize: 'none', autocorrect: 'off' };

export class Keys {
  /** @type {Map<Element, {name: HTMLInputElement, value: () => string}>} */
  #rows = new Map();
  #list = h('div.keys');
  #said = h('div');

  element = h('div', {}, this.#list, this.#said, h('div.actions', {},
    button('Add a key', () => this.#add('', '').name.focus()),
    filePicker('Add a file', (file) => this.#load(file, () => this.#addFile(file))),
    filePicker('Keys from a file', (file) => this.#load(file, () => this.#addKeys(file)))));

  /** @param {Record<string, string>} data values in base64 */
  constructor(data) {
    Object.entries(data).forEach(([key, value]) => this.#add(key, value));
    if (this.#rows.size === 0) this.#add('', '');
  }

  /** @returns {[string, string][]} each key with its value in base64, but for rows left blank */
  get entries() {
    return [...this.#rows.values()].map((row) => [row.name.value, row.value()]).filter(([key, value]) => key || value);
  }

  /** Gives a key another's value, or with null removes it. @param {string} key @param {string | null} value */
  take(key, value) {
    const [old] = [...this.#rows].find(([, row]) => row.name.value === key) ?? [];
    if (value !== null) {
      this.#add(key, value);
      old?.before(this.#list.lastChild);
    }
    if (old) this.#remove(old);
  }

  /** @param {string} key @param {string} value */
  #add(key, value) {
    const row = { name: h('input', { ...VERBATIM, value: key, placeholder: 'Key', 'aria-label': 'Key' }), value: () => value };
    const place = h('div.value');
    const reveal = () => {
      const area = h('textarea', { ...VERBATIM, rows: 1, placeholder: 'Value', 'aria-label': key ? `Value of ${key}` : 'Value' });
      area.value = textOf(value);
      const hint = h('small', {}, unseenEnds(area.value));
      area.addEventListener('input', () => {
        row.value = () => encoded(area.value);
        fill(hint, unseenEnds(area.value));
      });
      fill(place, area, hint);
      return area;
    };
    const text = textOf(value);
    // A text area would turn each CRLF into LF.
    const obstacle = text === null ? 'not text' : text.includes('\r') && 'with carriage returns';
    if (value === '') reveal();
    else if (obstacle) fill(place, h('span.quiet', {}, `${sizeOf(value)}, ${obstacle}. To replace it, remove it and add another.`));
    else fill(place, h('span.quiet', {}, '•••••••••••• '), button('Change', () => reveal().focus(), { about: key }));
    const remove = button('Remove', () => this.#remove(element), { about: key });
    const element = h('div.key', {}, row.name, place, h('div.actions', {}, remove));
    this.#list.append(element);
    this.#rows.set(element, row);
    return row;
  }

  /** @param {Element} element */
  #remove(element) {
    if (element.contains(document.activeElement)) this.element.lastChild.firstChild.focus();
    this.#rows.delete(element);
    element.remove();
  }

  /** Takes the place of blank rows, and of keys with the same names. @param {[string, string][]} entries */
  #merge(entries) {
    const names = new Set(entries.map(([key]) => key));
    const replaced = this.entries.map(([key]) => key).filter((key) => names.has(key));
    for (const [element, { name, value }] of this.#rows) {
      if (names.has(name.value) || (!name.value && !value())) this.#remove(element);
    }
    entries.forEach(([key, value]) => this.#add(key, value));
    return notice('note', `Added ${counted(entries.length, 'key')}${replaced.length ? `, replacing ${replaced.join(', ')}` : ''}. Save to store that.`);
  }

  /** @param {File} file @param {() => Promise<import('./dom.js').Child>} add */
  async #load(file, add) {
    fill(this.#said, await add().catch((error) => failure(`${file.name} can’t be used`, error)));
  }

  /** @param {File} file */
  async #addFile(file) {
    if (file.size > SECRET_LIMIT) throw new Error('it is past the limit of 1 MiB for a secret');
    const value = base64Of(new Uint8Array(await file.arrayBuffer()));
    return this.#merge([[file.name.replace(/[^\w.-]/g, '_'), value]]);
  }

  /** @param {File} file */
  async #addKeys(file) {
    const { secrets, notes } = await parseFile('keys', file);
    return [this.#merge(Object.entries(secrets[0].binaryData)), notes.map((text) => notice('warning', `${file.name}, ${text}.`))];
  }
}
