// Labels render `$(name)` as an icon, and notifications render `[a](command:b)` as a link. Memory text is escaped.

export function escapeIcons(text: string): string {
  return text.replaceAll("$(", "\\$(");
}

export function escapeLinks(text: string): string {
  return text.replaceAll("](", "] (");
}
