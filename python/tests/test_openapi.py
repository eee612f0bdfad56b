"""The gateway's OpenAPI document is valid, and true of what the gateway sends."""

import pytest


@pytest.mark.once
def test_the_document_is_valid_and_describes_real_replies(gateway):
    import jsonschema
    import openapi_spec_validator

    document = gateway.request("GET", "/openapi.json")
    openapi_spec_validator.validate(document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    schemas = document["components"]["schemas"]

    def holds(name, value):
        jsonschema.validate(value, schemas[name])
        assert set(value) <= set(schemas[name]["properties"])

    config = {"name": "described", "env": {"A": "b"}}
    holds("SandboxConfig", config)
    holds("SandboxRecord", gateway.request("POST", "/sandboxes", config))
    for method, params in [
        ("state.checkpoint", {}),
        ("fs.write", {"path": "a", "content": "b", "verify": {"command": "true"}}),
        ("fs.read", {"path": "a"}),
        ("fs.list", {"recursive": True}),
        ("fs.diff", {}),
        ("fs.download", {"path": "a"}),
        ("shell.exec", {"command": "cat", "input": "c"}),
        ("shell.jobs", {}),
        ("verify.test", {"command": "true"}),
        ("python.set", {"values": {"x": 1}}),
        ("python.run", {"code": "x / 0"}),
        ("python.get", {"name": "x"}),
        ("state.list", {}),
        ("state.restore", {"checkpoint_id": "latest"}),
        ("state.restore", {"checkpoint_id": "latest"}),
    ]:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = gateway.request("POST", "/sandboxes/described/rpc", request)
        holds(f"{method}.input", params)
        holds("RpcReply", reply)
        holds("Envelope", reply["result"])
        if "verify" in params:
            holds("Checked", reply["result"]["data"].pop("check"))
        holds(f"{method}.output", reply["result"]["data"])
