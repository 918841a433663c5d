from harness.plan.cells import measured as measured
