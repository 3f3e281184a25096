"""The debugger skill.

A command is a thin client. It talks over a Unix socket to a background server, which holds the adapter and renders
the replies, so that a command need not load the renderer. A warden stands above the server, and ends everything
beneath it when the server or the TTL is gone.
"""
