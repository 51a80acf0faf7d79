"""Classroom 50: writes the bundle directory, and provides the entry point that autograder.py calls."""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from grader.core.errors import GraderError
from grader.core.files import write_atomically, write_new_files
from grader.distribution.bundle import SCRIPTS_DIRECTORY, grade_with_bundle
from grader.distribution.wheel import get_torch_requirement
from grader.reporting.github import render_summary
from grader.reporting.html import render_report
from grader.reporting.terminal import sanitize_text
from grader.reporting.wording import has_full_points, list_caveats

TIME_LIMIT_SECONDS = 720  # including installation; the platform stops a job after 15 minutes
IS_PUBLIC = True
MAX_BUNDLE_BYTES = 10 * 2**20
ENVIRONMENT_VARIABLES = {
    "classroom": "CLASSROOM",
    "assignment": "ASSIGNMENT",
    "assignment_type": "ASSIGNMENT_TYPE",
    "owner": "OWNER",
    "submission": "SUBMISSION_TAG",
    "commit": "COMMIT_URL",
    "release": "RELEASE_URL",
    "review": "REVIEW_URL",
}


def write_package(files: dict[str, bytes], path: Path, points: float, time_limit_seconds: float) -> str:
    if sum(map(len, files.values())) > MAX_BUNDLE_BYTES:
        raise GraderError(f"The bundle would be larger than Classroom 50's {MAX_BUNDLE_BYTES // 2**20} MiB.")
    write_new_files(
        path,
        files
        | {
            "torch.txt": get_torch_requirement().encode(),
            "autograder.py": (SCRIPTS_DIRECTORY / "autograder.py").read_bytes(),
        },
    )
    return (
        f"Commit it as CLASSROOM/autograders/ASSIGNMENT/, for {points:g} points. "
        "Set runtime.python to 3.12, and "
        "release_assets to report.html. The bundle is public, so it uses the public seed."
    )


def main() -> None:
    """Grade the working directory. The arguments are the bundle directory and the installation's seconds."""
    if missing_variables := [name for name in ENVIRONMENT_VARIABLES.values() if name not in os.environ]:
        sys.exit(f"Classroom 50's runner sets {', '.join(missing_variables)}. This must be started by it.")
    Path("result.json").unlink(missing_ok=True)  # the student may have committed one
    try:
        result = grade_with_bundle(Path(sys.argv[1]), Path.cwd(), os.environ["OWNER"], float(sys.argv[2]))
    except GraderError as error:
        sys.exit(
            f"The grader could not run, through no fault of yours. Please tell the course staff. {error}"
        )
    # A public bundle has no hidden checks, so the posted score is that of the others.
    checks = [check for check in result.checks if not check.hidden]
    if any(
        check.status in ("error", "not_run") for check in checks
    ):  # a nonzero exit status posts `error` in place of a score
        messages = (check.summary for check in result.checks if check.status in ("error", "not_run"))
        sentences = [
            "This is not a final grade, so no score is posted.",
            *list_caveats(result),
            *dict.fromkeys(messages),
        ]
        sys.exit(sanitize_text(" ".join(sentences)))
    tests = [
        {
            "test-name": check.id,
            "passed": has_full_points(check),
            "score": round(check.score),
            "max-score": round(check.score if check.bonus else check.max_score),
            "output": check.message,
        }
        for check in checks
        if check.status != "manual"
    ]
    payload = {
        "schema": "classroom50/result/v1",
        **{field: os.environ[name] for field, name in ENVIRONMENT_VARIABLES.items()},
        "datetime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",  # the runner substitutes the commit's time
        **{field: sum(test[field] for test in tests) for field in ("score", "max-score")},  # type: ignore[misc]
        "tests": tests,
    }
    write_atomically(Path("report.html"), render_report(result))
    write_atomically(Path("release-body.md"), render_summary(result).encode())
    write_atomically(Path("result.json"), msgspec.json.encode(payload))


if __name__ == "__main__":
    main()
