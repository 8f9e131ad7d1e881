"""The order of the steps for each kind and job: read, decide, act, report."""
