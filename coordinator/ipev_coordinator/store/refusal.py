from ipev_protocol.errors import IpevError


class Refusal(IpevError):
    """A request that the coordinator turns down, with the HTTP status and code to answer."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def no_such_study() -> Refusal:
    """One answer for a study that is absent and one that is not the caller's."""
    return Refusal(404, "no_such_study", "No such study is open to you. Ask the study lead.")
