"""Writes each student's report and result."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from grader.core.cache import DISABLED_CACHE, Cache
from grader.core.files import PACKAGE_DIRECTORY, write_atomically
from grader.core.hashing import compute_digest
from grader.reporting import plots, wording
from grader.result import Problem, Result, Source, SourceLocation

MAX_LINE_CHARACTERS = 400
MAX_LISTED_LINES = 5000
STALE_REPLACEMENTS = {
    "result.json": (b'\n "stale": false', b'\n "stale": true'),
    "report.html": (b'id="stale" hidden', b'id="stale"'),
}

CommentsByLocation = Mapping[SourceLocation | None, Sequence[object]]  # only the template reads the comments


def write_report(result: Result, output_directory: Path, cache: Cache = DISABLED_CACHE) -> None:
    write_atomically(output_directory / result.student / "report.html", render_report(result, cache=cache))
    write_atomically(output_directory / result.student / "result.json", result.to_json())


def mark_stale(student: str, output_directory: Path) -> None:
    for name, (fresh_marker, stale_marker) in STALE_REPLACEMENTS.items():
        with contextlib.suppress(FileNotFoundError):
            path = output_directory / student / name
            if fresh_marker in (content := path.read_bytes()):
                write_atomically(path, content.replace(fresh_marker, stale_marker, 1))


def render_report(
    result: Result, comments: CommentsByLocation | None = None, cache: Cache = DISABLED_CACHE
) -> bytes:
    """Return report.html. cache stores the page, and its code and pictures for later marks."""

    def render_page() -> bytes:
        template = get_template_environment().get_template("report.html")
        return template.render(build_report_context(result, comments or {}, cache)).encode()

    return cache.get_or_compute(("report", _hash_templates(), result, comments or {}), bytes, render_page)


def build_report_context(
    result: Result, comments: CommentsByLocation, cache: Cache = DISABLED_CACHE
) -> dict[str, Any]:
    problems_by_location: dict[SourceLocation, dict[str, Problem]] = {}
    for problem in (problem for check in result.checks for problem in check.problems):
        if problem.place and (problem.mistake or not problem.because_of):
            problems_by_location.setdefault(problem.place, {}).setdefault(problem.title, problem)
    code = _highlight_sources(result.sources, cache)
    listed_lines = {
        location: line
        for index, (location, line) in enumerate(code.items())
        if index < MAX_LISTED_LINES or location in problems_by_location or location in comments
    }
    anchors = {location: f"line-{index}" for index, location in enumerate(listed_lines)}

    def get_excerpt(location: SourceLocation) -> list[tuple[SourceLocation, Markup]]:
        neighbors = (
            SourceLocation(location.file, line, location.cell)
            for line in range(location.line - 2, location.line + 3)
        )
        return [(neighbor, code[neighbor]) for neighbor in neighbors if neighbor in code]

    def render_cached(inputs: object, caller: Callable[[], Markup]) -> Markup:
        """Render the body of a Jinja call block, which must depend on nothing but inputs."""
        return Markup(
            cache.get_or_compute(("fragment", _hash_templates(), inputs), str, lambda: str(caller()))
        )

    return {
        "render_cached": render_cached,
        "listing_inputs": (
            result.sources,
            {location: list(problems) for location, problems in problems_by_location.items()},
            {location: items for location, items in comments.items() if location},
        ),
        "result": result,
        "problems_by_location": problems_by_location,
        "listed_lines": listed_lines,
        "anchors": anchors,
        "get_excerpt": get_excerpt,
        "comments": comments,
    }


@functools.cache
def _hash_templates() -> str:
    return compute_digest([path.read_bytes() for path in sorted(PACKAGE_DIRECTORY.glob("*/templates/*.*"))])


@functools.cache
def get_template_environment() -> jinja2.Environment:
    jinja_environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            [PACKAGE_DIRECTORY / "reporting/templates", PACKAGE_DIRECTORY / "review/templates"]
        ),
        bytecode_cache=jinja2.FileSystemBytecodeCache(),  # compiling the templates takes a fifth of a regrade
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: dict[str, Any] = {
        "wording": wording,
        "Scale": plots.Scale,
        "get_diverging_color": plots.get_diverging_color,
    }
    jinja_environment.globals.update(helpers, get_type_name=lambda picture: type(picture).__name__)
    jinja_environment.filters.update(
        points=wording.format_points, inline_code=_render_inline_code, log10=math.log10
    )
    return jinja_environment


def _render_inline_code(text: str) -> Markup:
    """Escape text, and convert its backtick spans to <code> elements."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _highlight_sources(sources: list[Source], cache: Cache) -> dict[SourceLocation, Markup]:
    lines = cache.get_or_compute(
        ("highlighted code", sources),
        list[tuple[SourceLocation, str]],
        lambda: [(location, str(html)) for source in sources for location, html in highlight_lines(source)],
    )
    return {location: Markup(html) for location, html in lines}


def highlight_lines(source: Source) -> list[tuple[SourceLocation, Markup]]:
    lines = source.text.rstrip("\n").split("\n")
    highlighted = highlight("\n".join(lines), PythonLexer(stripnl=False), HtmlFormatter(nowrap=True))
    return [
        (
            SourceLocation(source.file, line_number, source.cell),
            Markup(html)
            if len(line) <= MAX_LINE_CHARACTERS
            else escape(line[:MAX_LINE_CHARACTERS] + " [...]"),
        )
        for line_number, (line, html) in enumerate(zip(lines, highlighted.split("\n"), strict=False), 1)
    ]
