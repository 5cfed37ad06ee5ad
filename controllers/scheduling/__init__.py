"""Which gang starts, on which nodes, at whose expense; and for the others, why not and when."""
