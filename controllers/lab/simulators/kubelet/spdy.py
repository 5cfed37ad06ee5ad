"""The server's side of SPDY/3.1, as far as moby/spdystream uses it: streams, pings, and no flow control.

The API server speaks it to a kubelet for every exec, even if its own client uses a websocket.
"""

import ssl
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from controllers.lab.simulators.kubelet.hijacked import HijackedConnection

_CONTROL = 0x8003_0000  # the control bit and the version
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GOAWAY = 1, 2, 3, 6, 7
_FIN = 1
_FRAME = struct.Struct("!II")  # a stream or a control frame's type; then 8 bits of flags and 24 of length
_NUMBER = struct.Struct("!I")

# The protocol's fixed dictionary for the compression of headers.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow,"
    "authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,"
    "content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,"
    "if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    "proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,"
    "keep-alive,origin"
)
_DICTIONARY = b"".join(_NUMBER.pack(len(word)) + word.encode() for word in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class Opened(NamedTuple):
    stream: int
    headers: dict[str, str]


class Data(NamedTuple):
    stream: int
    data: bytes  # empty at the stream's end


class SpdyConnection:
    def __init__(self, connection: ssl.SSLSocket, protocol: str) -> None:
        self._connection = HijackedConnection(connection, "Upgrade: SPDY/3.1", f"X-Stream-Protocol-Version: {protocol}")
        self._inflate = zlib.decompressobj(zdict=_DICTIONARY)
        self._deflate = zlib.compressobj(zdict=_DICTIONARY)

    def events(self) -> Iterator[Opened | Data]:
        """What the client sends, until it leaves. Every stream is accepted, and every ping is answered."""
        while True:
            first, second = _FRAME.unpack(self._connection.read(_FRAME.size))
            payload = self._connection.read(second & 0xFF_FFFF)
            if not first >> 31:
                if payload:
                    yield Data(first, payload)
                if second >> 24 & _FIN:
                    yield Data(first, b"")
            elif first == _CONTROL | _SYN_STREAM:
                no_headers = self._deflate.compress(_NUMBER.pack(0)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
                self._frame(_CONTROL | _SYN_REPLY, payload[:4] + no_headers)
                yield Opened(_NUMBER.unpack_from(payload)[0], _headers(self._inflate.decompress(payload[10:])))
            elif first == _CONTROL | _RST_STREAM:
                yield Data(_NUMBER.unpack_from(payload)[0], b"")
            elif first == _CONTROL | _PING:
                self._frame(first, payload)
            elif first == _CONTROL | _GOAWAY:
                return

    def send(self, stream: int, data: bytes) -> None:
        self._frame(stream, data)

    def finish(self, stream: int) -> None:
        self._frame(stream, b"", _FIN)

    def _frame(self, first: int, payload: bytes, flags: int = 0) -> None:
        self._connection.write(_FRAME.pack(first, flags << 24 | len(payload)) + payload)


def _headers(block: bytes) -> dict[str, str]:
    """The block is a count, and then each name and each value after its length."""
    texts = []
    at = _NUMBER.size
    while at < len(block):
        start = at + _NUMBER.size
        at = start + _NUMBER.unpack_from(block, at)[0]
        texts.append(block[start:at].decode())
    return dict(zip(texts[::2], texts[1::2], strict=True))
