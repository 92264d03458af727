"""Builds the markdown of a view, and records the positions of its links, headings and subjects."""

from typing import NamedTuple

from coffer.lsp import markdown
from coffer.lsp.uris import ViewUri
from coffer.text import truncate_line

PAGE_SIZE = 50
MAX_HEADING_CHARS = 140


class PageLink(NamedTuple):
    text: str
    target: str


class LinkSpan(NamedTuple):
    """The position and target of a link. `start` and `end` are character offsets in the line."""

    line: int
    start: int
    end: int
    target: str


class PageHeading(NamedTuple):
    line: int
    level: int
    title: str


class ViewPage:
    """A rendered view. It uses reference-style links, so that it is also readable as plain text."""

    def __init__(self, title: str, version: object = None) -> None:
        self.version = version
        """The state of the source data, used to skip an expensive render when it has not changed."""
        self.redirect_link: str | None = None
        """The URI to open instead of this page."""
        self.lines: list[str] = []
        self.link_spans: list[LinkSpan] = []
        self.headings: list[PageHeading] = []
        self.anchors: dict[str, int] = {}
        self._subjects: list[tuple[int, object]] = []
        self._link_numbers: dict[str, int] = {}
        self.add_heading(1, title)

    def add_heading(self, level: int, title: str, target: str | None = None, subject: object = None) -> None:
        self.set_subject(subject)
        self.headings.append(PageHeading(len(self.lines), level, truncate_line(title) or "(empty)"))
        self.add_paragraph("#" * level + " ", PageLink(title, target) if target else markdown.escape_inline(title))

    def set_subject(self, subject: object) -> None:
        """Associate the following lines with `subject`, for code actions."""
        self._subjects.append((len(self.lines), subject))

    def add_anchor(self, name: str) -> None:
        self.anchors[name] = len(self.lines)

    def add_paragraph(self, *parts: str | PageLink, is_list_item: bool = False) -> None:
        """Append a paragraph or list item. Strings in `parts` are markdown, so stored text must be escaped first."""
        self.lines.append("")
        for part in parts:
            if isinstance(part, PageLink):
                start = len(self.lines[-1])
                link_number = self._link_numbers.setdefault(part.target, len(self._link_numbers) + 1)
                link_text = markdown.escape_inline(part.text, MAX_HEADING_CHARS) or "(empty)"
                self.lines[-1] += f"[{link_text}][{link_number}]"
                self.link_spans.append(LinkSpan(len(self.lines) - 1, start, len(self.lines[-1]), part.target))
            else:
                first_line, *remaining_lines = part.split("\n")
                self.lines[-1] += first_line
                self.lines += remaining_lines
        if not is_list_item:
            self.lines.append("")

    def add_blank_line(self) -> None:
        """End a list or table with a blank line, unless the last line is already blank."""
        if self.lines[-1]:
            self.lines.append("")

    def add_byline(self, *parts: str | PageLink | None) -> None:
        """Append an italic line of the non-empty `parts`, which are plain text or links."""
        segments: list[str | PageLink] = []
        for part in filter(None, parts):
            if segments:
                segments.append(" · ")
            segments.append(part if isinstance(part, PageLink) else markdown.escape_inline(part, 200))
        self.add_paragraph("*", *segments, "*")

    def add_pagination(self, view: ViewUri, total: int) -> None:
        """Append links to the previous and next pages of `view`, which lists `total` items."""
        page_number = get_page_offset(view) // PAGE_SIZE + 1
        page_count = max(total - 1, 0) // PAGE_SIZE + 1
        if page_count == 1 and page_number == 1:
            return
        previous_link = next_link = None
        if page_number > 1:
            previous_link = PageLink("Newer", view.with_query(page=min(page_number - 1, page_count)).to_link())
        if page_number < page_count:
            next_link = PageLink("Older", view.with_query(page=page_number + 1).to_link())
        self.set_subject(None)
        self.add_blank_line()
        self.add_paragraph("---")
        self.add_byline(previous_link, f"Page {page_number} of {page_count}", next_link)

    def get_subject(self, line: int) -> object:
        return next((subject for start, subject in reversed(self._subjects) if start <= line), None)

    def get_excerpt(self, first_line: int, line_count: int) -> str:
        """Return `line_count` lines from `first_line`, with each link replaced by its text."""
        lines = self.lines[first_line : first_line + line_count]
        for line, start, end, _ in reversed(self.link_spans):
            if first_line <= line < first_line + line_count:
                text = lines[line - first_line]
                link_text = text[start + 1 : text.rindex("][", start, end)]
                lines[line - first_line] = text[:start] + link_text + text[end:]
        return "\n".join(lines)

    def to_markdown(self) -> str:
        text = "\n".join(self.lines).rstrip("\n") + "\n"
        if self._link_numbers:
            text += "\n" + "".join(f"[{link_number}]: <{uri}>\n" for uri, link_number in self._link_numbers.items())
        return text


def get_page_offset(view: ViewUri) -> int:
    page = view.get_parameter("page") or ""
    return (max(int(page), 1) - 1) * PAGE_SIZE if page.isdecimal() and len(page) < 8 else 0
