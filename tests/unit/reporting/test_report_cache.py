"""A report that uses the cache equals the one rendered without it, whatever has changed."""

import shutil

import pytest
from msgspec.structs import asdict, replace

from grader.core.cache import Cache
from grader.course.feedback import Comment
from grader.reporting import html
from grader.reporting.marked_result import MarkedResult
from grader.result import BarsPicture, CheckResult, Problem, Result, Source, SourceLocation, TimesPicture

CHECK = CheckResult("walk", "Walk", "passed", 5, 5, pictures=[BarsPicture("Scores", {"Yours": 1.0})])
RESULT = Result(
    **dict.fromkeys(("student", "lab", "lab_title", "submission_hash", "seed_fingerprint"), "walks"),
    profile="full",
    provisional=False,
    score=5,
    max_score=5,
    checks=[CHECK],
    data="real",
    file="lab.py",
    notes=[],
    settings={},
    versions={},
    device="cpu",
    confined=True,
    sources=[Source("lab.py", None, "x = '<b>'\n")],
)
PROBLEM = Problem(None, "Wrong value", "x is a string.", place=SourceLocation("lab.py", 1))
COMMENTS = {SourceLocation("lab.py", 1): [Comment(1, "Rename x.", "TA", "")]}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """A cache that holds the report of RESULT with COMMENTS."""
    monkeypatch.setenv("GRADER_CACHE", str(tmp_path / "cache"))
    cache = Cache(enabled=True)
    html.render_report(RESULT, COMMENTS, cache)
    return cache


def replace_picture(picture):
    return replace(RESULT, checks=[replace(CHECK, pictures=[picture])])


@pytest.mark.parametrize(
    ("result", "comments"),
    [
        (replace(RESULT, score=4), COMMENTS),
        (replace(RESULT, student="Doe, Jane"), COMMENTS),
        (replace(RESULT, stale=True), COMMENTS),
        (replace(RESULT, sources=[Source("lab.py", None, "x = '<i>'\n")]), COMMENTS),
        (replace(RESULT, sources=[replace(RESULT.sources[0], file="walk.py")]), COMMENTS),
        (replace_picture(BarsPicture("Scores", {"Yours": 2.0})), COMMENTS),
        (replace_picture(TimesPicture("Scores", {"Yours": 1.0})), COMMENTS),
        (MarkedResult(**asdict(RESULT), diff_lines=["+x = 1"]), COMMENTS),
        (replace(RESULT, checks=[replace(CHECK, problems=[PROBLEM])]), COMMENTS),
        (RESULT, {}),
        (RESULT, {SourceLocation("lab.py", 1): [Comment(1, "Delete x.", "TA", "")]}),
        (RESULT, {None: COMMENTS[SourceLocation("lab.py", 1)]}),
    ],
)
def test_changed_input_is_rendered_again(cache, result, comments):
    expected_page = html.render_report(result, comments)
    assert html.render_report(result, comments, cache) == expected_page
    assert expected_page != html.render_report(RESULT, COMMENTS)


def test_changed_template_is_rendered_again(cache, tmp_path, monkeypatch, request):
    def clear_template_caches():
        html._hash_templates.cache_clear()
        html.get_template_environment.cache_clear()

    templates = shutil.copytree(html.PACKAGE_DIRECTORY / "reporting", tmp_path / "reporting") / "templates"
    (templates / "pictures.html").write_text("{% macro BarsPicture(picture) %}New bars{% endmacro %}")
    monkeypatch.setattr(html, "PACKAGE_DIRECTORY", tmp_path)
    clear_template_caches()
    request.addfinalizer(clear_template_caches)
    assert b"New bars" in html.render_report(RESULT, COMMENTS, cache)


def test_corrupt_entry_is_rendered_again(cache):
    for path in cache.directory.iterdir():
        path.write_bytes(path.read_bytes().replace(b"span", b"spam"))
    assert html.render_report(RESULT, COMMENTS, cache) == html.render_report(RESULT, COMMENTS)


def test_new_marks_reuse_the_highlighted_code(cache, monkeypatch):
    marked_result = replace(RESULT, score=4)
    expected_page = html.render_report(marked_result)
    monkeypatch.delattr(html, "highlight")
    assert html.render_report(marked_result, cache=cache) == expected_page
