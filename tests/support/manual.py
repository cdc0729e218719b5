"""The README and the pages under docs/."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in PROJECT.glob("docs/*.md"))]


def examples(page, language):
    return re.findall(f"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
