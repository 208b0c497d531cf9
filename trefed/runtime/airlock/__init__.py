"""Taking part with no connection: each message is a file that a person carries."""
