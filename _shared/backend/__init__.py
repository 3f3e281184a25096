"""The backend's interpreter and graphs, and the guard under which its code runs."""
