"""The least that takes a Python program to a breakpoint: bare_dap_client.py PROGRAM LINE."""

import json
import os
import subprocess
import sys

program, line = os.path.abspath(sys.argv[1]), int(sys.argv[2])
adapter = subprocess.Popen(
    [sys.executable, "-m", "debugpy.adapter"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
)


def send(number, command, **arguments):
    body = json.dumps({"seq": number, "type": "request", "command": command, "arguments": arguments}).encode()
    os.write(adapter.stdin.fileno(), b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def wait_for(name):
    while True:
        length = int(adapter.stdout.readline().split()[1])
        message = json.loads(adapter.stdout.read(length + 2))
        if name in (message.get("event"), message.get("command")):
            return


send(1, "initialize", adapterID="python", pathFormat="path", linesStartAt1=True)
wait_for("initialize")
send(2, "launch", program=program, args=["plain"], console="internalConsole", python=[sys.executable])
wait_for("initialized")
send(3, "setBreakpoints", source={"path": program}, breakpoints=[{"line": line}])
send(4, "configurationDone")
wait_for("stopped")
print("stopped")  # the adapter ends the program when we are gone
