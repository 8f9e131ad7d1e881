"""Run the CLI, and change work directories, Terraform state and the objects that guard it."""
