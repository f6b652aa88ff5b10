import time

from ipev.local.bell import Bell


def test_a_ring_that_came_while_the_agent_worked_is_heard_once(tmp_path, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    listening = Bell(tmp_path)
    Bell(tmp_path).ring()
    listening.wait(5)
    assert not slept
    listening.wait(0.05)
    assert slept
