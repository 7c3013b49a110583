"""Build the site's changelog from CHANGELOG.md, which stays at the root of the repository."""

from pathlib import Path
from typing import Any

CHANGELOG = Path(__file__).parents[1] / "CHANGELOG.md"


def on_page_markdown(markdown: str, *, page: Any, **context: Any) -> str:
    """Replace the text of changelog.md with the changelog, and make its links relative to docs/."""
    if page.file.src_uri != "changelog.md":
        return markdown
    return CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
