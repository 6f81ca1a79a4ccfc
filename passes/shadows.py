"""Our packages have common words for names, so a user's own modules may take their place."""

from importlib.util import find_spec
from pathlib import Path

PACKAGES = [Path(__file__).resolve().parents[1] / name for name in ("ir", "runtime", "ctemplates")]


class ShadowError(ImportError):
    """It reads like a UserError, which cannot be imported if `ir` is the one that is hidden."""

    exit_status = 2  # as for any mistake; `runtime.exits` may be hidden too


def refuse_shadows() -> None:
    for ours in PACKAGES[:2]:  # the templates are found by path
        if not (spec := find_spec(ours.name)):
            continue
        found = [Path(each).resolve() for each in spec.submodule_search_locations or [spec.origin or ""]]
        if ours not in found:
            raise ShadowError(
                f"error: your own {found[0].name!r} shadows Octavo's package {ours.name!r}\n"
                f"  in:  {found[0]}\n"
                "  fix: Rename it, or run `octavo` or `python -P`, which do not import from the working folder."
            )
