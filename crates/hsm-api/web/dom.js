// Building the page. A string only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined | Child[]} Child */

/** @param {Child[]} children */
const shown = (children) => children.flat(Infinity).filter((it) => it || it === 0);

/**
 * An element. `tag` may end in classes, as in `p.quiet`. A function among the attributes is a listener.
 * @param {string} tag @param {Record<string, unknown>} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split('.');
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === 'function') element.addEventListener(key, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? '' : value);
  }
  element.append(...shown(children));
  return element;
}

/** What tells a control from the others, across a redrawing. @param {Element} control */
const label = (control) => control.getAttribute('aria-label') ?? control.textContent;

/**
 * Replaces what an element holds, and keeps the keyboard's place in it.
 * @param {Element} element @param {Child[]} children
 */
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && label(document.activeElement);
  element.replaceChildren(...shown(children));
  if (focused === false) return;
  const same = [...element.querySelectorAll('a, button')].find((it) => label(it) === focused);
  (same ?? element.closest('main'))?.focus({ preventScroll: true });
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`;

/** @param {string} time */
export const when = (time) =>
  h('time', { datetime: time }, new Date(time).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short' }));

/** What stands in backticks becomes code. @param {string} text */
export const withCode = (text) => text.split('`').map((part, at) => (at % 2 ? h('code', {}, part) : part));

/** @param {'error' | 'warning' | 'note'} kind @param {string} text @param {Child[]} more */
export const notice = (kind, text, ...more) =>
  h(`div.notice.${kind}`, { role: kind === 'error' && 'alert' }, h('p', {}, withCode(text)), more);

/** @param {string} what @param {{message: string}} error @param {Child[]} more */
export const failure = (what, error, ...more) => notice('error', `${what}: ${error.message}.`, more);

export const loading = () => h('p.quiet', { 'aria-busy': 'true' }, 'Loading…');

/** @param {string} title @param {Child[]} children */
export const empty = (title, ...children) => h('div.empty', {}, h('h1', {}, title), children);

/** @param {string[]} titles @param {Child[][]} rows */
export function table(titles, rows) {
  const cells = (row) => h('tr', {}, row.map((cell, at) => h('td', { 'data-title': titles[at] }, cell)));
  const head = h('tr', {}, titles.map((title) => h(title ? 'th' : 'td', {}, title)));
  return h('table', {}, h('thead', {}, head), h('tbody', {}, rows.map(cells)));
}

let toastTimer;

/** @param {string} text @param {number} seconds */
export function toast(text, seconds = 4) {
  const element = document.getElementById('toast');
  fill(element, withCode(text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), seconds * 1000);
}

/**
 * A button that takes no second press while its action runs, and says if that fails.
 * @param {string} text @param {() => unknown} action @param {{kind?: string, about?: string}} options
 */
export function button(text, action, { kind, about } = {}) {
  const element = h(kind ? `button.${kind}` : 'button', { type: 'button', 'aria-label': about && `${text} ${about}` }, text);
  element.addEventListener('click', async () => {
    if (element.ariaDisabled) return;
    element.ariaDisabled = 'true';
    toast('');
    try {
      await action();
    } catch (error) {
      toast(`${text} has failed: ${error.message}.`, 15);
    } finally {
      element.ariaDisabled = null;
      if (document.activeElement === document.body) document.querySelector('main').focus({ preventScroll: true });
    }
  });
  return element;
}

/** A button that asks for a file. @param {string} text @param {(file: File) => unknown} take */
export function filePicker(text, take) {
  const input = h('input', { type: 'file', hidden: true, 'aria-label': text });
  input.addEventListener('change', () => {
    const [file] = input.files;
    input.value = '';
    if (file) take(file);
  });
  return [button(text, () => input.click()), input];
}

/** @param {string} title @param {Child[]} children */
export function openDialog(title, ...children) {
  const dialog = h('dialog', { 'aria-label': title, close: () => dialog.remove() }, h('h2', {}, title), children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before a change. Enter and Escape both decline. It opens at once, and can be agreed to once
 * all of its explanation has come.
 * @param {string} title @param {string} verb @param {(Child | Promise<Child>)[]} explanation @returns {Promise<boolean>}
 */
export function confirmed(title, verb, ...explanation) {
  const [body, cancel] = [h('div', {}, loading()), button('Cancel', () => dialog.close())];
  const agree = Object.assign(button(verb, () => dialog.close('yes'), { kind: 'primary' }), { hidden: true });
  const dialog = openDialog(title, body, h('div.actions', {}, cancel, agree));
  Promise.all(explanation).then((parts) => {
    fill(body, parts);
    agree.hidden = false;
    const field = body.querySelector('input:not([type])');
    field?.addEventListener('keydown', (event) => {
      if (event.key !== 'Enter' || event.repeat) return;
      event.preventDefault();
      agree.click();
    });
    field?.focus();
    dialog.scrollTop = 0;
  }, (error) => fill(body, failure('It can’t be done now', error)));
  return new Promise((resolve) => dialog.addEventListener('close', () => resolve(dialog.returnValue === 'yes')));
}

/** A question is about the page, and the account, that it was asked on. */
export const declineQuestions = () => document.querySelectorAll('dialog').forEach((dialog) => dialog.close());

/**
 * Keeps an element up to date until `signal` ends it, drawing only what has changed.
 * @template T
 * @param {Element} element @param {AbortSignal} signal @param {() => Promise<T>} load
 * @param {(data: T) => Child} draw @param {(error: Error) => Child} drawFailure @param {number} seconds
 * @returns {() => Promise<void>} looks at once
 */
export function keepFresh(element, signal, load, draw, drawFailure, seconds = 2) {
  let [last, turn] = [undefined, 0];
  const look = async () => {
    const mine = ++turn;
    const [state, children] = await load().then((data) => [JSON.stringify(data), () => draw(data)], (error) => [error.message, () => drawFailure(error)]);
    if (mine !== turn || signal.aborted) return;
    if (state !== last) fill(element, children());
    last = state;
  };
  fill(element, loading());
  (async () => {
    while (!signal.aborted) {
      if (!document.hidden) await look();
      await pause(document.hidden ? 1 : seconds);
    }
  })();
  return look;
}

/** @param {number} seconds */
export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));
