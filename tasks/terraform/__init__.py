"""Run Terraform or OpenTofu for the Workspaces of provider-terraform and provider-opentofu.

A *pass* is one reconcile of one Workspace. A *run* is one CLI command that may lock the state.

The modules here declare the controller: its watches, settings, RBAC rules, CRDs and diagnostics.
The folders do the work. Each imports only from those on later lines:

    reconcile/            the order of the steps; start at `reconcile/workspace.py`
    read/ act/ report/    inputs and modules; the CLI, files and state; status and Events
    decide/ engine/       pure decisions; the client and the worker that the engine provides
    model/                kinds, keys, annotations, errors and limits
"""
