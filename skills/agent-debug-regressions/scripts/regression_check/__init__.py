"""The regressions skill: two versions of the code on the same recorded steps."""
