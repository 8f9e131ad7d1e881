"""The simulated operations, one function each.

A function named as boto3 names an operation handles it. It gets the account and parameters
that have passed the service model's checks, and changes nothing if it raises. It may return
more fields than the operation has: the reply keeps only those in the model.
"""
