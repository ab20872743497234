// Values as the API carries them, in base64.

import { counted, h } from './dom.js';

/** @param {string} base64 */
export function bytesOf(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}

/** @param {Uint8Array} bytes */
export const base64Of = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));

/** @param {string} text */
export const encoded = (text) => base64Of(new TextEncoder().encode(text));

/** @param {string} base64 @returns {string | null} null for a value that is not text */
export function textOf(base64) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytesOf(base64));
    return text.includes('\0') ? null : text;
  } catch {
    return null;
  }
}

/** @param {string} base64 */
export const sizeOf = (base64) => counted(atob(base64).length, 'byte');

/** Names what the eye would miss at the ends of a value. @param {string} text */
export function unseenEnds(text) {
  if (text.endsWith('\n')) return 'ends in a newline';
  return /^\s|\s$/.test(text) && 'begins or ends with a blank';
}

/** @param {string | undefined} base64 none for a value that is hidden */
export function valueView(base64) {
  if (base64 === undefined) return h('span.quiet', {}, '••••••••••••');
  const text = textOf(base64);
  if (!text) return h('span.quiet', {}, `${sizeOf(base64)}${base64 && ', not text'}`);
  return [h('pre', {}, text), unseenEnds(text) && h('span.tag', {}, unseenEnds(text))];
}
