"""The link and its framing, with the `websockets` library as the other side."""

import select
import threading
from contextlib import suppress

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.frames import Frame, Opcode
from websockets.protocol import OPEN, Protocol, Side
from websockets.sync.server import serve

from checkfu_mount.client import frames
from checkfu_mount.client.link import Link, upgrade_headers
from checkfu_mount.core.errors import Malformed

PAYLOADS = st.binary(max_size=20) | st.sampled_from([b"\0x" * 62 + b"y" * n for n in (1, 2, 65411, 65412)])


@given(PAYLOADS, st.booleans())
def test_the_library_reads_what_is_encoded(payload, masked):
    other_end = Protocol(Side.SERVER if masked else Side.CLIENT, state=OPEN)
    other_end.receive_data(frames.encode(frames.TEXT, payload, masked))
    assert other_end.events_received() == [Frame(Opcode.TEXT, payload)]


@given(
    st.lists(st.lists(PAYLOADS, min_size=1, max_size=3), max_size=4),
    st.sampled_from([1, 3, 7, 1 << 20]),
    st.booleans(),
)
def test_messages_are_decoded_however_they_are_fragmented_interrupted_and_cut(messages, step, masked):
    sent, expected = [], []
    for parts in messages:
        for place, part in enumerate(parts):
            sent.append(Frame(Opcode.PING, b"there?"))
            sent.append(Frame(Opcode.CONT if place else Opcode.TEXT, part, fin=place == len(parts) - 1))
        expected += [(frames.PING, b"there?")] * len(parts) + [(frames.TEXT, b"".join(parts))]
    stream = b"".join(frame.serialize(mask=masked) for frame in sent)
    decoder, found = frames.Decoder(masked), []
    step = step if len(stream) < 2000 else 997 * step
    for start in range(0, len(stream), step):
        decoder.feed(stream[start : start + step])
        found += iter(decoder.take, None)
    assert found == expected


BAD = {
    "masked": b"\x81\x81abcde",
    "binary": b"\x82\x01a",
    "compressed": b"\xc1\x01a",
    "continues nothing": b"\x80\x01a",
    "starts twice": b"\x01\x00\x81\x01a",
    "half a ping": b"\x09\x00",
    "a long ping": b"\x89\x7e\x01\x00",
    "too large": b"\x81\x7f" + (frames.LARGEST_MESSAGE + 1).to_bytes(8),
    "too large in all": b"\x01\x01a\x80\x7f" + frames.LARGEST_MESSAGE.to_bytes(8),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_frame_is_refused_at_its_header(name):
    decoder = frames.Decoder()
    decoder.feed(BAD[name])
    with pytest.raises(Malformed):
        decoder.take()


def test_a_server_refuses_a_frame_without_a_mask():
    decoder = frames.Decoder(masked=True)
    decoder.feed(b"\x81\x01a")
    with pytest.raises(Malformed, match="must be masked"):
        decoder.take()


def test_httpx_gives_up_its_socket_and_the_link_answers_pings_and_sees_the_end():
    def converse(connection):
        connection.send("hello")
        assert connection.ping().wait(20)
        connection.send(connection.recv().upper())

    with serve(converse, "127.0.0.1", 0) as server, httpx.Client(verify=False) as client:
        serving = threading.Thread(target=server.serve_forever)
        serving.start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        link = Link(client.send(client.build_request("GET", url, headers=upgrade_headers()), stream=True), 20)
        link.send(b"again")
        heard = []
        with suppress(ConnectionError), link.socket:
            while True:
                for message in link.receive():
                    heard.append(message)
                assert select.select([link.socket], [], [], 20)[0]
    serving.join()
    assert heard == [b"hello", b"AGAIN"]
