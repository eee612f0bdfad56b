"""A sandbox's tools, in the shapes that models' APIs take. The runtime defines and runs them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._errors import InvalidError
from ._link import Link
from ._operation import operation
from ._record import Field, Record, each, optional, text
from ._results import Image


class ToolResult(Record):
    """What to show a model. `is_error` says that the tool could not do as it was asked."""

    text = Field(text)
    images = Field(each(Image))
    is_error = Field(bool)
    checkpoint_id = Field(optional(str))
    """If the tool could change something: the checkpoint from just before."""


def _get(item: object, name: str) -> Any:
    """Reads a dict, or an object of a provider's own SDK."""
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _encoded(result: ToolResult) -> list[tuple[str, str]]:
    return [(image.mime, image.to_dict()["data"]) for image in result.images]


def _urls(result: ToolResult) -> list[str]:
    return [f"data:{mime};base64,{data}" for mime, data in _encoded(result)]


def _tool_result(call: object, result: ToolResult) -> dict[str, Any]:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": mime, "data": data}}
        for mime, data in _encoded(result)
    ]
    return {
        "type": "tool_result",
        "tool_use_id": _get(call, "id"),
        "content": [{"type": "text", "text": result.text}, *images],
        "is_error": result.is_error,
    }


def _function_call_output(call: object, result: ToolResult) -> dict[str, Any]:
    images = [{"type": "input_image", "image_url": url} for url in _urls(result)]
    output = [{"type": "input_text", "text": result.text}, *images] if images else result.text
    return {"type": "function_call_output", "call_id": _get(call, "call_id"), "output": output}


async def _use(link: Link, name: object, arguments: object) -> ToolResult:
    given = dict(arguments) if isinstance(arguments, Mapping) else arguments
    return ToolResult(await link.call("tools.call", {"name": name, "arguments": given}))


class Tools:
    _link: Link

    @operation
    async def tools(
        self, api: Literal["anthropic", "openai-chat", "openai-responses"]
    ) -> list[dict[str, Any]]:
        """Describes the tools of `redoubt mcp`, as that API's `tools` parameter takes them."""
        if api not in ("anthropic", "openai-chat", "openai-responses"):
            raise InvalidError(
                f"there is no API {api!r:.60}", "use anthropic, openai-chat or openai-responses"
            )
        schema = "input_schema" if api == "anthropic" else "parameters"
        tools = [
            {"name": tool["name"], "description": tool["description"], schema: tool["input_schema"]}
            for tool in (await self._link.call("tools.list", {}))["tools"]
        ]
        if api == "openai-chat":
            return [{"type": "function", "function": tool} for tool in tools]
        if api == "openai-responses":  # where strict, its default, would require every parameter
            return [{"type": "function", **tool, "strict": False} for tool in tools]
        return tools

    @operation
    async def call_tool(
        self, name: str, arguments: Mapping[str, object] | str | None = None
    ) -> ToolResult:
        """Uses one tool. A model's mistake, malformed JSON too, is in the result and not raised."""
        return await _use(self._link, name, arguments)

    @operation
    async def dispatch(self, calls: Sequence[object] | None) -> list[dict[str, Any]]:
        """Makes a model's tool calls, in order, and returns what to add to the conversation.

        It takes Anthropic's `message.content`, OpenAI's `message.tool_calls` or its
        `response.output`, as objects or dicts. If they hold no call, the list is empty.
        """
        if calls is not None and not isinstance(calls, (list, tuple)):
            raise InvalidError(
                f"dispatch takes a list, not {type(calls).__name__}",
                "pass message.content, message.tool_calls or response.output",
            )
        messages: list[dict[str, Any]] = []
        # Chat completions take images only from the user, and after every tool's message.
        users: list[dict[str, Any]] = []
        for call in calls or ():
            kind, function = _get(call, "type"), _get(call, "function")
            if kind == "tool_use":
                result = await _use(self._link, _get(call, "name"), _get(call, "input"))
                users.append(_tool_result(call, result))
            elif kind == "function_call":
                result = await _use(self._link, _get(call, "name"), _get(call, "arguments"))
                messages.append(_function_call_output(call, result))
            elif function is not None:
                result = await _use(self._link, _get(function, "name"), _get(function, "arguments"))
                messages.append(
                    {"role": "tool", "tool_call_id": _get(call, "id"), "content": result.text}
                )
                users += [{"type": "image_url", "image_url": {"url": url}} for url in _urls(result)]
        return [*messages, {"role": "user", "content": users}] if users else messages
