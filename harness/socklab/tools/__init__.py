"""Other tools: runs one as the measuring program of a case, or imports what it has measured."""

from socklab.tools.run import begin_tool_result, run_tool_trial

__all__ = ["begin_tool_result", "run_tool_trial"]
