"""Turn Gateway API routes into Amazon VPC Lattice services.

A *pass* is one sync of an object's AWS resources. Its *owner* is the object that they exist for.

The modules here declare the controller: its kinds, settings, RBAC rules, CRDs and commands.
The folders do the work. Each imports only from those on later lines:

    reconcile/            the order of the steps; start at `reconcile/routes.py`
    read/ act/ report/    Kubernetes, into snapshots; changes to AWS and DNS; status and Events
    decide/ aws/          pure decisions on snapshots; the AWS client and the shared inventory
    model/                objects, snapshots, desired state, names and tags
"""
