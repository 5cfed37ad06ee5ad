"""The console's websockets for exec and port-forward. No page of a job is ever served from here."""
