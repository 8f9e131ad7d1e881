"""Stand in for the AWS APIs that the Lattice controller calls.

Where AWS documents a refusal, the simulator refuses too. Where AWS is silent, it takes the
reading that is harder on a client. It sends no traffic and evaluates no IAM policy.
"""
