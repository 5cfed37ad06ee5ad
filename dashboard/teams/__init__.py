"""Teams: a namespace with a queue of its own, and the users who are granted it."""
