import json
import socket


def test_a_request_that_is_cut_short_is_refused_and_the_daemon_goes_on(world):
    mounted = world.mounted({"a": "one"})
    pid = mounted.pid
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(str(mounted.state.path / "control.sock"))
        line.sendall(b'{"name": "sta\n')
        with line.makefile() as reply:
            code, message = json.loads(reply.readline())["error"]
    assert (code, "Invalid JSON" in message) == ("local.usage", True)
    assert mounted.pid == pid
