"""Change AWS and DNS records to match the desired state, with no call that is not needed."""
