"""Rolling maintenance: which nodes go out when, and the controller that sees each through its turn."""
