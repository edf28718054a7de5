"""The former name of `Rerunner`'s constructor."""

from epcheck.diagnose.rerunner import Rerunner

open_rerunner = Rerunner
