// What the browser remembers between visits. A frame in a notebook may be denied any storage.

export function recall(name) {
  try {
    return localStorage.getItem(name);
  } catch {
    return null;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(name, value);
  } catch {
    // It then holds for this visit only.
  }
}
