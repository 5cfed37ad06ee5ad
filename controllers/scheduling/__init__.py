"""Gang admission: which job starts, and on which nodes."""
