"""The error of `tabular`, apart from it so that every command can catch it without importing a reader of CSV."""


class TableError(ValueError):
    pass
