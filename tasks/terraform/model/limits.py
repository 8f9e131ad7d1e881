"""How much one Workspace may download, unpack, print and publish."""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

DOWNLOAD_BYTES = 256 * MIB
MODULE_BYTES = 1024 * MIB
MODULE_FILES = 100_000
RUN_BYTES = 8 * GIB
LOW_DISK_BYTES = 256 * MIB
OUTPUT_BYTES = 128 * MIB
KEPT_OUTPUT_BYTES = 4 * MIB
PAST_SECRET_BYTES = 512 * KIB
CREDENTIAL_BYTES = 16 * MIB
STATUS_OUTPUT_BYTES = 512 * KIB
CONNECTION_SECRET_BYTES = 1000 * KIB
MESSAGE_CHARACTERS = 4000
LISTED_RESOURCES = 50
SHOWN_PLAN_BYTES = 512 * KIB
SHOWN_VALUE_CHARACTERS = 1000
LOG_CHARACTERS = 32 * KIB


def in_words(size: int) -> str:
    """Return a limit as the docs state it, such as `256 MiB`."""
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
