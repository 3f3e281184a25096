"""The least that takes a program to a breakpoint, or to its end with a log point there.

bare_dap_client.py LANGUAGE PROGRAM SOURCE LINE [LOG_MESSAGE]
"""

import json
import os
import socket
import subprocess
import sys

language, program, source, line, *log_message = sys.argv[1:]
COMMANDS = {
    "python": [sys.executable, "-m", "debugpy.adapter"],
    "c": ["lldb-dap-19"],
    "go": ["dlv", "dap", "--listen=127.0.0.1:0"],
}
LAUNCHES = {
    "python": {"console": "internalConsole", "python": [sys.executable]},
    "c": {"disableASLR": False},
    "go": {"mode": "debug", "outputMode": "remote"},
}
adapter = subprocess.Popen(COMMANDS[language], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
reading = adapter.stdout
writing = adapter.stdin
if language == "go":
    port = int(adapter.stdout.readline().rpartition(b":")[2])
    reading = writing = socket.create_connection(("127.0.0.1", port)).makefile("rwb")
outputs = []


def send(number, command, **arguments):
    body = json.dumps({"seq": number, "type": "request", "command": command, "arguments": arguments}).encode()
    writing.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    writing.flush()


def wait_for(name):
    while True:
        length = int(reading.readline().split()[1])
        message = json.loads(reading.read(length + 2))
        if message.get("event") == "output":
            outputs.append(message["body"]["output"])
        if name in (message.get("event"), message.get("command")):
            return


send(1, "initialize", adapterID=language, pathFormat="path", linesStartAt1=True, columnsStartAt1=True)
wait_for("initialize")
send(2, "launch", program=os.path.abspath(program), args=["plain"], **LAUNCHES[language])
wait_for("initialized")
breakpoint = {"line": int(line), "logMessage": log_message[0]} if log_message else {"line": int(line)}
send(3, "setBreakpoints", source={"path": os.path.abspath(source)}, breakpoints=[breakpoint])
send(4, "configurationDone")
wait_for("terminated" if log_message else "stopped")
print("".join(outputs))  # the adapter ends the program when we are gone
