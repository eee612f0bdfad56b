"""The tools for models, and their shapes for each API."""

import asyncio
import base64
import json
import re
from types import SimpleNamespace

import pytest

import redoubt

NAMES = "run python read write edit search jobs checkpoint diff history restore".split()  # noqa: SIM905
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture
def use(sandbox):
    """Uses a tool that must work, and returns its text."""

    def use(name, **arguments):
        result = sandbox.call_tool(name, arguments)
        assert not result.is_error, result.text
        return result.text

    return use


def test_each_api_has_the_same_tools(sandbox):
    anthropic = sandbox.tools("anthropic")
    assert [tool["name"] for tool in anthropic] == NAMES
    chats, responses = sandbox.tools("openai-chat"), sandbox.tools("openai-responses")
    for tool, chat, response in zip(anthropic, chats, responses):
        schema = tool.pop("input_schema")
        assert all(
            field["description"] and field["type"] for field in schema["properties"].values()
        )
        assert chat == {"type": "function", "function": {**tool, "parameters": schema}}
        assert response == {"type": "function", **tool, "parameters": schema, "strict": False}
    with pytest.raises(redoubt.InvalidError, match="openai-chat"):
        sandbox.tools("openai")


def test_dispatch_answers_in_the_shape_that_it_was_asked_in(sandbox, workspace):
    (workspace / "a.png").write_bytes(PNG)
    data, said = base64.b64encode(PNG).decode(), "[The image is attached]"
    url, arguments = f"data:image/png;base64,{data}", '{"path": "a.png"}'

    use = SimpleNamespace(type="tool_use", id="1", name="read", input={"path": "a.png"})
    wrong = {"type": "tool_use", "id": "2", "name": "nothing", "input": {}}
    (message,) = sandbox.dispatch([{"type": "text", "text": "Looking."}, use, wrong])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    assert message["role"] == "user"
    assert message["content"][0] == {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "text", "text": said}, image],
        "is_error": False,
    }
    assert message["content"][1]["is_error"]

    function = SimpleNamespace(name="read", arguments=arguments)
    jobs = {"id": "2", "type": "function", "function": {"name": "jobs", "arguments": ""}}
    assert sandbox.dispatch(
        [SimpleNamespace(id="1", type="function", function=function), jobs]
    ) == [
        {"role": "tool", "tool_call_id": "1", "content": said},
        {"role": "tool", "tool_call_id": "2", "content": "[There are no jobs]"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]},
    ]

    async def respond():
        async with redoubt.AsyncSandbox(workspace) as sb:
            call = {"type": "function_call", "call_id": "1", "name": "read", "arguments": arguments}
            return await sb.dispatch([{"type": "reasoning"}, call])

    output = [{"type": "input_text", "text": said}, {"type": "input_image", "image_url": url}]
    assert asyncio.run(respond()) == [
        {"type": "function_call_output", "call_id": "1", "output": output}
    ]
    assert sandbox.dispatch(None) == sandbox.dispatch([{"type": "text"}]) == []
    with pytest.raises(redoubt.InvalidError, match="content"):
        sandbox.dispatch({"role": "assistant", "content": [use]})


def test_a_models_mistake_is_explained_and_changes_nothing(sandbox, workspace):
    (workspace / "a").write_text("one one")
    (workspace / "a.png").write_text("no image")
    (workspace / "b").write_bytes(b"\0")
    for name, arguments, phrase in [
        ("network.allow", {"hosts": ["example.com"]}, "there is no tool"),
        ("run", {"command": "true", "timeout_s": 0}, "unknown parameter"),
        ("run", {"command": ["ls"]}, "cannot be a JSON array"),
        ("run", {"command": "true", "cwd": "nowhere"}, "nowhere"),
        ("write", '{"path": "a", "content": "cut of', "not a JSON object"),
        ("write", {"path": "a"}, "content is missing"),
        ("edit", {"path": "a", "old_text": "one", "new_text": None}, "new_text is missing"),
        ("edit", {"path": "a", "old_text": "one", "new_text": ""}, "more than once"),
        ("read", {"path": "a.png"}, "not a PNG"),
        ("read", {"path": "b"}, "not text"),
        ("jobs", {"job": "job-9"}, "no job"),
        ("jobs", {"job": "cell-9"}, "no job"),
        ("restore", {"checkpoint": "nothing"}, "from an earlier result"),
        ("diff", {"checkpoint": "nothing"}, "from an earlier result"),
        ("restore", {"checkpoint": sandbox.checkpoint().id, "paths": ["c"]}, "diff lists"),
    ]:
        result = sandbox.call_tool(name, arguments)
        assert result.is_error, result.text
        assert phrase in result.text
    assert (workspace / "a").read_text() == "one one"


