"""The paths of the test cases, models and baselines that come with epcheck."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_CHECKOUT = _PACKAGE.parent.parent


def _folder(installed: str, in_checkout: str) -> Path:
    """A data folder: the checkout's if epcheck runs from one, else the installed package's."""
    # An editable install also holds copies, made once, which go stale.
    if _PACKAGE.parent.name == "harness" and (_CHECKOUT / in_checkout).is_dir():
        return _CHECKOUT / in_checkout
    return _PACKAGE / "data" / installed


CASES = _folder("cases", "cases")
EVERY_MODEL = CASES / "test_every_model.py"
MODELS = _folder("models", "models")
BASELINES = _folder("baselines", "reports/baselines")
