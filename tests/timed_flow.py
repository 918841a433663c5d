"""A flow for the stand-in packages, timed by a clock that only the flow itself moves."""

FLOW = """
import os
import executorch.version
from harness import Flow
from harness.probe import timing

VERSION, now = executorch.version.__version__, [0.0]
timing.clock = lambda: now[0]

def lower(trial):
    module, calls = trial.export().module(), []
    with open(os.environ["TEST_PROJECT"] + "/.log", "a") as log:
        print(module.ops[0], VERSION, file=log)
    now[0] += 3
    with trial.stage("load"):
        now[0] += 100

    def run(args, kwargs):
        calls.append(args)
        now[0] += 0.02 if (VERSION, *module.ops) == ("20.1.0", "mul") else 0.01
        if (VERSION, *module.ops) == ("20.1.0", "sub") and len(calls) > 3:
            raise RuntimeError("out of handles")
        return module(*args, **kwargs)

    return run

FLOW = Flow(lower)
"""
