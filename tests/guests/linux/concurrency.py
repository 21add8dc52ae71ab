"""Threads, subprocesses, a process pool and an asyncio server."""
import asyncio
import multiprocessing
import subprocess
from concurrent.futures import ThreadPoolExecutor


def square(number):
    return number * number


async def echo_over_tcp():
    async def serve(reader, writer):
        writer.write((await reader.readline()).upper())
        writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
    writer.write(b"hello\n")
    child = await asyncio.create_subprocess_exec("true")
    return await reader.read(), await child.wait()


with ThreadPoolExecutor(4) as threads:
    print(sum(threads.map(square, range(200))))
print(subprocess.run(["tr", "a-z", "A-Z"], input=b"piped", capture_output=True).stdout)
with multiprocessing.Pool(2) as pool:
    print(pool.map(square, range(10)))
print(asyncio.run(echo_over_tcp()))
