"""Real components on one machine, for tests and benchmarks. None of this needs pytest."""


class Unavailable(Exception):
    """This machine cannot run a rig, for the reason given. A test that raises it is skipped."""
