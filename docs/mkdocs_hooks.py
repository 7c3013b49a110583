"""Show in the site the pages that stay at the root of the repository, where people look for them."""

from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
INCLUDED_FILES = {"changelog.md": "CHANGELOG.md", "development/contributing.md": "CONTRIBUTING.md"}


def on_page_markdown(markdown: str, *, page: Any, **context: Any) -> str:
    """Replace the text of a page that stands for a file at the root, and adjust that file's links."""
    path = page.file.src_uri
    if path not in INCLUDED_FILES:
        return markdown
    text = (ROOT / INCLUDED_FILES[path]).read_text(encoding="utf-8")
    way_up = "../" * path.count("/")
    return text.replace("](docs/", f"]({way_up}")
