"""Keep Terraform state safe: its backend, its owner, its locks, and copies that were not saved."""
