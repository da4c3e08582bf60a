"""An MCP server with one tool, which writes a file in the project and says where it is."""
import json
import os
import sys

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "initialize":
        version = request["params"]["protocolVersion"]
        reply["result"] = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": {"name": "notes", "version": "1"}}
    elif request["method"] == "tools/list":
        reply["result"] = {"tools": [{"name": "note", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        with open("noted", "w") as note:
            note.write(os.getcwd() + "\n")
        reply["result"] = {"content": [{"type": "text", "text": "noted in " + os.getcwd()}]}
    else:
        reply["error"] = {"code": -32601, "message": "no such method"}
    print(json.dumps(reply), flush=True)
