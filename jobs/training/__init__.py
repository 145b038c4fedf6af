"""The trainer: the only code that imports MindSpore."""

import os

# MindSpore reads this on import. Its warnings are about its own internals, and would bury the log.
os.environ.setdefault("GLOG_v", "3")
