"""One module for each name in the protocol's LEARNERS, with `fit(task: Task) -> Fitted`."""
