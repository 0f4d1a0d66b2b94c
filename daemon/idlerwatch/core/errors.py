"""The error that commands show without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message is one line: the cause and the next step."""
