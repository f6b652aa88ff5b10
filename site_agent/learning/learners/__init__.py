"""One module for each name in protocol.learners.LEARNERS, with `fit(task: Task) -> Fitted`."""