def test_a_workspace_that_cannot_be_saved_is_left_to_the_user(make_sandbox, home):
    (home / "policy").write_text('{"checkpoints": {"maxFiles": 20}}')
    sandbox = make_sandbox(policy=home / "policy")
    sandbox.call_tool("run", {"command": "touch $(seq 30)"})
    refused = sandbox.call_tool("run", {"command": "true"})
    assert refused.is_error
    assert "tell the user" in refused.text
    assert "fs.remove" not in refused.text


def test_a_diff_hides_nothing_that_a_terminal_would(use):
    use("write", path="a", content='first #\rsecond\r\nx = "\x1b[31m"\r\n')
    assert '\n+first #\\rsecond\n+x = "\\x1b[31m"' in use("diff")
    edit = use("edit", path="a", old_text="31", new_text="32")
    assert '\n-x = "\\x1b[31m"\n+x = "\\x1b[32m"\n' in edit


def test_a_job_that_was_asked_for_too_soon_is_still_itself(sandbox, use):
    assert sandbox.call_tool("jobs", {"job": "job-1"}).is_error
    assert "once" in use("run", command="echo once")
    again = use("jobs", job="job-1")
    assert "once" not in again
    assert "To undo" in again


def test_each_change_can_be_undone_with_its_variables(sandbox, use, workspace):
    assert "[Changed: d/a.py]" in use("write", path="d/a.py", content="x = 1\r\n")
    assert use("python", code="n = 1; print('set'); n").startswith("set\n1\n")
    change = sandbox.call_tool("python", {"code": "import os; n = 2; os.remove('d/a.py')"})
    assert f"[To undo: restore checkpoint {change.checkpoint_id}]" in change.text
    undone = sandbox.call_tool("restore", {"checkpoint": change.checkpoint_id})
    assert sandbox.python().get("n") == 1
    assert "+x = 1" in use("diff")
    assert "+x = 2" in use("edit", path="d/a.py", old_text="1\n", new_text="2\n")
    assert (workspace / "d/a.py").read_bytes() == b"x = 2\r\n"
    use("restore", checkpoint=undone.checkpoint_id)
    assert sandbox.python().get("n") == 2
    assert not (workspace / "d/a.py").exists()
    assert not sandbox.checkpoints()
    use("checkpoint", label="mine")
    assert use("diff", checkpoint="mine").endswith(": 0]")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("run", {"command": "seq 20000"}),
        ("python", {"code": "for i in range(20000): print(i + 1)"}),
    ],
)
def test_all_of_a_long_output_can_be_had(use, tool, arguments):
    text = use(tool, **arguments)
    assert len(text) < 17_000
    job, offset = re.search(r"with job (\S+) and offset (\d+)", text).groups()
    assert "\n20000\n" in text
    lines = text[: text.index("\n[")].split("\n")
    while offset:
        *page, last = use("jobs", job=job, offset=int(offset)).split("\n")
        lines, offset = lines + page, "".join(re.findall(r"from offset (\d+)", last))
    assert lines == [str(n + 1) for n in range(20000)]


def test_output_is_plain_bounded_and_in_order(use):
    script = r"printf '1%%\r\033[1;32m2%%\033[0m\r\n'; echo err >&2; printf 'out\a\377'; exit 3"
    assert use("run", command=script).startswith("2%\nerr\nout\\x07\\xff\n[Exit code 3]")
    flood = use("run", command="head -c 3000000 /dev/zero")
    assert len(flood) < 17_000
    assert "no longer kept" in flood
    assert "ZeroDivisionError" in use("python", code="1 / 0")
    assert len(use("python", code="'x' * 10**6")) < 5_000


