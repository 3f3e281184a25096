"""The checkpoint skill's reports. The package's long name keeps it from hiding a module of the backend."""
