"""What attaches to routes and Gateways: policies, networks, DNS records and readiness gates."""
