"""Turn Gateway API routes into Amazon VPC Lattice services."""
