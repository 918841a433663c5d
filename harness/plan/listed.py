from harness.plan.cells import ListedPin as ListedPin
