// The secrets as a tree. Only the rows that are unfolded, and not far below the screen, exist in the page.

import { counted, failure, fill, h, loading, notice } from './dom.js';
import { paths } from './paths.js';
import { may } from './rights.js';

/** Rows are drawn so many at a time, as scrolling nears them. More would be felt at each keystroke. */
const BATCH = 80;

/** @typedef {{id: string, name: string, level: number, count?: number, open?: boolean}} Row */

const collator = new Intl.Collator(undefined, { numeric: true });

/** @param {string} path */
export const linkTo = (path) => `#/secret/${path}`;

/** @param {string} id a path, or a folder with its slash @returns {string[]} the folders above it */
const foldersOf = (id) => [...id.matchAll(/\/(?=.)/g)].map((slash) => id.slice(0, slash.index + 1));

/** @param {string[]} sorted @param {(folder: string) => boolean} isOpen @returns {Row[]} */
function rowsOf(sorted, isOpen, prefix = '', level = 1) {
  const [folders, secrets] = [new Map(), []];
  for (const id of sorted) {
    const slash = id.indexOf('/', prefix.length);
    const folder = id.slice(0, slash + 1);
    if (slash < 0) secrets.push({ id, name: id.slice(prefix.length), level });
    else (folders.get(folder) ?? folders.set(folder, []).get(folder)).push(id);
  }
  const rows = [...folders].flatMap(([id, inside]) => {
    const row = { id, name: id.slice(prefix.length), level, count: inside.length, open: isOpen(id) };
    return [row, ...(row.open ? rowsOf(inside, isOpen, id, level + 1) : [])];
  });
  return rows.concat(secrets);
}

export class Tree {
  #search = h('input', { type: 'search', placeholder: 'Search (press /)', 'aria-label': 'Search the secrets', spellcheck: 'false', autocapitalize: 'none' });
  #list = h('div', { role: 'tree', 'aria-label': 'Secrets' });
  #notes = h('div', { role: 'status' });
  #sorted = [];
  #rows = [];
  /** While searching, folders start open; so these are the ones that were toggled. */
  #toggled = { browsing: new Set(), searching: new Set() };
  #selected;
  #cursor;
  #frame;

