"""Reading a page without a browser."""

import html
import json
import re
from contextlib import nullcontext


class Page:
    """A report's visible text, and the traces of each figure by name."""

    def __init__(self, result=None, path=None):
        """A run that says it is running is taken at its word."""
        with result.folder.locked() if result else nullcontext():
            self.source = (path or result.write_report(images=False)).read_text(encoding="utf-8")
        main = self.source[self.source.index("<main>") : self.source.index("</main>")]
        self.text = html.unescape(" ".join(re.sub(r"<script.*?</script>|<.*?>", " ", main, flags=re.S).split()))
        self.figures = {
            html.unescape(title): {trace.get("name"): trace for trace in json.loads(views)["frame"]["data"]}
            for figure in main.split("<figure")[1:]
            for title, views in re.findall(r'<h3>(.*?)</h3>.*?json">(.*?)</script>', figure, flags=re.S)
        }
