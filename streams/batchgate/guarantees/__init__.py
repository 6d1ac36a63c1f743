"""The seven guarantees, each a checker over the recorded history of a run, simulated or real."""

from batchgate.guarantees.checkers import CHECKERS, Violation, check, require
from batchgate.guarantees.history import Call, Ending, History, Input, Sent

__all__ = ["CHECKERS", "Call", "Ending", "History", "Input", "Sent", "Violation", "check", "require"]
