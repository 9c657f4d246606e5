"""The tunnel's two ends, joined by a pipe in place of the API server."""

import asyncio
import os
import subprocess
import sys

from providers.kubernetes.pod import relay
from tests.needs import ROOT
from tests.services import free_port


def test_a_reader_that_has_paused_holds_up_nobody_else_and_loses_nothing(tmp_path):
    large, port = os.urandom(2**20) * 24, free_port()

    async def answer(reader, writer):
        asked = await reader.read()
        writer.write(large if asked == b"large" else asked.upper())
        await writer.drain()
        writer.close()

    async def ask(question):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(question)
        writer.write_eof()
        return reader, writer

    async def main():
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
        command = sys.executable, "-I", "-S", relay.__file__, str(port)
        pod = await asyncio.create_subprocess_exec(*command, env={"SKYFARE_NODE_ROOT": str(tmp_path)}, **pipes)

        async def send(data):
            pod.stdin.write(data)

        ours = relay.Relay(pod.stdout, send)
        running = asyncio.create_task(ours.run(lambda: asyncio.open_connection(*server.sockets[0].getsockname())))
        await ours.heard.wait()
        paused, _paused_writer = await ask(b"large")
        first = await paused.readexactly(1)
        for number in range(50):
            reader, _writer = await ask(b"beat %d" % number)
            assert await reader.read() == b"BEAT %d" % number
        assert first + await paused.read() == large
        pod.stdin.close()
        assert await pod.wait() == 0
        await running

    asyncio.run(asyncio.wait_for(main(), 120))


def test_the_tunnel_brings_no_sdk_into_the_web_process():
    code = "import sys, providers.kubernetes.tunnel; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "providers.kubernetes.access" in modules and "kubernetes" not in modules
