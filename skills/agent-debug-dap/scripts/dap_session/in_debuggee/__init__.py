"""Code that runs inside the program under debug, on the project's Python, which may be older than ours."""