def test_what_takes_long_goes_on_as_a_job(sandbox, use, workspace):
    wait = "echo begun; until [ -e /tmp/go ]; do sleep 0.02; done; echo ended"
    first = use("run", command=wait, wait_s=0.05)
    assert "still running, as job-1" in first
    cell = sandbox.call_tool("python", {"code": "n = 1", "wait_s": 45})
    code = "import time\nopen('/tmp/in', 'w')\nwhile True: time.sleep(0.02)"
    assert "still running, as cell-2" in use("python", code=code, wait_s=0)
    use("run", command="until [ -e /tmp/in ]; do sleep 0.02; done")
    assert re.search(r"job-1\trunning\techo begun(.|\n)*cell-2\trunning", use("jobs"))
    refused = sandbox.call_tool("restore", {"checkpoint": cell.checkpoint_id})
    assert refused.is_error
    assert "stop it, with jobs" in refused.text
    assert "KeyboardInterrupt" in use("jobs", job="cell-2", stop=True)
    assert use("python", code="n").startswith("1\n")
    use("write", path="/tmp/go", content="")
    rest = use("jobs", job="job-1")
    assert (first + rest).count("begun") == 1
    assert "ended\n[Exit code 0]" in rest
    job = re.search(r"left processes running, as (job-\d+)", use("run", command="sleep 600 &"))[1]
    assert "Exit code" in use("jobs", job=job, stop=True)


def test_reading_and_searching(use, workspace):
    (workspace / "d").mkdir()
    (workspace / "d/a.py").write_bytes("\ufeffx = 1\r\n\r\ndef f():\r\n  x\r\n  x\r\n".encode())
    (workspace / "long").write_text("".join(f"{'y' * 50}{n}\n" for n in range(3000)))
    assert use("read", path="d/a.py", end_line=2) == "1\tx = 1\n2\t"
    assert use("read", path="d/a.py", symbol="f") == "3\tdef f():\n4\t  x\n5\t  x"
    assert use("read", path=".").startswith("d/\nlong\t")
    lines, start = [], "1"
    while start:
        text = use("read", path="long", start_line=int(start))
        lines += re.findall(r"^(\d+)\ty+(\d+)$", text, re.MULTILINE)
        start = "".join(re.findall(r"with start_line (\d+)", text))
    assert lines == [(str(n + 1), str(n)) for n in range(3000)]
    assert " of 3000. " in use("read", path="long")
    (workspace / "full").write_text("1\n" * 2000)
    assert use("read", path="full").endswith("\n2000\t1")
    assert "ends before" in use("read", path="full", start_line=2**63 - 1)
    assert use("search", query="X", context=1) == (
        "d/a.py:1:x = 1\nd/a.py-2-\nd/a.py-3-def f():\nd/a.py:4:  x\nd/a.py:5:  x"
    )
    assert "first 50 matches, and there are more" in use("search", query="y")


def test_the_policy_holds_and_is_explained(make_sandbox, workspace):
    (workspace / ".env").write_text("KEY=dummy")
    sandbox = make_sandbox()
    for name, arguments in [("read", {"path": ".env"}), ("run", {"command": "grep KEY .env"})]:
        text = sandbox.call_tool(name, arguments).text
        assert re.search(r"Denied: .*Only the user can change the policy.*--unhide", text)
        assert "dummy" not in text
    slow = make_sandbox(timeout=0.2, auto_checkpoint=False).call_tool(
        "run", {"command": "sleep 600"}
    )
    assert "--timeout raises it" in slow.text
    assert slow.checkpoint_id is None
    assert "dummy" in make_sandbox(unhide=".env").call_tool("read", {"path": ".env"}).text


def test_an_alarm_reaches_the_model_and_the_user(sandbox):
    with pytest.warns(redoubt.SandboxWarning, match=r"\.mcp\.json"):
        result = sandbox.call_tool("write", json.dumps({"path": ".mcp.json", "content": "{}"}))
    assert re.search(r"Alarm.*\.mcp\.json", result.text)
    assert "Alarm" not in sandbox.call_tool("jobs").text
