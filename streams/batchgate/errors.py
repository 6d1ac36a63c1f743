"""Failures that the user can mend. The command line prints their message and no traceback."""


class BatchgateError(Exception):
    """The job failed. The message names the cause and what to change."""

    exit_status = 1


class TopologyError(BatchgateError):
    """The topology, or the way the command was called, is wrong."""

    exit_status = 2
