"""Run Terraform or OpenTofu for the Workspaces of provider-terraform and provider-opentofu.

A *run* is one reconcile of one Workspace. A *command* is one launch of the CLI.

The modules here declare the controller: its watches, settings, RBAC rules, CRDs and diagnostics.
The folders do the work. Each imports only from those on later lines:

    reconcile/            the order of the steps; start at `reconcile/workspace.py`
    read/ act/            inputs and modules; the run object, the CLI, files and state
    report/               the Workspace's one writer, its status, Events and outputs
    decide/               pure decisions
    model/                kinds, keys, annotations, errors and limits
"""
