"""Programs that were written for the real srt. This runs in ipybox's own environment."""

import asyncio
import functools
import os
import sys
from pathlib import Path

HOME = Path.home()


def serve():
    from mcp.server.fastmcp import FastMCP

    server = FastMCP("notes", log_level="ERROR")

    @server.tool()
    def read(path: str) -> str:
        return Path(path).read_text()

    server.run()


async def mcp_client(settings):
    from mcp import ClientSession, StdioServerParameters
    from mcp.client.stdio import stdio_client

    args = ["--sandbox-config", settings, sys.executable, __file__, "serve"]
    server = StdioServerParameters(command="srt", args=args, env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        allowed, denied = [await session.call_tool("read", {"path": p}) for p in ("open", "shut")]
    assert allowed.content[0].text == "readable"
    assert "Permission denied" in denied.content[0].text


async def ipybox(settings, site):
    from ipybox import ApprovalRequest, CodeExecutionError, CodeExecutor, generate_mcp_sources
    from ipybox.kernel_mgr.client import KernelClient

    # It gives Jupyter ten seconds to start, which a busy machine exceeds.
    KernelClient.connect = functools.partialmethod(KernelClient.connect, retries=120)

    def executor(**options):
        env = {"HOME": str(HOME)}
        return CodeExecutor(sandbox=True, kernel_env=env, kernel_init_timeout=90, **options)

    async def text(box, code):
        try:
            return (await box.execute(code)).text.strip()
        except CodeExecutionError as error:
            return str(error)

    get = "import requests; print(requests.get({!r}).status_code)".format
    tools = {"command": sys.executable, "args": [__file__, "serve"]}
    await generate_mcp_sources("notes", tools, Path("mcptools"))
    async with executor() as box, executor(sandbox_config=Path(settings)) as custom:
        assert await text(box, "open('made', 'w').write('x'); 6 * 7") == "42"
        assert await text(box, "!echo from a pty") == "from a pty"
        # The tool runs on the host, where it can read what the kernel cannot.
        asked, call = [], "print(read.run(read.Params(path='.env')))"
        async for item in box.stream(f"from mcptools.notes import read\n{call}"):
            if isinstance(item, ApprovalRequest):
                asked.append(item.tool_name)
                await item.accept()
        assert asked == ["read"] and "KEY=dummy" in item.text
        assert "PermissionError" in await text(box, "open('.env').read()")
        assert "Read-only" in await text(box, f"open({str(HOME / 'note')!r}, 'w')")
        assert "Failed to resolve" in await text(box, get("http://unlisted.example"))

        through_proxy = "import os; del os.environ['NO_PROXY'], os.environ['no_proxy']\n"
        assert await text(custom, through_proxy + get(f"http://localhost:{site}")) == "200"
        assert await text(custom, get("http://unlisted.example")) == "403"
        assert "PermissionError" in await text(custom, f"open({settings!r}).read()")


if __name__ == "__main__":
    if story := globals()[sys.argv[1]](*sys.argv[2:]):
        asyncio.run(story)
