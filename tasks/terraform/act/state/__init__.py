"""Keep Terraform state safe: where it lives, who owns it, who is writing it, and its rescue."""