  /** @param {HTMLElement} aside @param {AbortSignal} signal */
  constructor(aside, signal) {
    const actions = may('write') && h('div.actions', {}, h('a.button.primary', { href: '#/new' }, 'New'), h('a.button', { href: '#/import' }, 'Import'));
    fill(aside, h('div.tools', {}, this.#search, actions), this.#notes, this.#list);
    this.#search.addEventListener('input', () => {
      this.#toggled.searching.clear();
      this.#cursor = undefined;
      this.#list.replaceChildren();
      this.#draw();
    });
    this.#list.addEventListener('scroll', () => {
      const { scrollHeight, scrollTop, clientHeight, childElementCount } = this.#list;
      if (scrollHeight - scrollTop < 2 * clientHeight) this.#extend(childElementCount + BATCH);
    });
    this.#search.addEventListener('keydown', (event) => this.#leaveSearch(event));
    this.#list.addEventListener('keydown', (event) => this.#move(event));
    this.#list.addEventListener('click', (event) => this.#toggle(event.target.closest('[aria-expanded]')));
    addEventListener('keydown', (event) => this.#startSearch(event), { signal });
    paths.addEventListener('list', () => (this.#frame ??= requestAnimationFrame(() => this.#reload())), { signal });
    this.#reload();
  }

  /** @param {string | undefined} path */
  select(path) {
    this.#selected = path;
    this.#cursor = path ?? this.#cursor;
    foldersOf(path ?? '').forEach((folder) => this.#toggled.browsing.add(folder));
    this.#draw();
    this.#list.querySelector('[aria-selected="true"]')?.scrollIntoView({ block: 'nearest' });
  }

  get #words() {
    return this.#search.value.toLowerCase().split(/\s+/).filter(Boolean);
  }

  #reload() {
    this.#frame = null;
    this.#sorted = [...(paths.all ?? [])].sort(collator.compare);
    this.#draw();
  }

  #draw() {
    const [words, { browsing, searching }] = [this.#words, this.#toggled];
    const found = this.#sorted.filter((path) => words.every((word) => path.toLowerCase().includes(word)));
    this.#rows = rowsOf(found, (folder) => (words.length ? !searching.has(folder) : browsing.has(folder)));
    const hadFocus = this.#list.contains(document.activeElement);
    const at = Math.max(0, this.#rows.findIndex((row) => row.id === this.#cursor));
    const count = Math.max(at + BATCH, this.#list.childElementCount);
    this.#list.replaceChildren(...this.#rows.slice(0, count).map((row) => this.#item(row)));
    const stop = this.#list.children[at];
    if (stop) stop.tabIndex = 0;
    if (hadFocus) stop?.focus({ preventScroll: true });
    fill(this.#notes, this.#remarks(found.length));
  }

  /** @param {number} count @returns {Element | null} the last row that is drawn */
  #extend(count) {
    this.#list.append(...this.#rows.slice(this.#list.childElementCount, count).map((row) => this.#item(row)));
    return this.#list.lastChild;
  }

  /** @param {number} found */
  #remarks(found) {
    if (!may('list')) return notice('note', 'You may not list secrets. Type a whole path, and press Enter.');
    const count = found === this.#sorted.length ? counted(found, 'secret') : `${found} of ${counted(this.#sorted.length, 'secret')}`;
    return [
      paths.error && failure('The list is not current', paths.error),
      paths.stale && !paths.error && notice('warning', 'Too few devices answer to prove that this list is complete.'),
      paths.all ? h('p.quiet.count', {}, count) : !paths.error && loading(),
      paths.all?.size > 0 && found === 0 && h('p.quiet', {}, 'No path matches. Try fewer letters.'),
    ];
  }

  /** @param {Row} row */
  #item({ id, name, level, count, open }) {
    const common = { role: 'treeitem', tabindex: -1, 'aria-level': level, 'data-id': id };
    const item = count
      ? h('div', { ...common, 'aria-expanded': String(open) }, h('span', {}, name), h('small', {}, count))
      : h('a', { ...common, href: linkTo(id), 'aria-selected': String(id === this.#selected) }, h('span', {}, name));
    item.style.setProperty('--level', level);
    return item;
  }

  /** @param {HTMLElement | null} folder */
  #toggle(folder) {
    if (!folder) return;
    const toggled = this.#words.length ? this.#toggled.searching : this.#toggled.browsing;
    this.#cursor = folder.dataset.id;
    if (!toggled.delete(this.#cursor)) toggled.add(this.#cursor);
    this.#draw();
  }

  /** @param {HTMLElement | null | undefined} item */
  #focus(item) {
    if (!item) return;
    this.#list.querySelector('[tabindex="0"]').tabIndex = -1;
    [item.tabIndex, this.#cursor] = [0, item.dataset.id];
    item.focus();
  }

  /** @param {KeyboardEvent} event */
  #move(event) {
    const item = event.target;
    const parent = () => [...this.#list.children].find((it) => it.dataset.id === foldersOf(item.dataset.id).at(-1));
    const action = {
      ArrowDown: () => this.#focus(item.nextSibling),
      ArrowUp: () => this.#focus(item.previousSibling),
      Home: () => this.#focus(this.#list.firstChild),
      End: () => this.#focus(this.#extend(Infinity)),
      ArrowRight: () => (item.ariaExpanded === 'false' ? this.#toggle(item) : item.ariaExpanded && this.#focus(item.nextSibling)),
      ArrowLeft: () => (item.ariaExpanded === 'true' ? this.#toggle(item) : this.#focus(parent())),
      Enter: () => item.click(),
      ' ': () => item.click(),
    }[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  /** @param {KeyboardEvent} event */
  #startSearch(event) {
    if (event.key !== '/' || event.target.closest('input, textarea, dialog')) return;
    event.preventDefault();
    this.#search.focus();
    this.#search.select();
  }

  /** @param {KeyboardEvent} event */
  #leaveSearch(event) {
    if (event.key === 'ArrowDown') {
      event.preventDefault();
      this.#focus(this.#list.firstChild);
    }
    const typed = this.#search.value.trim();
    if (event.key !== 'Enter' || !typed) return;
    const mayBeUnlisted = /^[\w./-]+$/.test(typed) && !may('list', typed);
    const path = paths.all?.has(typed) ? typed : (this.#list.querySelector('a')?.dataset.id ?? (mayBeUnlisted && typed));
    if (path) location.hash = linkTo(path);
  }
}
