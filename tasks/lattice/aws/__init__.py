"""Reach AWS: the client, and the inventory that spares each route a scan of the account."""
